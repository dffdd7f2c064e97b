import itertools
import math
import random

import numpy as np
import pytest

from anon_jax.anonymization import attributes
from anon_jax.anonymization.attackers.likelihood import OptionAttacker, Probe, credit, probes
from anon_jax.anonymization.attributes import Candidates
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.datasets import sources
from tests.anonymization.fakes import Reader

CITIES = Probe("location", ("Oslo", "Lima", "Pune"))


def test_belief_is_the_softmax_of_the_gain_over_no_text():
    chances = {
        "N/A": {"Oslo": 0.01, "Lima": 0.4, "Pune": 0.1},
        "Fjords!": {"Oslo": 0.06, "Lima": 0.4, "Pune": 0.3},
    }
    model = Reader(lambda text, answer: math.log(chances[text][answer]))
    (belief,) = OptionAttacker(model).attack([(" Fjords!\n", CITIES)])
    np.testing.assert_allclose(belief, [0.6, 0.1, 0.3])
    prompt, answers = model.asked[-1]
    assert prompt[-1] == {"role": "assistant", "content": "The author lives in"}
    assert answers == [" Oslo", " Lima", " Pune"]


def test_extreme_scores_stay_finite():
    (belief,) = OptionAttacker(Reader(lambda text, answer: 1e4 * (answer in text))).attack([("Lima", CITIES)])
    assert belief.tolist() == [0, 1, 0]


def test_answers_come_in_the_order_asked_and_nothing_is_scored_twice():
    model = Reader()
    attacker = OptionAttacker(model)
    beliefs = attacker.attack([(text, CITIES) for text in ("Pune", "Oslo", "Pune", "Lima")])
    assert [belief.argmax() for belief in beliefs] == [2, 0, 2, 1]
    assert len(model.asked) == 1 + 3
    attacker.attack([("elsewhere", CITIES)])
    assert len(model.asked) == 1 + 3 + 1


@pytest.mark.parametrize(
    ("scores", "expected"),
    [([3, 1, 2], 1), ([2, 3, 1], 0), ([3, 3, 1], 0.5), ([1, 3, 3], 0), ([0] * 4, 0.25)],
)
def test_a_tie_shares_the_point(scores, expected):
    assert credit(np.array(scores)) == expected


def test_options_lead_with_the_truth_and_no_two_could_both_be_right():
    records = [record for record in sources.load("builtin", "test") if record.profile][:60]
    candidates = Candidates(records)
    for record in records:
        for name, options in probes(record, ATTRIBUTES, candidates, 4):
            assert options[0] == attributes.answer(name, record.profile[name])
            assert len({option.lower() for option in options}) == len(options) == (2 if name == "sex" else 4)
            for a, b in itertools.combinations(options, 2):
                if name == "age":
                    assert abs(int(a) - int(b)) > 10
                if name in ("location", "birthplace"):
                    assert a.split(", ")[-1] != b.split(", ")[-1]


@pytest.mark.parametrize(
    ("name", "truth", "too_close", "fair"),
    [
        ("occupation", "software engineer", "Civil Engineer", "quux tamer"),
        ("location", "Leeds, UK", "York, UK", "Quux, Xland"),
        ("age", "30", "40", "41"),
        ("relationship", "Engaged", "engaged", "married"),
    ],
)
def test_other_authors_supply_wrong_options_unless_too_close(name, truth, too_close, fair):
    candidates = Candidates([Record("", profile={name: value}) for value in (truth, too_close, fair)])
    for seed in range(20):
        options = candidates.options(name, truth, 4, random.Random(seed))
        assert len(options) == 4 and fair in options and too_close not in options


def test_options_follow_from_the_text_and_the_seed_alone():
    records = [record for record in sources.load("builtin", "test") if record.profile][:30]

    def ask(candidates, seed):
        return [probes(record, ["location", "age"], candidates, 4, seed) for record in records]

    assert ask(Candidates(records), 0) == ask(Candidates(records[::-1]), 0) != ask(Candidates(records), 1)
