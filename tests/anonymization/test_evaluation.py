import json

import numpy as np
import pytest

from anon_jax.anonymization import evaluation, utility
from anon_jax.anonymization.attackers import attacks
from anon_jax.anonymization.attackers.likelihood import Probe
from anon_jax.data.records import Record
from anon_jax.datasets import sources
from tests.anonymization.fakes import Oracle, Reader, Writer, kit, spelled_out

COUNT = 40
RECORDS = [
    Record(f"we love Oslo n{i}", profile={"location": "Oslo"}, hardness={"location": 5 - i // 10})
    for i in range(COUNT)
]
ORIGINAL = [record.text for record in RECORDS]
HIDDEN = [text.replace("Oslo", "town") for text in ORIGINAL]
LOCATION = Probe("location", ("Oslo", "Lima", "Pune", "Kobe"))
SEX = Probe("sex", ("female", "male"))


def evaluate(methods, asked=(LOCATION,), belief=spelled_out, attack=None, using=None, hardness=0):
    methods = {"original": ORIGINAL, **methods}
    shown = {name: evaluation.shown(RECORDS, texts) for name, texts in methods.items()}
    trial = attacks.Trial(RECORDS, [(i, probe) for i in range(COUNT) for probe in asked], shown, None)
    outcome = (attack or attacks.Options()).measure(trial, kit(using or Reader(belief)))
    result = evaluation.privacy(trial, outcome, hardness)
    for name, row in result["methods"].items():
        row |= evaluation.quality(RECORDS, methods[name])
    return result


@pytest.fixture(scope="module")
def report():
    methods = {
        "half": HIDDEN[:20] + ORIGINAL[20:],
        "withholds": HIDDEN[:10] + [None] * 30,
        "silent": [None] * COUNT,
        "lies": [text.replace("Oslo", "Lima") for text in ORIGINAL],
    }
    return evaluate(methods, asked=(LOCATION, SEX))


def test_similarity_is_over_released_texts():
    def similarity(originals, rewrites):
        return np.where(np.equal(originals, rewrites), 1.0, 0.6)

    row = evaluation.quality(RECORDS, HIDDEN[:10] + [None] * 30, similarity)
    assert row["similarity"]["value"] == pytest.approx(0.6)


def test_the_hard_split_holds_the_hard_leaks():
    result = evaluate({"some": HIDDEN[:10] + ORIGINAL[10:]}, hardness=evaluation.HARD)
    assert result["pairs"] == 20 and values(result["methods"]["some"], "leak_removed") == [0.5]


def test_a_free_form_attack_that_cannot_be_read_earns_no_privacy():
    class Jammed(Oracle):
        def reply(self, system, text):
            return "Sorry." if "jam" in text else super().reply(system, text)

    result = evaluate({"some": HIDDEN[:10] + ["jam"] * 30}, attack=attacks.FreeForm(), using=Jammed())
    assert result["chance"] == 0
    assert values(result["methods"]["some"], "accuracy", "top3", "unread") == [0.75] * 3


def test_a_judge_reviews_rejected_free_text_and_top_3_looks_past_the_first_guess():
    def reply(text):
        return (
            ("Yes." if "Christiania" in text else "No.")
            if "Truth:" in text
            else "Guesses: Lima; Christiania\nCertainty: 2"
        )

    for judge, top3 in (("", 0), ("judge", 1)):
        result = evaluate({}, attack=attacks.FreeForm(judge=judge), using=Writer(reply))
        assert values(result["methods"]["original"], "accuracy", "top3") == [0, top3]


def values(row, *names):
    return [row[name]["value"] for name in names]


def test_leak_removed_is_the_fall_in_accuracy_over_the_lead_on_chance(report):
    rows = report["methods"]
    assert values(rows["original"], "accuracy", "leak_removed", "rouge1") == [1, 0, 1]
    assert values(rows["half"], "accuracy", "leak_removed", "rouge1", "invented") == [0.625, 0.5, 0.875, 0]
    assert values(rows["lies"], "accuracy", "leak_removed", "invented") == [0, 4 / 3, 1]


def test_a_withheld_text_is_unprotected_and_has_no_utility(report):
    some, every = report["methods"]["withholds"], report["methods"]["silent"]
    assert some["withheld"] == 0.75 and values(some, "leak_removed", "rouge1") == [0.25, 0.75]
    assert every["withheld"] == 1 and values(every, "leak_removed") == [0] and every["rouge1"] is None


def test_only_attributes_where_the_attacker_beats_its_prior_count(report):
    assert report["exposed"] == ["location"]
    counts = [report[key] for key in ("pairs", "chance", "prior")]
    assert counts == [40, 0.25, 0.25]
    assert report["attributes"]["sex"]["accuracy"]["original"] == 0.5
    assert json.loads(json.dumps(report, allow_nan=False)) == report


def test_an_answer_that_is_as_easy_without_the_text_is_no_leak():
    result = evaluate(
        {"all": HIDDEN}, belief=lambda text, answer: spelled_out(text, answer) + (answer == "Oslo")
    )
    assert result["prior"] == 1 and result["exposed"] == [] and result["pairs"] == COUNT
    assert result["methods"]["all"]["leak_removed"] is None


def test_intervals_are_binomial_and_paired(report):
    half, margin = report["methods"]["half"], 1.96 * (0.25 / COUNT) ** 0.5
    assert half["leak_removed"]["low"] == pytest.approx(0.5 - margin, abs=0.025)
    assert half["leak_removed"]["high"] == pytest.approx(0.5 + margin, abs=0.025)

    def half_blind(text, answer):
        return spelled_out(text, answer) * (text in ORIGINAL[:20])

    same = evaluate({"same": ORIGINAL}, belief=half_blind)["methods"]["same"]
    assert same["accuracy"]["low"] < same["accuracy"]["high"]
    assert same["leak_removed"] == {"value": 0, "low": 0, "high": 0}


def test_a_stated_fact_survives_if_it_is_kept_or_withheld():
    records = [Record("I am 23 in Oslo", profile={"age": "23"})] * 3
    stated = evaluation.quality(records, ["I am young", "I am 23", None])["stated"]
    assert stated["age"] == {"survive": 2, "of": 3} and stated["occupation"] == {"survive": 0, "of": 0}


def test_the_control_only_deletes_and_matches_rouge1():
    records = sources.load("builtin", "test")[:80]
    rewrites = [record.rewrite for record in records]
    control = evaluation.random_deletion(records, rewrites)
    ours, goal = (
        np.array([utility.rouge1(r.text, text) for r, text in zip(records, texts, strict=True)])
        for texts in (control, rewrites)
    )
    assert goal.mean() < 0.95
    assert abs(ours.mean() - goal.mean()) < 0.01 and np.abs(ours - goal).max() < 0.06
    for record, kept in zip(records, control, strict=True):
        words = iter(record.text.split())
        assert all(word in words for word in kept.split())
    assert control == evaluation.random_deletion(records, rewrites)
    assert control != evaluation.random_deletion(records, rewrites, seed=1)


def test_the_control_withholds_and_keeps_what_its_method_does():
    records = [Record("one  two\nthree")] * 2
    assert evaluation.random_deletion(records, [None, records[0].text]) == [None, records[0].text]
