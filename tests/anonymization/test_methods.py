import dataclasses
import json

import pytest

from anon_jax.anonymization.methods import METHODS, agentstealth
from anon_jax.data.entities import Entity
from anon_jax.data.records import Finding, Record, Round
from anon_jax.errors import UserError
from anon_jax.inference.language_model import Completion, PromptError
from tests.anonymization.fakes import Oracle, context

TEXT = "we swim in the fjord near Oslo when the long day is over"
ONCE, TWICE = TEXT.replace("Oslo", "town"), TEXT.replace("Oslo", "town").replace("fjord", "town")
RECORD = Record(TEXT, profile={"location": "Oslo", "occupation": "nurse"}, leaks=("location",))


def run(name, model, records=(RECORD,), using=None, **settings):
    return METHODS[name](**settings).run(records, using or context(model))


def texts(trajectory):
    return [r.text for r in trajectory.rounds]


def test_feedback_tells_each_round_what_was_inferred_and_stops_when_nothing_changes():
    model = Oracle()
    (result,) = run("feedback", model, rounds=9)
    assert texts(result) == [TEXT, ONCE, TWICE, TWICE]
    assert [system.splitlines()[-1] for _, system in model.rewrites] == ["location: Oslo."] * 2 + [
        "location: Kobe."
    ]
    assert [result.after(n).text for n in (1, 2, 7)] == [ONCE, TWICE, TWICE]


def test_a_failed_first_round_withholds_and_a_later_one_keeps_the_last_good_text():
    model = Oracle(lambda text, _: ONCE if text == TEXT else "")
    good, bad, blank = run("feedback", model, [RECORD, Record("another text about Oslo"), Record(" ")])
    assert (good.after().text, good.after().status, blank.after().status) == (ONCE, "rewritten", "unchanged")
    assert dataclasses.astuple(bad.after()) == ("", "withheld", "empty")


def test_small_steps_cannot_drift_away_from_the_original():
    halve = Oracle(lambda text, _: " ".join(text.split()[: len(text.split()) // 2]))
    (result,) = run("feedback", halve, [Record(" ".join(f"w{i}" for i in range(64)))], rounds=9)
    assert len(result.after().text.split()) == 16


@pytest.mark.parametrize(("name", "reply"), [("dp_prompt", " "), ("rewrite", "I can't help with that.")])
def test_no_reply_or_a_refusal_is_withheld(name, reply):
    assert run(name, Oracle(lambda *_: reply), [Record("I love Oslo.")])[0].after().status == "withheld"


def test_only_a_teacher_attacks_the_last_round():
    model = Oracle()
    assert run("feedback", model, rounds=1)[0].rounds[-1].findings is None
    assert run("feedback", model, using=context(model, is_training=True), rounds=1)[0].rounds[-1].findings


def test_an_error_in_a_late_round_names_its_own_text():
    def edit(text, system):
        if text == ONCE:
            raise PromptError(0, "too long")
        return text.replace("Oslo", "town")

    with pytest.raises(PromptError) as caught:
        run("feedback", Oracle(edit), [Record("plain"), Record(""), RECORD])
    assert caught.value.index == 2


def test_refinement_stops_when_its_attack_finds_nothing_and_drops_what_its_judge_rejects():
    (result,) = run("refine", Oracle(), rounds=9)
    assert texts(result) == [TEXT, ONCE, TWICE] and result.rounds[1].judgement.meaning == 8
    scramble = Oracle(lambda text, _: " ".join(reversed(text.split())))
    assert run("refine", scramble, floor=0.8)[0].after().reason == "unfaithful"


def test_rupta_works_on_privacy_and_then_on_utility():
    def edit(text, system):
        return f"{text} as nurse" if "private enough" in system else Oracle().drop_one_place(text, system)

    model = Oracle(edit)
    assert texts(run("rupta", model)[0]) == [TEXT, ONCE, TWICE, f"{TWICE} as nurse"]
    assert texts(run("rupta", model, keep="occupation")[0]) == [
        TEXT,
        ONCE,
        TWICE,
    ]  # The text never showed it.
    assert "guess number 1" in model.rewrites[1][1] and f"Earlier attempt: {ONCE}" in model.rewrites[2][1]


def test_rupta_gives_up_a_round_that_brings_the_leak_back():
    model = Oracle(lambda text, system: TEXT if "private enough" in system else TWICE)
    assert run("rupta", model, rounds=2)[0].after().text == TWICE
    assert run("rupta", model, [Record(TEXT)])[0].after().text == TWICE


def test_rules_are_learned_batch_by_batch_and_frozen_for_testing():
    model = Oracle(reflect="ADD: Hide the landscape.")
    training = context(model, is_training=True)
    run("agentstealth", model, [RECORD] * 2, training, batch=1, rounds=2, examples=1)
    assert ["- Hide the landscape." in system for _, system in model.rewrites] == [False, False, True, True]
    assert f"Failed: {ONCE}\nSucceeded: {TWICE}" in model.rewrites[-1][1]

    model, memory = Oracle(reflect="DOWNVOTE 1"), json.loads(json.dumps(training.memory))
    run("agentstealth", model, using=context(model, memory=memory))
    assert "- Hide the landscape." in model.rewrites[0][1] and "Failed:" not in model.rewrites[0][1]
    assert memory["location"]["rules"] == [["Hide the landscape.", 2]]


def test_votes_change_scores_and_the_best_rules_are_kept():
    rules = [("a", 1), ("b", 2), ("c", 2), ("d", 1)]
    reply = "DOWNVOTE 1\n- **EDIT 3:** C\nUPVOTE 9\nADD: e\nADD: b\nsome chatter"
    assert agentstealth.edited(rules, reply, 5) == [("C", 3), ("b", 2), ("e", 2), ("d", 1)]
    assert agentstealth.edited(rules, reply, 2) == [("C", 3), ("b", 2)]


@pytest.mark.parametrize(("guesses", "count"), [("OOOK", 2), ("OK", 1), ("OOO", 0), ("KOK", 0), ("OKO", 1)])
def test_each_failure_is_paired_with_the_first_success(guesses, count):
    places = {"O": "Oslo", "K": "Kobe"}
    rounds = [Round(str(i), (Finding("location", (places[g],), 3),)) for i, g in enumerate(guesses)]
    cases = agentstealth.contrasts(RECORD, rounds, "location")
    assert len(cases) == count and all(case.endswith(f"Succeeded: {guesses.index('K')}") for case in cases)


@pytest.mark.parametrize(
    ("settings", "warned"),
    [
        ({}, True),
        ({"utility_drop": 1.0}, False),
        ({"utility_drop": 0.1}, True),
        ({"utility_drop": 0.1, "adaptive": True}, False),
    ],
)
def test_a_round_that_loses_too_much_is_followed_by_the_original(settings, warned):
    model = Oracle()
    run("agentstealth", model, rounds=2, **settings)
    assert [TEXT in system for _, system in model.rewrites] == [False, warned]


def test_dp_prompt_sets_its_temperature_from_epsilon_and_keeps_its_noise():
    class Noisy(Oracle):
        def generate(self, prompts, **options):
            self.options = options
            return [Completion("qq zz", finished=False)]

    (result,) = run("dp_prompt", model := Noisy(), epsilon=4.0, low=-1.0, high=5.0)
    assert (model.options["temperature"], model.options["logit_range"]) == (3, (-1, 5))
    assert result.after().text == "qq zz" and "top_k" not in model.options


def test_masking_merges_a_taggers_spans_with_the_patterns():
    class Tagger:
        def entities(self, texts):
            return [[Entity(0, 3, "PER"), Entity(16, 20, "LOC"), Entity(27, 30, "PER")]]

    using = context(encoder=Tagger())
    (result,) = run("mask", None, [Record("Ann, 23, is in: Oslo. Mail ann@a.no, @an or +47 22 33.")], using)
    assert result.after().text == "[PER], [NUMBER], is in: [LOC]. Mail [EMAIL], [HANDLE] or [NUMBER]."


def test_another_tools_rewrites_are_matched_by_text(tmp_path):
    path = tmp_path / "theirs.jsonl"
    rows = [{"Text": "b", "rewrite": " "}, {"Text": "a  a ", "rewrite": "x"}]
    path.write_text("\n".join(map(json.dumps, rows)))
    results = run("file", None, [Record("a a"), Record("b"), Record("c")], path=str(path))
    assert [t.reason or t.after().text for t in results] == ["x", "empty", "absent"]
    path.write_text("\n".join(map(json.dumps, [*rows, {"Text": "b", "rewrite": "y"}])))
    with pytest.raises(UserError, match="line 3"):
        run("file", None, path=str(path))
