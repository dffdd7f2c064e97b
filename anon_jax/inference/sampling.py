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
    if sampling.top_k:
        best, _ = jax.lax.top_k(log_probs, min(sampling.top_k, log_probs.shape[-1]))
        log_probs = jnp.where(log_probs >= best.min(-1, keepdims=True), log_probs, -jnp.inf)
    if sampling.top_p < 1:
        probs = jax.nn.softmax(log_probs.astype(jnp.float32))
        log_probs = jnp.where(probs >= _threshold(probs, sampling.top_p), log_probs, -jnp.inf)
    return log_probs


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


def _threshold(probs: jax.Array, mass: float) -> jax.Array:
    """The largest t for which the probabilities of t and more sum to `mass`.

    Positive floats are ordered as their bits are, so t is found bit by bit. Sorting the vocabulary instead
    takes longer than the rest of a decoding step.
    """

    def refine(step: jax.Array, bits: jax.Array) -> jax.Array:
        tried = bits | (1 << (29 - step)).astype(jnp.int32)  # No higher bit is set in a float up to 1.
        held = jnp.where(probs >= tried.view(jnp.float32), probs, 0.0).sum(-1, keepdims=True)
        return jnp.where(held >= mass, tried, bits)

    return jax.lax.fori_loop(0, 30, refine, jnp.zeros((*probs.shape[:-1], 1), jnp.int32)).view(jnp.float32)


def _blocks(x: jax.Array, fill: float) -> jax.Array:
    padding = [(0, 0)] * (x.ndim - 1) + [(0, -x.shape[-1] % _BLOCK)]
    return jnp.pad(x, padding, constant_values=fill).reshape(*x.shape[:-1], -1, _BLOCK)


def _pick(blocks: jax.Array, block: jax.Array) -> jax.Array:
    return jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
