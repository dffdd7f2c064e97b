import shutil

import jax.numpy as jnp
import numpy as np
import pytest
from etils import epath

from anon_jax.runtime import storage
from anon_jax.tokens.mixtures import Mixture
from anon_jax.training import grpo, loop, losses, ppo
from tests import support
from tests.training.test_grpo import PROMPTS, Task, local


def test_gae_runs_from_one_step_errors_to_whole_returns():
    rewards, values = np.random.default_rng(0).normal(size=(2, 6))
    returns = [sum(0.9**k * reward for k, reward in enumerate(rewards[t:])) for t in range(6)]
    np.testing.assert_allclose(losses.gae(rewards, values, 0.9, 1.0), returns - values)
    np.testing.assert_allclose(
        losses.gae(rewards, values, 0.9, 0.0), rewards + 0.9 * np.r_[values[1:], 0] - values
    )
    assert losses.gae(np.array([0.0, 0.0, 1.0]), np.zeros(3), 1.0, 0.5).tolist() == [0.25, 0.5, 1]


def test_both_losses_are_clipped_to_their_worse_side():
    ratios, advantages = np.array([2.0, 2.0, 0.5, 9.0]), np.array([1.0, -1.0, -1.0, 9.0])
    values, returns, zeros = jnp.array([1.0, 1.0, 0.1, 9.0]), np.array([1.0, 0.0, 1.0, 0.0]), np.zeros(4)
    settings = {"clip": (0.2, 0.3), "value_clip": 0.5, "value_weight": 2.0}
    result = losses.ppo(
        np.log(ratios), values, zeros, zeros, advantages, returns, np.arange(4) < 3, **settings
    )
    assert result["value_loss"].total == pytest.approx((0.25 + 1 + 0.81) / 2)
    assert result["loss"] == pytest.approx((-1.3 + 2 + 0.8 + 2.06, 3))


@pytest.mark.parametrize(("kl", "target", "factor"), [(60, 6, 1.1), (0, 6, 0.9), (6.6, 6, 1.05), (60, 0, 1)])
def test_the_kl_weight_moves_towards_its_target(kl, target, factor):
    assert ppo.Ppo(kl_target=target, kl_horizon=16).next_kl_weight(2.0, kl, 8) == pytest.approx(2 * factor)


def test_ppo_raises_the_reward_learns_values_and_resumes_exactly(llama, tmp_path):
    policy, own = local(llama), ppo.Ppo(value_weight=1.0, kl_target=0.5, kl_horizon=64)
    sizes = {"steps": 44, "batch_size": 2, "checkpoint_every": 10}
    settings = grpo.Grpo(algorithm="ppo", learning_rate=1e-2, beta=0.01, ppo=own, **sizes)
    source = grpo.batches(Mixture([PROMPTS]), Task(), policy, settings, seed=0)

    def copying(step, model):
        if step == 42:  # What a crash here would leave.
            shutil.copytree(tmp_path / "whole", tmp_path / "broken")
        return source(step, model)

    def train(batches, name):
        return loop.train(ppo.with_head(policy.model, 0.01), batches, settings, epath.Path(tmp_path / name))

    trained = train(copying, "whole")
    first, second, *_, last = storage.read_lines(epath.Path(tmp_path / "whole/metrics.jsonl"))
    assert first["kl"] == pytest.approx(0, abs=1e-5) and first["ratio"] == pytest.approx(1)
    assert second["kl_weight"] == pytest.approx(0.01 * (1 - 0.2 * 16 / 64)) and last["kl_weight"] > 0.01
    assert last["reward"] > first["reward"] + 0.2 and last["value_loss"] < first["value_loss"] / 2
    assert trained.without_extras().weights.keys() == policy.model.weights.keys()
    assert (tmp_path / "broken/checkpoints/40").exists()
    support.assert_trees_close(train(source, "broken").weights, trained.weights, tolerance=0)
