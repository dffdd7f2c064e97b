"""PPO in place of GRPO's groups: a value head, GAE, and a KL penalty in the reward with an adaptive weight.

The head and that weight are extra entries among the model's weights, so a checkpoint holds them.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from anon_jax.errors import require
from anon_jax.inference import scorer
from anon_jax.inference.local import LocalModel
from anon_jax.models import costs, sharding
from anon_jax.models.model import EXTRA, Model
from anon_jax.runtime import hosts
from anon_jax.tokens.packing import Example, Rows
from anon_jax.training import losses
from anon_jax.training.gradients import Batch, LossTerm

HEAD, BIAS, KL_WEIGHT = (EXTRA + name for name in ("value_head", "value_bias", "kl_weight"))


@dataclasses.dataclass(frozen=True)
class Ppo:
    gamma: float = 1.0  # The discount.
    gae_lambda: float = 0.95  # Of the advantage estimate.
    value_weight: float = 0.1  # Of the value loss.
    value_clip: float = 0.2  # How far a value may move in an update.
    kl_target: float = 6.0  # Nats a reply. 0 keeps the weight at `beta`.
    kl_horizon: int = 10_000  # In replies.

    def __post_init__(self) -> None:
        require(
            0 <= self.gamma <= 1 and 0 <= self.gae_lambda <= 1, "gamma and gae_lambda must be from 0 to 1"
        )
        require(
            min(dataclasses.astuple(self)) >= 0 and self.kl_horizon, "a setting is negative, or kl_horizon 0"
        )

    def next_kl_weight(self, weight: float, kl: float, replies: int) -> float:
        """weight (1 + clip(KL / target - 1, -0.2, 0.2) replies / horizon)"""
        error = np.clip(kl / self.kl_target - 1, -0.2, 0.2) if self.kl_target else 0.0
        return weight * (1 + float(error) * min(1.0, replies / self.kl_horizon))


class PpoMicrobatch(NamedTuple):
    rows: Rows
    old_log_probs: Any
    old_values: Any
    advantages: Any
    returns: Any


@dataclasses.dataclass(frozen=True)
class PpoObjective:
    settings: Ppo
    temperature: float
    clip: tuple[float, float]

    def __call__(self, model: Model, batch: PpoMicrobatch) -> dict[str, losses.Mean]:
        log_probs, values = _read(model, batch.rows, self.temperature)
        return losses.ppo(
            log_probs,
            values,
            batch.old_log_probs,
            batch.old_values,
            batch.advantages,
            batch.returns,
            batch.rows.mask,
            clip=self.clip,
            value_clip=self.settings.value_clip,
            value_weight=self.settings.value_weight,
        )


@jax.jit
def _read(model: Model, rows: Rows, temperature: float) -> tuple[jax.Array, jax.Array]:
    """Each target's log-probability, and the value of the state before it."""
    log_probs, hidden_REW = scorer.read(model, rows, temperature)
    width = hidden_REW.shape[-1]  # Adam moves every weight alike, so a sum over the width would jump.
    return log_probs, (hidden_REW * model.weights[HEAD]).sum(-1) * width**-0.5 + model.weights[BIAS]


def with_head(model: Model, kl_weight: float) -> Model:
    extras = {HEAD: np.zeros(model.spec.arch.width), BIAS: np.zeros(1), KL_WEIGHT: np.full(1, kl_weight)}
    return model.update({name: _everywhere(value, model) for name, value in extras.items()})


def batch(
    groups: Sequence[Sequence[Example]],
    scores: np.ndarray,
    model: Model,
    reference: LocalModel,
    objective: PpoObjective,
) -> Batch:
    """`scores` holds each reply's reward, in order through all groups."""
    spec, settings, temperature = model.spec, objective.settings, objective.temperature
    weight, packs = (
        float(hosts.fetch(model.weights[KL_WEIGHT])[0]),
        reference.batching.pack(groups, spec.mesh),
    )
    old, kl, gains = [], np.zeros(len(scores)), [np.zeros(0)] * len(scores)
    for packed in packs:
        rows = sharding.shard_batch(packed.rows, spec.mesh)
        log_probs, values = hosts.fetch(_read(model, rows, temperature))
        log_ratios = log_probs - hosts.fetch(scorer.log_probs(reference.model, rows, temperature))
        old.append((log_probs, values))
        for i, row, _, entries in packed.places:
            kl[i], rewards = log_ratios[row, entries].sum(), -weight * log_ratios[row, entries]
            rewards[-1] += scores[i]
            gains[i] = losses.gae(rewards, values[row, entries], settings.gamma, settings.gae_lambda)
    if not packs:
        return Batch([])
    every = np.concatenate(gains)
    whitened = [(gain - every.mean()) / (every.std() + 1e-8) for gain in gains]
    microbatches = [
        PpoMicrobatch(packed.rows, log_probs, values, packed.spread(whitened), packed.spread(gains) + values)
        for packed, (log_probs, values) in zip(packs, old, strict=True)
    ]
    forward, both = (
        sum(costs.row_flops(spec, p.rows, backward) for p in packs) for backward in (False, True)
    )
    following = np.full(1, settings.next_kl_weight(weight, kl.mean(), len(scores)))
    return Batch(
        [LossTerm(objective, microbatches, flops=both)],
        {"kl": float(kl.mean()), "kl_weight": weight},
        3 * forward,  # The rollout, the values and the reference.
        {KL_WEIGHT: _everywhere(following, model)},
    )


def _everywhere(value: np.ndarray, model: Model) -> jax.Array:
    return hosts.put(value.astype(np.float32), sharding.sharding(model.spec.mesh))
