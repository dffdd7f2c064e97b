"""AIM and Aug-PE."""

import itertools
import math

import numpy as np
import pytest

from anon_jax.privacy.accounting import Zcdp
from anon_jax.privacy.ledger import Ledger, Terms
from anon_jax.privacy.randomness import Entropy
from anon_jax.synthesis import aim, evolution

SIZES, RHO = (3, 3), 0.5


def test_weights_are_summed_overlaps_with_the_workload():
    for columns in (1, 2, 5):
        workload = list(itertools.combinations(range(columns), min(3, columns)))
        weights = aim.candidates(columns)
        assert weights == {clique: sum(len({*clique} & {*w}) for w in workload) for clique in weights}
    assert len(weights) == 5 + 10 + 10


def test_selection_is_epsilon_dp_even_when_scores_move_apart():
    """Without the factor 1/2 this would reach twice epsilon."""
    scores = np.zeros(1000)
    moved = np.append(3.0, np.full(999, -3.0))
    ratio = np.log(aim.selection(moved, 0.4, 3.0) / aim.selection(scores, 0.4, 3.0))
    assert np.abs(ratio).max() == pytest.approx(0.4, abs=1e-3)


def test_aim_spends_its_rho_exactly_resumes_and_learns_a_dependence(tmp_path, monkeypatch):
    first = np.random.default_rng(0).choice(3, 3000, p=[0.6, 0.3, 0.1])
    rows, progress, selections = np.stack([first, (first + 1) % 3], 1), aim.AimProgress.start(RHO, 2), []
    select, sigma = aim.selection, progress.sigma
    monkeypatch.setattr(aim, "selection", lambda *a: selections.append(a[1]) or select(*a))

    def crash():
        if len(progress.measurements) == 3:
            raise KeyboardInterrupt

    (ledger := Ledger(str(tmp_path))).create(cap=0.0)
    with ledger.account(Terms("record", 1e-5, 0), "aim", Zcdp(RHO), {}) as account:
        with pytest.raises(KeyboardInterrupt):
            aim.run(rows, SIZES, progress, account, Entropy(0), crash)
        progress = aim.AimProgress.of(vars(progress))
        aim.run(rows, SIZES, progress, account, Entropy(1), lambda: None)
    spent = sum(0.5 / m.sigma**2 for m in progress.measurements) + sum(e**2 / 8 for e in selections)
    assert spent == pytest.approx(RHO) and account.used == pytest.approx(RHO)
    assert sigma == pytest.approx(math.sqrt(32 / (1.8 * RHO))) and progress.sigma < sigma
    errors = np.concatenate(
        [(m.counts - aim.table(rows, SIZES, m.clique)) / m.sigma for m in progress.measurements]
    )
    assert errors.std() == pytest.approx(1, abs=0.4)
    drawn = aim.sample(SIZES, progress.measurements, 3000, 0)
    assert np.abs(aim.table(drawn, SIZES, (0, 1)) - aim.table(rows, SIZES, (0, 1))).sum() < 60


def test_one_more_unit_moves_one_count_or_vote_by_one():
    rng = np.random.default_rng(0)
    rows, private, candidates = (
        rng.integers(3, size=(50, 2)),
        rng.normal(size=(1500, 4)),
        rng.normal(size=(9, 4)),
    )
    assert sorted(aim.table(rows, SIZES, (0, 1)) - aim.table(rows[1:], SIZES, (0, 1))) == [0] * 8 + [1]
    change = evolution.votes(private, candidates) - evolution.votes(private[1:], candidates)
    assert change.tolist() == np.eye(9)[np.argmax(candidates @ private[0])].tolist()
    assert aim.table(rows[:0], SIZES, (1,)).tolist() == evolution.votes(private[:0], candidates[:3]).tolist()


def test_winners_follow_the_votes_above_the_noise():
    drawn = evolution.winners(np.array([32.0, 12.0, 1.5, -4.0]), 4000, 2.0, np.random.default_rng(0))
    assert np.bincount(drawn, minlength=4) / 4000 == pytest.approx([0.75, 0.25, 0, 0], abs=0.02)
