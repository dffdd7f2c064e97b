"""Losses over arrays. Each returns a sum and a count, so that the loop can divide once for a whole batch.

Token arrays are [rows, entries] as in `data.packing`; `sequence` says which example an entry belongs to.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

VARIANTS = ("grpo", "dr_grpo", "dapo", "gspo")


class Mean(NamedTuple):
    total: Any
    size: Any


def masked_mean(values: jax.Array, mask: jax.Array) -> Mean:
    return Mean(jnp.where(mask, values, 0.0).sum(), mask.sum(dtype=jnp.float32))


def sequence_sum(values: jax.Array, sequence: jax.Array) -> jax.Array:
    """Gives each entry the sum of `values` over its sequence."""
    return jax.vmap(lambda x, ids: jax.ops.segment_sum(x, ids, len(ids))[ids])(values, sequence)


def sft(log_probs: jax.Array, mask: jax.Array) -> Mean:
    """Cross-entropy over the reply's tokens."""
    return masked_mean(-log_probs, mask)


def group_advantages(rewards: np.ndarray, standardize: bool = True) -> np.ndarray:
    """A = (R - mean R) / (std R + 1e-4) along the last axis, and exactly 0 where all R are equal."""
    rewards = np.asarray(rewards, np.float64)
    advantages = rewards - rewards.mean(-1, keepdims=True)
    if standardize:
        advantages /= rewards.std(-1, ddof=1, keepdims=True) + 1e-4
    return np.where(np.ptp(rewards, axis=-1, keepdims=True) > 0, advantages, 0.0)


def grpo(
    log_probs: jax.Array,
    old_log_probs: jax.Array,
    reference_log_probs: jax.Array,
    advantages: jax.Array,
    mask: jax.Array,
    sequence: jax.Array,
    *,
    variant: str,
    clip_low: float,
    clip_high: float,
    beta: float,
    max_length: int,
) -> dict[str, Mean]:
    """Per token, -min(r A, clip(r, 1 - low, 1 + high) A) + beta (exp(d) - d - 1).

    r is the policy's probability over the sampling policy's, and d = log reference - log policy.

    grpo: the mean over each sequence, then over sequences.
    gspo: as grpo, with r the geometric mean of a sequence's ratios.
    dr_grpo: the sum over tokens, divided by sequences x `max_length`.
    dapo: the mean over tokens.
    """
    share = mask / jnp.maximum(sequence_sum(mask.astype(jnp.float32), sequence), 1)  # 1 / sequence length
    log_ratio = jnp.where(mask, log_probs - old_log_probs, 0.0)
    ratio = jnp.exp(sequence_sum(log_ratio * share, sequence) if variant == "gspo" else log_ratio)
    free, clipped = ratio * advantages, jnp.clip(ratio, 1 - clip_low, 1 + clip_high) * advantages
    d = jnp.where(mask, reference_log_probs - log_probs, 0.0)
    kl = jnp.expm1(d) - d
    per_token = -jnp.minimum(free, clipped) + beta * kl

    if variant == "dapo":
        loss = masked_mean(per_token, mask)
    elif variant == "dr_grpo":
        loss = Mean(masked_mean(per_token, mask).total, share.sum() * max_length)
    else:
        loss = Mean((per_token * share).sum(), share.sum())
    metrics = {"ratio": ratio, "clipped": clipped < free} | ({"kl": kl} if beta else {})
    return {"loss": loss} | {name: masked_mean(values, mask) for name, values in metrics.items()}


def dpo(
    log_probs: jax.Array,
    reference_log_probs: jax.Array,
    signs: jax.Array,
    mask: jax.Array,
    pair: jax.Array,
    beta: float,
    sft_weight: float,
) -> dict[str, Mean]:
    """Per pair, -log sigmoid(beta (d(chosen) - d(rejected))), where d sums log policy - log reference.

    `sft_weight` adds the chosen reply's mean negative log-likelihood a token, as RPO does.
    """
    is_chosen = mask & (signs > 0)
    length = jnp.maximum(sequence_sum(is_chosen.astype(jnp.float32), pair), 1)
    nll = -sequence_sum(jnp.where(is_chosen, log_probs, 0.0), pair) / length
    share = mask / jnp.maximum(sequence_sum(mask.astype(jnp.float32), pair), 1)
    margin = beta * sequence_sum(jnp.where(mask, signs * (log_probs - reference_log_probs), 0.0), pair)
    values = {
        "loss": sft_weight * nll - jax.nn.log_sigmoid(margin),
        "margin": margin,
        "preferred": margin > 0,
    }
    return {name: Mean((value * share).sum(), share.sum()) for name, value in values.items()}


def gae(rewards: np.ndarray, values: np.ndarray, gamma: float, gae_lambda: float) -> np.ndarray:
    """A_t = sum over k of (gamma lambda)^k delta_(t+k), with delta_t = r_t + gamma V_(t+1) - V_t."""
    advantages = rewards + gamma * np.append(values[1:], 0.0) - values
    for t in reversed(range(len(advantages) - 1)):
        advantages[t] += gamma * gae_lambda * advantages[t + 1]
    return advantages


def ppo(
    log_probs: jax.Array,
    values: jax.Array,
    old_log_probs: jax.Array,
    old_values: jax.Array,
    advantages: jax.Array,
    returns: jax.Array,
    mask: jax.Array,
    *,
    clip: tuple[float, float],
    value_clip: float,
    value_weight: float,
) -> dict[str, Mean]:
    """Per token, -min(r A, clip(r) A) + value_weight max((V - R)^2, (clip(V) - R)^2) / 2.

    V is clipped to within `value_clip` of its value at the rollout.
    """
    ratio = jnp.exp(jnp.where(mask, log_probs - old_log_probs, 0.0))
    free, clipped = ratio * advantages, jnp.clip(ratio, 1 - clip[0], 1 + clip[1]) * advantages
    held = jnp.clip(values, old_values - value_clip, old_values + value_clip)
    value_loss = jnp.maximum((values - returns) ** 2, (held - returns) ** 2) / 2
    loss = -jnp.minimum(free, clipped) + value_weight * value_loss
    results = {"loss": loss, "value_loss": value_loss, "ratio": ratio, "clipped": clipped < free}
    return {name: masked_mean(result, mask) for name, result in results.items()}
