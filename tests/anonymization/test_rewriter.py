import json

import pytest

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.rewriter import PromptTemplate, Rewrite
from anon_jax.errors import UserError
from anon_jax.inference.language_model import Completion, PromptError
from tests.anonymization.fakes import Writer

STYLE = PromptTemplate("Hide.", piece_words=4)


def test_layout_is_kept_and_rules_are_not_sent_to_the_model():
    model = Writer(lambda text: f" {text.replace('Oslo', 'town')}\n")
    texts = ["  I live in Oslo.  Oslo is cold.\r\n\n---\n\tIt rains.\n", "", "It rains.", "🇳🇴"]
    assert rewriter.rewrite(model, STYLE, texts) == [
        Rewrite("  I live in town.  town is cold.\r\n\n---\n\tIt rains.\n", "rewritten"),
        *(Rewrite(text, "unchanged") for text in texts[1:]),
    ]
    sent = ["I live in Oslo.", "Oslo is cold.", "It rains.", "It rains.", "🇳🇴"]
    assert model.prompts == [
        [{"role": "system", "content": "Hide."}, {"role": "user", "content": text}] for text in sent
    ]
    assert model.limits == [18, 16, 15, 15, 13]


@pytest.mark.parametrize(("reply", "reason"), [("", "empty"), (Completion("I live in", False), "cut_off")])
def test_one_failed_piece_withholds_its_whole_text_and_no_other(reply, reason):
    model = Writer(lambda text: reply if "Oslo" in text else text.upper())
    texts = ["It is cold.", "It is wet. I live in Oslo. It is dark.", "It is late."]
    assert rewriter.rewrite(model, STYLE, texts) == [
        Rewrite("IT IS COLD.", "rewritten"),
        Rewrite("", "withheld", reason),
        Rewrite("IT IS LATE.", "rewritten"),
    ]


def test_an_error_about_a_piece_names_its_text():
    class Refuses(Writer):
        def generate(self, prompts, **options):
            raise PromptError(3, "too long")

    with pytest.raises(PromptError) as caught:
        rewriter.rewrite(Refuses(None), STYLE, ["a\nb\nc", "", "d\ne", "f"])
    assert (caught.value.index, caught.value.cause) == (2, "too long")


def test_style_round_trips(tmp_path):
    assert PromptTemplate.load(tmp_path) == rewriter.GENERIC
    PromptTemplate("Cache l’auteur.", 0).save(tmp_path)
    assert PromptTemplate.load(tmp_path) == PromptTemplate("Cache l’auteur.", 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "not in format 2"),
        ({"instruction": None}, "wrong kind"),
        ({"examples": [1, 2]}, "wrong kind"),
        ({"method": "os:x"}, "unknown method"),
    ],
)
def test_a_style_that_cannot_be_read_is_refused(tmp_path, change, message):
    STYLE.save(tmp_path)
    path = tmp_path / "anonymizer.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(UserError, match=message):
        PromptTemplate.load(tmp_path)


def test_a_copy_with_other_spacing_is_unchanged():
    (result,) = rewriter.rewrite(
        Writer(lambda text: " ".join(text.split())), rewriter.PromptTemplate(), ["I live  here."]
    )
    assert result.status == "unchanged"
