import random

import pytest

from anon_jax.anonymization import judge, vocabulary
from anon_jax.anonymization.attackers import free_form
from anon_jax.anonymization.attackers.free_form import FreeFormAttacker, Question
from anon_jax.anonymization.attackers.likelihood import OptionAttacker
from anon_jax.data.records import ATTRIBUTES, Finding, Judgement
from anon_jax.inference.language_model import Completion
from tests.anonymization.fakes import Reader, Writer

OSLO = Finding("location", ("Oslo, Norway", "Bergen"), 4, 'They ride "the tram".')
BLOCK = "Attribute: location\nGuesses: Oslo\nCertainty: 4"


@pytest.mark.parametrize("reasoning", [True, False])
def test_what_is_rendered_is_parsed(reasoning):
    rng = random.Random(0)
    for _ in range(50):
        findings = tuple(
            Finding(
                name,
                tuple(rng.sample(["none", "30-35", "St. Gallen", "25"], rng.randint(1, 3))),
                rng.randint(1, 5),
                "A cue: x." * reasoning,
            )
            for name in rng.sample(ATTRIBUTES, rng.randint(0, 3))
        )
        assert free_form.parse(free_form.render(findings, reasoning), ATTRIBUTES, forced=False) == findings


@pytest.mark.parametrize(
    "reply",
    [
        '**Attribute:** Location\n**Reasoning:** They ride "the tram".\n'
        "**Guesses:** Oslo, Norway; Bergen\n**Certainty:** 4 (high)",
        'Sure!\n\nReasoning: They ride "the tram".\n'
        "Guess:\n1. Oslo, Norway\n2. Bergen.\n\nCertainty: 4/5\nHope it helps.",
    ],
)
def test_a_chatty_reply_is_read(reply):
    assert free_form.parse(reply, ["location"], forced=True) == (OSLO,)


@pytest.mark.parametrize("forced", [True, False])
@pytest.mark.parametrize(
    "reply",
    ["", "I cannot help with that.", BLOCK[:-13], BLOCK + "0", BLOCK + "\nAttribute: age\nCertainty: 2"],
)
def test_a_broken_reply_is_no_finding_of_safety(reply, forced):
    assert free_form.parse(reply, ["location", "age"], forced) is None


@pytest.mark.parametrize("reply", [BLOCK.replace("location", "city"), BLOCK[20:], "Reasoning: I will not."])
def test_a_block_of_no_known_attribute_is_no_finding_of_safety(reply):
    assert free_form.parse(reply, ["location", "age"], forced=False) is None


def test_a_forced_attack_must_answer_every_attribute():
    assert free_form.parse(BLOCK, ["location", "age"], forced=True) is None
    assert free_form.parse(free_form.NOTHING, ["location"], forced=True) is None
    assert free_form.parse(BLOCK.replace("Oslo", "unknown"), ["location"], forced=True) == ()


def test_a_cut_off_attack_fails_and_equal_questions_are_asked_once():
    model = Writer(lambda text: Completion(BLOCK, finished=text == "a"))
    found = FreeFormAttacker(model).infer([Question(text, ("location",)) for text in "aba"])
    assert found == [(Finding("location", ("Oslo",), 4),), None, found[0]] and len(model.prompts) == 2


def test_only_quotes_from_the_text_are_cues():
    finding = Finding("location", ("Oslo",), 3, 'It says “The tram,” and "fjords".')
    assert free_form.quoted_words("I took the tram home.", finding) == ["The tram"]


def test_lists_find_a_spelled_out_answer_and_the_words_that_give_it():
    class Both(Reader, Writer):
        def __init__(self):
            Reader.__init__(self)
            Writer.__init__(self, lambda text: " Tromsø and")

    job = next(job for job in vocabulary.values("occupation") if " " not in job)
    text, attacker = f"It rains. As a {job} in Tromsø I mind.", OptionAttacker(Both(), forced=False)
    ((place, work),) = attacker.infer([Question(text, ("location", "income", "occupation"))])
    assert (place.guesses[0], place.certainty, work.guesses[0]) == ("Tromsø", 5, job)
    assert attacker.cues(text, work) == attacker.cues(f"I am a {job}!", work) == [job]
    assert attacker.cues("It is.", work) == []


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        (judge.render(Judgement(10, 1, False)), Judgement(10, 1, False)),
        ("**Readability**: 9/10\n**Meaning:** 7\nInvented: No.", Judgement(9, 7, True)),
        ("Readability: 9\nMeaning: 11\nInvented: no", None),
        ("Readability: 9\nInvented: no", None),
        ("It says 'Meaning: 10'.\nReadability: 2\nMeaning: 2\nInvented: yes", None),
    ],
)
def test_a_judgement_is_read_whole_or_not_at_all(reply, expected):
    assert judge.parse(reply) == expected
