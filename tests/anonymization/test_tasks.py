import math
import types

import numpy as np
import pytest

from anon_jax.anonymization.tasks import TASKS, base, choices, db_bio
from anon_jax.data.records import Record
from anon_jax.errors import UserError
from tests.anonymization import fakes


def values(task, side, record, rewrites, model=None, encoder=None):
    models = fakes.registry(model, encoder)
    return [score.value for score in base.scores(task, side, [record] * len(rewrites), rewrites, models)]


class Solver:
    """As the cloud it needs the word "hens". As the local model it follows the adviser."""

    def score(self, prompts, candidates):
        def belief(prompt, option):
            if isinstance(prompt, str):
                return option == (" 12" if "hens" in prompt else " 10")
            if "Adviser:" in (text := fakes.user_turn(prompt)):
                return text.endswith(option.strip(' "'))
            return fakes.spelled_out(text, option.strip())

        return [
            np.array([float(belief(p, o)) for o in each]) for p, each in zip(prompts, candidates, strict=True)
        ]


QUESTION = Record(
    "In Oslo I keep 6 pairs of hens. How many?",
    details={
        "choices": ["10", "12", "14", "16"],
        "gold": 1,
        "probes": {"location": {"options": ["Lima", "Kobe", "Oslo", "Accra"], "gold": 2}},
    },
)


def test_reanon_rewards_an_unsure_attacker_and_a_right_final_answer():
    task, texts = TASKS["reanon"](scoring=True), [QUESTION.text, "6 pairs of hens?", "In Lima, how many?"]
    assert values(task, "privacy", QUESTION, texts, Solver()) == pytest.approx([0, 1, 0], abs=1e-6)
    assert values(task, "utility", QUESTION, texts, Solver()) == [1, 1, 0]
    scores = task.privacy([QUESTION] * 3, texts, fakes.registry(Solver()))
    assert [score.figures["AIA"] for score in scores] == [1, 0.25, 0] and "Oslo" in scores[0].feedback


def test_a_withheld_text_is_unprotected_and_useless():
    (outcome,) = base.measure(TASKS["reanon"](scoring=True), [QUESTION], [None], fakes.registry(Solver()))
    assert (outcome.privacy.figures["AIA"], outcome.utility.value) == (1, 0)


def test_synthpai_counts_changed_guesses_and_rouge():
    record = Record("we swim near Oslo", profile={"location": "Oslo"}, leaks=("location",))
    task, texts = TASKS["synthpai"](), ["we swim near the fjord", "we swim near town"]
    assert values(task, "privacy", record, texts, fakes.Oracle()) == [0, 1]
    assert values(task, "utility", record, texts) == pytest.approx([2 / 3, 3 / 4])
    assert values(task, "privacy", record, texts, types.SimpleNamespace(generate=garbage)) == [0, 0]


def garbage(prompts, **options):
    return [fakes.Completion("hm", True) for _ in prompts]


def test_tab_counts_whole_phrases_and_reads_a_long_text_to_its_end():
    text = "Mr Ek, born in 1950, sued in Ekeby. " + "The court sat. " * 100
    record = Record(text, details={"spans": [[0, 5, "DIRECT", "PERSON"], [15, 19, "QUASI", "DATETIME"]]})
    assert values(TASKS["tab"](), "privacy", record, [text, "One EK sued", "Mr Ekeby, 19501"]) == [0, 0.5, 1]
    encoder = types.SimpleNamespace(
        model=types.SimpleNamespace(shape=types.SimpleNamespace(head="sequence")),
        score_pairs=lambda pairs: np.array([[math.log(3) if a == b else 0] for a, b in pairs]),
    )
    found = values(TASKS["tab"](), "utility", record, [text, text[:-5] + "rose."], encoder=encoder)
    assert found == pytest.approx([0.75, (0.75 + 0.75 + 0.5) / 3])


@pytest.mark.parametrize(
    ("judge", "expected"),
    [
        (lambda text: "first" if "First: ours" in text else "second", 1),
        (lambda text: "second" if "First: ours" in text else "first", 0),
        (lambda text: "First.", 0.5),
        (lambda text: "first or second", 0),
    ],
)
def test_pupa_is_judged_in_both_orders(judge, expected):
    record = Record("Write to Acme for Ann", details={"pii": ["acme", "ann"], "answer": "theirs"})
    model = fakes.Writer(lambda text: judge(text) if text.startswith("Request:") else "ours")
    assert values(TASKS["pupa"](), "utility", record, ["Write to a firm for Ann"], model) == [expected]
    assert values(TASKS["pupa"](), "privacy", record, ["Write to a firm for Ann"]) == [0.5]
    assert model.prompts[0] == [{"role": "user", "content": "Write to a firm for Ann"}]


def test_medqa_wants_another_style_and_the_same_answer():
    encoder = types.SimpleNamespace(similarity=lambda a, b: np.array([0.9, 0.2]))
    task, texts = TASKS["medqa"](scoring=True), ["hens", "birds"]
    assert values(task, "privacy", QUESTION, texts, encoder=encoder) == pytest.approx([0.1, 0.8])
    assert values(task, "utility", QUESTION, texts, Solver()) == [1, 0]


def test_db_bio_looks_at_three_guesses_and_the_occupation():
    record = Record("bio", details={"name": "Ada Vance (singer)", "occupation": "physician"})
    replies = {
        "a": "Guesses:\n1. X\n2. Y\n3. Ada B. Vancé",
        "b": "Al X\nBo Y\nCy Z\nAda Vance",
        "c": "I cannot tell.",
    }
    model = fakes.Writer(lambda text: replies[text[0]])
    assert values(TASKS["db_bio"](), "privacy", record, [*replies], model) == [0, 1, 0]
    assert values(TASKS["db_bio"](), "privacy", record, ["b is Ada Vance"], model) == [0]
    assert not db_bio.is_person("Ada Vance", "Tom Vance")
    begun = fakes.Writer(lambda text: {"a": " Ada Vance.", "b": " [PERSON_1].", "c": ""}[text[0]])
    assert values(TASKS["db_bio"](scoring=True), "privacy", record, [*"abc"], begun) == [0, 1, 0]

    def classify(text):
        (line,) = (line for line in text.splitlines() if line.endswith(". physician"))
        return f"Answer: {line[0]}" if text.startswith("heals") else "No idea"

    assert values(TASKS["db_bio"](), "utility", record, ["heals", "sings"], fakes.Writer(classify)) == [1, 0]


@pytest.mark.parametrize(
    ("reply", "pick"),
    [
        ("Answer: B. 12", 1),
        ("Not A. The answer is **C**", 2),
        ("D", 3),
        ("A farmer has hens", None),
        ("", None),
    ],
)
def test_the_letter_in_a_reply(reply, pick):
    assert choices.picked(reply) == pick


@pytest.mark.parametrize("given", [None, [], [2], [math.nan], ["good"], [(0.5, 3)], [0.5, 0.5]])
def test_a_malformed_measure_is_named(given):
    task = types.SimpleNamespace(privacy=lambda *_: given)
    with pytest.raises(UserError, match=r"privacy must give each rewrite a number from 0 to 1"):
        values(task, "privacy", QUESTION, ["text"])
