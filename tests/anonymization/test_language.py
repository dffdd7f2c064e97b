import pytest

from anon_jax.anonymization import language
from anon_jax.errors import UserError

# A model wrote these.
SENTENCES = {
    "es": ["Mi hermana se mudó a Valencia el año pasado.", "llevo dos meses buscando piso"],
    "fr": ["Nous avons acheté une maison près de Nantes.", "je suis au chômage depuis janvier"],
    "de": ["Mein Sohn macht gerade eine Ausbildung zum Elektriker.", "wir ziehen nächste woche nach köln"],
    "it": ["Mio marito lavora in banca da vent'anni.", "domani devo andare dal dentista"],
    "pt": ["Estou no último ano da faculdade de direito.", "meu chefe não para de reclamar"],
    "nl": ["Wij hebben vorig jaar een huis in Leiden gekocht.", "ik werk drie dagen per week thuis"],
    "pl": ["Od marca jestem na emeryturze i mam dużo czasu.", "jutro jadę do babci na wieś"],
    "tr": ["Kızım bu yıl üniversiteye başladı.", "yarın sabah erken kalkmam lazım"],
    "id": ["Kami pindah ke Medan dua tahun yang lalu.", "besok saya harus bangun pagi"],
    "sv": ["Min dotter pluggar till sjuksköterska i Umeå.", "jag har precis bytt jobb"],
    "ru": ["Мне сорок лет, и я работаю водителем.", "завтра еду к маме"],
    "zh": ["我在北京的一家银行上班。", "我女儿上小学了"],
    "ja": ["私は京都の大学に通っています。", "来月引っ越します"],
    "ar": ["زوجتي تعمل معلمة في عمان.", "أبحث عن عمل جديد"],
    "hi": ["मेरे पिता एक किसान हैं।", "मुझे नई नौकरी मिली"],
}
ENGLISH = "We moved last spring, and the commute is much shorter now. "


@pytest.mark.parametrize(("code", "text"), [(code, one) for code, many in SENTENCES.items() for one in many])
def test_a_foreign_sentence_is_noticed_unless_its_language_is_allowed(code, text):
    assert language.foreign(text)
    assert language.foreign(f"{ENGLISH * 20}{text}\n{ENGLISH * 20}")
    assert not language.foreign(f"{ENGLISH}{text}", ("en", code))


def test_a_foreign_run_is_noticed_without_punctuation():
    english = "we moved last spring and it is much better now " * 5
    assert language.foreign(f"{english}pero mi hermana sigue viviendo con mis padres en el pueblo {english}")


@pytest.mark.parametrize(("code", "texts"), SENTENCES.items())
def test_one_foreign_sentence_does_not_make_a_text_mostly_foreign(code, texts):
    text = " ".join(texts)
    assert language.mostly_foreign(text) and not language.mostly_foreign(text, ("en", code))
    assert not language.mostly_foreign(f"{ENGLISH * 3}{texts[0]}")


def test_mostly_foreign_where_english_is_not_known():
    german = f"{SENTENCES['de'][0]} "
    assert not language.mostly_foreign(german * 4 + ENGLISH, ("de",))
    assert language.mostly_foreign(german + ENGLISH * 4, ("de",))


def test_other_languages_can_be_the_known_ones():
    assert language.foreign(SENTENCES["zh"][0], ("en", "ru"))
    assert language.foreign(ENGLISH, ("de",))


@pytest.mark.parametrize(
    "text",
    [
        "",
        "lol ikr, ngl dat slaps fr fr 😂🔥",
        "[PERSON_1] [EMAIL_2] [PHONE_1] [ADDRESS_3] [PERSON_2]",
        "see https://example.es/donde/vivo/con/mi/mujer/y/mis/hijos",
        "I love spaghetti aglio e olio",
        "local café has sick pastel de nata",
        "Buenos días a todos! How is everyone?",
        "They said こんにちは and left",
        "meh ¯\\_(ツ)_/¯ (ノಠ益ಠ)ノ, take α β γ as given",
        "Oğuz Atakan Köseoğlu, Mirosław Jabłoński, Şennur Akbulut",
        "a lone half \ud83d of a pair of surrogates",
    ],
)
def test_english_with_trimmings_passes(text):
    assert not language.foreign(text)


@pytest.mark.parametrize("languages", [["en", "english"], ["zxx"], [], "en"])
def test_unknown_codes_are_refused(languages):
    with pytest.raises(UserError, match="language"):
        language.require_known(languages)
