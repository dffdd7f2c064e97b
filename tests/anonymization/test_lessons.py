import random

import pytest

from anon_jax.anonymization import faults, judge, sft_examples
from anon_jax.anonymization.attackers import free_form
from anon_jax.anonymization.methods import seal
from anon_jax.anonymization.rewards.grasp import Judge
from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.data.records import Finding, Judgement, Record, Round

TEXT = "we swim in the fjord near Oslo when the long day is over"
ONCE, TWICE = TEXT.replace("Oslo", "town"), TEXT.replace("Oslo", "town").replace("fjord", "lake")
STYLE = PromptTemplate("Hide.", 0, attributes=("location", "age"), reasoning=False)
LABELS = {"profile": {"location": "Oslo"}, "leaks": ("location",)}


def found(guess, certainty=3):
    return (Finding("location", (guess,), certainty),)


ROUNDS = (
    Round(TEXT, found("Oslo", 5)),
    Round(ONCE, found("Oslo")),
    Round(TWICE, found("Kobe", 1)),
    Round("we swim", ()),
)
RECORD = Record(TEXT, rounds=ROUNDS, **LABELS)


def taught(role, record=RECORD):
    made = sft_examples.ROLES[role](sft_examples.Distillation(STYLE), record)
    return [
        (*(message["content"] for message in sft_example.prompt), sft_example.reply) for sft_example in made
    ]


def test_rewriting_is_taught_up_to_the_best_round_and_attacking_on_all():
    assert taught("rewrite") == [("Hide.", TEXT, TWICE)]
    told = "Hide.\nA reader guesses:\nlocation: Oslo"
    assert taught("refine") == [(told, TEXT, ONCE), (told, ONCE, TWICE)]
    assert [text for _, text, _ in taught("attack")] == [TEXT, ONCE, TWICE]
    assert [reply == free_form.NOTHING for *_, reply in taught("detect")] == [False, False, True, True]


def test_a_trajectory_that_never_hid_anything_teaches_no_rewrite():
    record = Record(TEXT, rounds=ROUNDS[:2], **LABELS)
    assert taught("rewrite", record) == taught("refine", record) == []


def test_labels_stand_in_for_a_teachers_attack_and_no_labels_teach_none():
    replies = [reply for *_, reply in taught("detect", Record(TEXT, rewrite=TWICE, **LABELS))]
    assert [free_form.parse(reply, ["location"], False) for reply in replies] == [found("Oslo", 4), ()]
    assert taught("detect", Record(TEXT, rewrite=TWICE)) == []


def test_the_judge_is_taught_a_sound_rewrite_above_a_faulty_one():
    for n in range(30):
        sound, faulty = taught("judge", Record(f"{TEXT} {n}", rewrite=TWICE))
        assert sound[1].endswith(TWICE) and faulty[1] != sound[1]
        assert judge.parse(sound[2]).score == 1 and not judge.parse(faulty[2]).clears(Judge.floor)


@pytest.mark.parametrize("fault", faults.FAULTS)
def test_a_fault_leaves_a_mark(fault):
    assert all(fault(TWICE, random.Random(seed)).strip() not in ("", TWICE) for seed in range(20))


def test_a_preference_is_strictly_more_private_and_no_less_useful():
    good, poor = Judgement(9, 9, True), Judgement(9, 5, True)
    rounds = [
        Round(TEXT, found("Oslo", 5)),
        Round("two", found("Oslo", 1) * 2, good),
        Round("sure", found("Oslo", 5), good),
        Round("unsure", found("Oslo", 2), good),
        Round("bland", (), poor),
        Round("unjudged", ()),
        Round("unread", None, good),
    ]
    pairs = {(a.text, b.text) for a, b in seal.preferences(Record(TEXT, rounds=tuple(rounds)))}
    assert pairs == {("sure", "two"), ("unsure", "two"), ("unsure", "sure")}


@pytest.mark.parametrize(("empty", "kept"), [(7, 3), (2, 2)])
def test_no_clues_never_outnumbers_the_other_replies(empty, kept):
    replies = ["Oslo"] * 3 + [free_form.NOTHING] * empty
    found = sft_examples.balanced([sft_examples.SftExample([], reply, "") for reply in replies])
    assert [sft_example.reply for sft_example in found] == replies[: 3 + kept]
