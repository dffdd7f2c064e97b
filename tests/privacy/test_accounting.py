import json

import pytest
from opacus.accountants import PRVAccountant

from anon_jax.errors import UserError
from anon_jax.experiment import config
from anon_jax.experiment.dp import budgeting
from anon_jax.experiment.workdir import Workdir
from anon_jax.privacy import accounting
from anon_jax.privacy.accounting import Gaussian, Zcdp

Q = 2048 / 28846


@pytest.mark.parametrize(
    ("rate", "noise", "steps", "delta", "pld", "rdp"),
    [
        (Q, 2.8362, 1120, 3.38e-6, 3.9896, 4.3038),
        (Q, 4.3, 1120, 3.38e-6, 2.4348, 2.6317),
        (256 / 60000, 1.1, 14063, 1e-5, 2.3818, 2.5967),
        (0.01, 1.0, 1000, 1e-5, 1.8282, 2.1014),
    ],
)
def test_known_epsilons(rate, noise, steps, delta, pld, rdp):
    spent = [Gaussian(noise, steps, rate)]
    assert accounting.epsilon(spent, delta) == pytest.approx(pld, abs=0.01)
    assert accounting.epsilon(spent, delta, "RDP") == pytest.approx(rdp, abs=0.01)


def test_aim_is_composed_by_rdp():
    assert accounting.epsilon([Gaussian(4.3, 1120, Q), Zcdp(0.1816)], 3.38e-6) == pytest.approx(
        4.0002, abs=0.01
    )


def test_calibrated_noise_meets_the_target_by_opacus():
    made = accounting.calibrate(lambda noise: Gaussian(noise, 100, 0.05), 2.0, 1e-5)
    assert 1.995 < accounting.epsilon([made], 1e-5) <= 2.0
    oracle = PRVAccountant()
    oracle.history = [(made.noise_multiplier, 0.05, 100)]
    assert oracle.get_epsilon(1e-5, eps_error=0.005) == pytest.approx(2.0, abs=0.015)


def test_the_papers_recipe_divides_its_budget_as_the_paper_does(tmp_path):
    plan = config.load("actg", {}).protection(Workdir(str(tmp_path))).plan
    assert plan["generator"].noise_multiplier == pytest.approx(4.3, abs=0.03)
    assert plan["features"].rho == pytest.approx(0.1816, abs=0.002)
    assert 3.99 < accounting.epsilon([*plan.values()], 3.376e-6) <= 4.0001


def test_fixed_noise_leaves_the_rest_to_the_others_or_is_refused():
    privacy = budgeting.PrivacySettings(2.0, 1000)
    spends = {"a": budgeting.Spend(Gaussian, "", 1.0), "b": budgeting.Spend(Gaussian, "", 1.0, 3.0)}
    plan = budgeting.plan(privacy, spends)
    assert plan["b"] == Gaussian(3.0) and 1.99 < accounting.epsilon([*plan.values()], privacy.safe_delta) <= 2
    with pytest.raises(UserError, match=r"above privacy\.epsilon"):
        budgeting.plan(budgeting.PrivacySettings(0.5, 1000), spends)


def test_budget_solves_either_way(command):
    terms = ["budget", "--sampling_rate=0.01", "--steps=1000", "--delta=1e-5"]
    forward = json.loads(command(*terms, "--noise_multiplier=1")[1])
    assert (forward["epsilon"], forward["noise_multiplier"]) == (pytest.approx(1.8282, abs=0.01), 1)
    back = json.loads(command(*terms, "--epsilon=1.8282")[1])
    assert back["noise_multiplier"] == pytest.approx(1, abs=0.003) and back["epsilon"] <= 1.8282


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "either"),
        (["--epsilon=1", "--noise_multiplier=1"], "either"),
        (["--epsilon=0"], "above 0"),
        (["--epsilon=nan"], "above 0"),
        (["--noise_multiplier=0"], "noise multiplier must be"),
        (["--epsilon=1", "--rho=1"], "cannot be met"),
        (["--epsilon=1", "--sampling_rate=2"], "sampling rate"),
        (["--epsilon=1", "--steps=0"], "steps must be"),
        (["--epsilon=1", "--delta=1"], "delta must be"),
    ],
)
def test_budget_refusals(refusal, flags, message):
    assert message in refusal("budget", "--sampling_rate=0.01", "--steps=10", "--delta=1e-5", *flags)
