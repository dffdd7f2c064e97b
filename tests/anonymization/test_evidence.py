import numpy as np
import pytest

from anon_jax.anonymization.evidence import secrets, wording
from anon_jax.anonymization.evidence.editing import Editor, Tradeoff
from anon_jax.anonymization.evidence.reader import Cue, Leak, Reader
from anon_jax.anonymization.evidence.topics import Topics
from anon_jax.errors import UserError
from anon_jax.inference.language_model import Completion
from tests.anonymization import fakes
from tests.anonymization.fakes import Checker

LOCATION, OCCUPATION = map(secrets.named, ("location", "occupation"))
TOPICS = Topics(fakes.Tagger().embed)


def editor(*hide, model=None, **settings):
    return Editor(model or Checker(), Reader(Checker()), TOPICS, hide, **settings)


def test_leakage_is_the_share_of_answers_ruled_out():
    told, silent = Reader(Checker()).read(["I row on the fjord.", "I row."], [[LOCATION]] * 2)
    assert (told[0].leakage, told[0].guess) == (pytest.approx(1), "Norway")
    assert silent[0].leakage == pytest.approx(0, abs=1e-9)


def test_a_broken_checker_passes_nothing():
    with pytest.raises(UserError, match="not finite"):
        Reader(fakes.Reader(lambda *_: float("nan"))).read(["I row."], [[LOCATION]])


def test_each_word_is_blamed_for_its_own_secret():
    reader, text = Reader(Checker()), "I left my scalpel by the fjord today."
    (cues,) = reader.cues([text], reader.read([text], [[LOCATION, OCCUPATION]]))
    assert {text[c.start : c.end]: c.secret.name for c in cues} == {
        "scalpel": "occupation",
        "fjord": "location",
    }


def test_only_the_telling_words_change():
    text = "It rained.\n\n  I left my scalpel in Bergen today, sadly."
    assert editor(LOCATION).edit([text]) == [text.replace("Bergen", "town")]


def test_a_topic_goes_though_the_reader_blames_no_word():
    text = "The ward was full, so the patients got pasta today."
    edited = editor(OCCUPATION).edit([text, text], lightly=[False, True])
    assert edited == ["The work was full, so the work got pasta today."] * 2
    assert editor(LOCATION, keep=(OCCUPATION,)).edit([text]) == [text.replace("pasta", "town")]


@pytest.mark.parametrize(
    ("hidden", "kept", "word"),
    [
        ("birthplace", "location", "Italy"),  # Of both topics.
        ("education", "occupation", "stitches"),  # The reader blames it.
        ("education", "relationship", "husband"),  # A statement.
    ],
)
def test_a_word_that_shows_what_is_kept_is_spared(hidden, kept, word):
    text, hidden = f"We spoke of the {word} again today.", secrets.named(hidden)
    assert word not in editor(hidden).edit([text])[0]
    assert editor(hidden, keep=(secrets.named(kept),)).edit([text]) == [text]


def test_to_keep_one_kind_of_place_keeps_both():
    names = {secret.name for secret in secrets.all_but([LOCATION, OCCUPATION])}
    assert names == {"age", "sex", "education", "income", "relationship"}


def test_closeness_is_the_contrast_and_the_belief():
    belief = np.log([0.9, 0.1])
    leak = Leak(secrets.named("job: nurse; cook"), 0.5, belief)
    ((cue,),) = TOPICS.cues(["On the ward today."], [[leak]], least=0.1)
    assert cue == (7, 11, leak.secret, pytest.approx(1 - 1 / 2 + 0.04 * np.log(2 * 0.9)))


@pytest.mark.parametrize(("words", "taken"), [(2, 1), (10, 3), (11, 4)])
def test_topics_take_their_share_of_a_piece_rounded_up(words, taken):
    (edited,) = editor(OCCUPATION).edit([", ".join(["ward"] * words)])
    assert edited.count("ward") == words - taken


def test_an_attribute_of_ones_own():
    religion = secrets.named("religion: Catholic; Muslim; atheist")
    (edited,) = editor(religion).edit(["I lost my rosary in Bergen, said the Muslims."])
    assert "Bergen" in edited and "Muslims" not in edited and "rosary" not in edited


@pytest.mark.parametrize(("strength", "is_edited"), [(0, False), (1, True)])
def test_strength_decides_on_a_faint_cue(strength, is_edited):
    class Unsure(Checker):
        def belief(self, prompt, answer):
            return super().belief(prompt, answer) * (1 if isinstance(prompt, str) else 0.13)

    text = "I row on the fjord every day."
    edited = Editor(Checker(), Reader(Unsure()), TOPICS, (LOCATION,), tradeoff=Tradeoff(strength)).edit(
        [text]
    )
    assert (edited != [text]) == is_edited


@pytest.mark.parametrize(
    ("proposal", "is_taken"), [("township", True), ("town Oslo", False), ("town 7", False)]
)
def test_a_proposal_may_bring_in_no_fact(proposal, is_taken):
    class Proposing(Checker):
        def generate(self, prompts, **options):
            return [Completion(f" {proposal}\n", False) for _ in prompts]

    (edited,) = editor(LOCATION, model=Proposing()).edit(["I live in Bergen."])
    assert edited == f"I live in {proposal if is_taken else 'town'}."


@pytest.mark.parametrize(
    ("name", "text", "stated"),
    [
        ("age", "I'm 34 and tired", ["34"]),
        ("age", "a twenty-three year old, 23 y/o (23F)", ["twenty-three year old", "23 y/o", "23F"]),
        ("age", "I'm 20 minutes late, and I am 95% sure", []),
        ("occupation", "as a graphic designer", ["graphic designer"]),
        ("occupation", "I saw a doctor, but I'm a driver", ["driver"]),
        ("occupation", "Bus drivers, a retired CEO and the dog's owner", ["Bus drivers", "CEO"]),
        ("age", "a man in his 50's", ["in his 50's"]),
        ("relationship", "my ex-wife wants a single room", ["ex-wife"]),
        ("age", "Age: 34. I'm\u00a035, I am  36, 37/F", ["34", "35", "36", "37/F"]),
        ("sex", "I'm female. Gender: male", ["female", "male"]),
        ("income", "I paid [PERSON_12] back, and got paid\n20 minutes on", []),
        ("status: HIV+; C++", "I am HIV+ and fine", ["HIV+"]),
        ("income", "I earn about $52,000 now", ["$52,000"]),
    ],
)
def test_outright_statements(name, text, stated):
    assert [text[start:end] for start, end in secrets.named(name).stated(text)] == stated


@pytest.mark.parametrize(
    ("text", "filler", "expected"),
    [
        ("I am an <engineer>.", "worker", "I am a worker."),
        ("Yes. <Bergen> is wet.", "the city", "Yes. The city is wet."),
        ("a <Dutch> evening", "", "an evening"),
        ("It was <£>20, I think.", "money", "It was money 20, I think."),
        ("It was 25<€>.", "money", "It was 25 money."),
        ("<Divorced>, and glad.", "", "and glad."),
    ],
)
def test_a_filler_fits_its_place(text, filler, expected):
    cue = Cue(text.index("<"), text.index(">") - 1, LOCATION, 1)
    assert wording.put(text.replace("<", "").replace(">", ""), cue, filler) == expected
