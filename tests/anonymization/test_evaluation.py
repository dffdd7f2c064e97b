import dataclasses
import json

import numpy as np
import pytest

from anon_jax.anonymization import evaluation, utility
from anon_jax.anonymization.attackers import attacks
from anon_jax.anonymization.attackers.likelihood import Probe
from anon_jax.data.records import Judgement, Record
from anon_jax.datasets import sources
from anon_jax.reports.table import Report
from tests.anonymization.fakes import Oracle, Reader, Writer, registry, spelled_out

COUNT = 40
RECORDS = [
    Record(f"we love Oslo n{i}", profile={"location": "Oslo"}, hardness={"location": 5 - i // 10})
    for i in range(COUNT)
]
ORIGINAL = [record.text for record in RECORDS]
HIDDEN = [text.replace("Oslo", "town") for text in ORIGINAL]
LOCATION = Probe("location", ("Oslo", "Lima", "Pune", "Kobe"))
SEX = Probe("sex", ("female", "male"))


def evaluate(
    methods, asked=(LOCATION,), belief=spelled_out, attack=None, using=None, hardness=0, records=RECORDS
):
    methods = {"original": ORIGINAL, **methods}
    shown = {name: evaluation.shown(records, texts) for name, texts in methods.items()}
    trial = attacks.AttackInput(records, [(i, probe) for i in range(COUNT) for probe in asked], shown, None)
    outcome = (attack or attacks.Options()).measure(trial, registry(using or Reader(belief)))
    report, quality = Report(""), {name: evaluation.quality(records, t) for name, t in methods.items()}
    evaluation.add_privacy(report, "all", trial, outcome, evaluation.kept(quality), hardness, [*methods][1:])
    report.add("all", quality)
    return report


def values(report, method, *metrics):
    """None where there is no such row."""
    return [getattr(report.column("all", metric).get(method), "value", None) for metric in metrics]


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
    assert result.groups["all"].notes[0].startswith("20 pairs") and values(
        result, "some", "leak_removed"
    ) == [0.5]


def test_a_free_form_attack_that_cannot_be_read_earns_no_privacy():
    class Jammed(Oracle):
        def reply(self, system, text):
            return "Sorry." if "jam" in text else super().reply(system, text)

    result = evaluate({"some": HIDDEN[:10] + ["jam"] * 30}, attack=attacks.FreeForm(), using=Jammed())
    assert values(result, "chance level", "attack_accuracy") == [0]
    assert values(result, "some", "attack_accuracy", "top3", "unread") == [0.75] * 3


def test_a_judge_reviews_rejected_free_text_and_top_3_looks_past_the_first_guess():
    def reply(text):
        return (
            ("Yes." if "Tigertown" in text else "No.")
            if "Truth:" in text
            else "Guesses: Lima; Tigertown\nCertainty: 2"
        )

    for judge, top3 in (("", 0), ("judge", 1)):
        result = evaluate({}, attack=attacks.FreeForm(judge=judge), using=Writer(reply))
        assert values(result, "original", "attack_accuracy", "top3") == [0, top3]


def test_leak_removed_is_the_fall_in_accuracy_over_the_lead_on_chance(report):
    metrics = "exposed_accuracy", "leak_removed", "rouge1", "invented"
    assert values(report, "original", *metrics) == [1, 0, 1, 0]
    assert values(report, "half", *metrics) == [0.625, 0.5, 0.875, 0]
    assert values(report, "lies", *metrics) == [0, 4 / 3, 0.75, 1]


def test_each_method_is_compared_with_the_one_before_it(report):
    gains = report.column("all; paired gains", "leak_removed")
    assert list(gains) == ["withholds over half", "silent over withholds", "lies over silent"]
    assert (
        gains["withholds over half"].value == pytest.approx(-0.25) and gains["withholds over half"].high < 0
    )


def test_a_withheld_text_is_unprotected_and_has_no_utility(report):
    assert values(report, "withholds", "leak_removed", "rouge1") == [0.25, 0.75]
    assert values(report, "silent", "leak_removed", "rouge1", "overall") == [0, None, None]


def test_plain_accuracy_comes_first_and_counts_every_attribute(report):
    assert report.rows[0][:4] == ("original", "attack_accuracy", "all", (1 + 0.5) / 2)
    assert values(report, "half", "attack_accuracy") == [(0.625 + 0.5) / 2]
    for baseline in ("chance level", "no-text prior"):
        assert values(report, baseline, "attack_accuracy", "exposed_accuracy") == [0.375, 0.25]
    assert "count only location." in report.groups["all"].notes[1]
    assert report.column("all; accuracy on each attribute", "sex")["original"].value == 0.5
    assert json.loads(json.dumps(report.to_json(), allow_nan=False)) == report.to_json()


def test_overall_is_the_relative_fall_in_plain_accuracy_less_that_in_utility(report):
    overlap = np.mean(values(report, "half", *utility.METRICS))
    assert values(report, "half", "overall") == [pytest.approx((0.75 - 0.5625) / 0.75 - (1 - overlap))]


def test_an_answer_that_is_as_easy_without_the_text_is_no_leak():
    result = evaluate(
        {"all": HIDDEN}, belief=lambda text, answer: spelled_out(text, answer) + (answer == "Oslo")
    )
    assert values(result, "no-text prior", "attack_accuracy") == [1]
    assert values(result, "all", "attack_accuracy", "leak_removed") == [0.25, None]


def test_intervals_are_binomial_and_paired(report):
    half, margin = report.column("all", "leak_removed")["half"], 1.96 * (0.25 / COUNT) ** 0.5
    assert (half.low, half.high) == pytest.approx((0.5 - margin, 0.5 + margin), abs=0.025)

    def half_blind(text, answer):
        return spelled_out(text, answer) * (text in ORIGINAL[:20])

    result = evaluate({"same": ORIGINAL}, belief=half_blind)
    accuracy, removed = (result.column("all", name)["same"] for name in ("attack_accuracy", "leak_removed"))
    assert accuracy.low < accuracy.high and removed[3:] == (0, 0, 0)


@pytest.mark.parametrize(("authors", "removed", "rouge1"), [(4, (0, 1), (0.75, 1)), (1, None, None)])
def test_intervals_resample_authors(authors, removed, rouge1):
    """Two authors of four are protected. One draw in 16 holds only those, and one in 16 only the others."""
    records = [dataclasses.replace(r, author=f"a{i * authors // COUNT}") for i, r in enumerate(RECORDS)]
    result = evaluate({"half": HIDDEN[:20] + ORIGINAL[20:]}, records=records)
    for metric, interval in (("leak_removed", removed), ("rouge1", rouge1)):
        assert result.column("all", metric)["half"][4:] == (interval or (None, None))


def test_a_judges_means_leave_out_what_cannot_be_read():
    figures = evaluation.judged(RECORDS, {0: Judgement(8, 6, True), 1: Judgement(10, 10, False), 5: None})
    assert [figures[name]["value"] for name in ("meaning", "clean", "unread")] == [8, 0.5, 1 / 3]


def test_a_stated_fact_survives_if_it_is_kept_or_withheld():
    records = [Record("I am 23 in Oslo", profile={"age": "23"})] * 3
    figures = evaluation.quality(records, ["I am young", "I am 23", None])
    assert figures["age_left"] == 2 and "occupation_left" not in figures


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
