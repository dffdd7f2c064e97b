"""Turns logits into a token: temperature, top-k, top-p and the draw."""

import dataclasses

import jax
import jax.numpy as jnp

from anon_jax.errors import require

# The vocabulary is searched in blocks, because XLA's CPU backend vectorises a sum or a maximum, and neither
# an argmax nor a running sum.
_BLOCK = 256


@dataclasses.dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # 0 is greedy.
    top_k: int = 0  # 0 keeps every token.
    top_p: float = 1.0
    logit_range: tuple[float, float] | None = None  # Clips the logits, before the temperature.

    def __post_init__(self) -> None:
        require(0 <= self.temperature < float("inf"), "temperature must be 0 or more")
        require(self.top_k >= 0, "top_k must be 0 or more")
        require(0 < self.top_p <= 1, "top_p must be above 0 and at most 1")


def tempered(logits: jax.Array, sampling: Sampling) -> jax.Array:
    clipped = logits.clip(*sampling.logit_range) if sampling.logit_range else logits
    return jax.nn.log_softmax(clipped / (sampling.temperature or 1.0))


def truncate(log_probs: jax.Array, sampling: Sampling) -> jax.Array:
    """Keeps the top k tokens, then the fewest of those that hold top_p of their mass."""
    if not sampling.top_k and sampling.top_p == 1:
        return log_probs
    vocab = log_probs.shape[-1]
    best, _ = jax.lax.top_k(log_probs, min(sampling.top_k or vocab, vocab))
    if sampling.top_p < 1:
        probs = jax.nn.softmax(best)
        best = jnp.where(jnp.cumsum(probs, -1) - probs < sampling.top_p, best, jnp.inf)
    return jnp.where(log_probs >= best.min(-1, keepdims=True), log_probs, -jnp.inf)


def greedy(scores: jax.Array) -> jax.Array:
    blocks = _blocks(scores, -jnp.inf)
    block = blocks.max(-1).argmax(-1)
    return block * _BLOCK + _pick(blocks, block).argmax(-1)


def categorical(weights: jax.Array, uniforms: jax.Array) -> jax.Array:
    """Draws along the last axis by inverse CDF: a block of tokens with one uniform, a token with another.

    The Gumbel trick needs a random number for every token, which on CPU costs a third of a decoding step.
    """

    def invert(masses: jax.Array, uniform: jax.Array) -> jax.Array:
        cumulative = jnp.cumsum(masses, -1)
        reached = cumulative >= (1 - uniform[..., None]) * cumulative[..., -1:]
        return jnp.argmax(reached & (masses > 0), -1)

    blocks = _blocks(weights, 0.0)
    block = invert(blocks.sum(-1), uniforms[..., 0])
    return block * _BLOCK + invert(_pick(blocks, block), uniforms[..., 1])


def _blocks(x: jax.Array, fill: float) -> jax.Array:
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % _BLOCK)]
    return jnp.pad(x, padding, constant_values=fill).reshape(*x.shape[:-1], -1, _BLOCK)


def _pick(blocks: jax.Array, block: jax.Array) -> jax.Array:
    return jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
