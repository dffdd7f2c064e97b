"""Batched sampling in one compiled loop over a KV cache.

Each prompt has one cache row, which its G samples share: the prompt's keys once, then G new keys a step.
A sample sees the prompt and its own keys. Each draw has a random key made from the seed, the prompt's
index, the sample's index and the position, so no result depends on what else is in the batch.

Shapes: P prompts, G samples of each, T new tokens, S cache slots.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from anon_jax.data import packing
from anon_jax.data.chat import Tokens
from anon_jax.errors import require
from anon_jax.inference import scorer
from anon_jax.models import sharding
from anon_jax.models.decoder import Cache, KeyValues
from anon_jax.models.model import Model

_SMALLEST_BUCKET = 128
_BLOCK = 256


@dataclasses.dataclass(frozen=True)
class Sampling:
    temperature: float = 0.0  # 0 is greedy.
    top_k: int = 0  # 0 keeps every token.
    top_p: float = 1.0

    def __post_init__(self) -> None:
        require(0 <= self.temperature < float("inf"), "temperature must be 0 or more")
        require(self.top_k >= 0, "top_k must be 0 or more")
        require(0 < self.top_p <= 1, "top_p must be above 0 and at most 1")


class Sample(NamedTuple):
    tokens: Tokens  # With the stop token, if one was drawn.
    log_probs: np.ndarray  # At the sampling temperature, before top-k and top-p.
    finished: bool  # False if cut off by the token limit.


class _Prompts(NamedTuple):
    last: jax.Array  # [P] the prompt's last token, which is not in the cache yet
    cached: jax.Array  # [P] how many tokens precede it
    limit: jax.Array  # [P] 0 for padding
    number: jax.Array  # [P] its index among all prompts


class _State(NamedTuple):
    step: jax.Array
    cache: Cache
    current: jax.Array  # [P, G]
    active: jax.Array  # [P, G]
    lengths: jax.Array  # [P, G]
    tokens: jax.Array  # [P, G, T]
    log_probs: jax.Array  # [P, G, T]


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


def categorical(weights: jax.Array, uniforms: jax.Array) -> jax.Array:
    """Draws along the last axis by inverse CDF: a block of tokens with one uniform, a token with another.

    The Gumbel trick needs a random number for every token, which on CPU costs a third of a decoding step.
    """

    def invert(masses: jax.Array, uniform: jax.Array) -> jax.Array:
        cumulative = jnp.cumsum(masses, -1)
        reached = cumulative >= (1 - uniform[..., None]) * cumulative[..., -1:]
        return jnp.argmax(reached & (masses > 0), -1)

    padding = [(0, 0)] * (weights.ndim - 1) + [(0, -weights.shape[-1] % _BLOCK)]
    blocks = jnp.pad(weights, padding).reshape(*weights.shape[:-1], -1, _BLOCK)
    block = invert(blocks.sum(-1), uniforms[..., 0])
    within = jnp.take_along_axis(blocks, block[..., None, None], -2)[..., 0, :]
    return block * _BLOCK + invert(within, uniforms[..., 1])


@functools.partial(jax.jit, static_argnames=("sampling", "stop_ids", "samples"), donate_argnames="cache")
def _decode(
    model: Model,
    cache: Cache,
    prompts: _Prompts,
    key: jax.Array,
    sampling: Sampling,
    stop_ids: Tokens,
    samples: int,
) -> _State:
    decoder = model.decoder()
    slot, branch = jnp.arange(cache[0].k.shape[2]), jnp.arange(samples)
    start, shape, steps = prompts.cached.max(), (len(prompts.last), samples), len(slot) // samples
    is_prompt = slot < prompts.cached[:, None, None]
    is_own = (slot >= start) & ((slot - start) % samples == branch[:, None])

    def draw(log_probs: jax.Array, step: jax.Array) -> jax.Array:
        if sampling.temperature == 0:
            return log_probs.argmax(-1)

        def uniforms(index: jax.Array, sample: jax.Array) -> jax.Array:
            return jax.random.uniform(functools.reduce(jax.random.fold_in, (index, sample, step), key), (2,))

        noise = jax.vmap(jax.vmap(uniforms, (None, 0)), (0, None))(prompts.number, branch)
        return categorical(jnp.exp(truncate(log_probs, sampling)), noise)

    def advance(state: _State) -> _State:
        step, free = state.step, start + state.step * samples
        positions = jnp.broadcast_to(prompts.cached[:, None] + step, shape)
        visible = is_prompt | (is_own & (slot < free + samples))
        hidden, cache = decoder(state.current, positions, visible, state.cache, free)
        log_probs = jax.nn.log_softmax(decoder.logits(hidden / (sampling.temperature or 1.0)))
        token = draw(log_probs, step)
        stopped = jnp.isin(token, jnp.array(stop_ids, int)) | (step + 1 >= prompts.limit[:, None])
        return _State(
            step=step + 1,
            cache=cache,
            current=token,
            active=state.active & ~stopped,
            lengths=state.lengths + state.active,
            tokens=state.tokens.at[..., step].set(token),
            log_probs=state.log_probs.at[..., step].set(
                jnp.take_along_axis(log_probs, token[..., None], -1)[..., 0]
            ),
        )

    state = _State(
        step=jnp.array(0),
        cache=cache,
        current=jnp.broadcast_to(prompts.last[:, None], shape),
        active=jnp.broadcast_to(prompts.limit[:, None] > 0, shape),
        lengths=jnp.zeros(shape, int),
        tokens=jnp.zeros((*shape, steps), int),
        log_probs=jnp.zeros((*shape, steps)),
    )
    return jax.lax.while_loop(lambda state: state.active.any(), advance, state)


@jax.jit
def _key_values(model: Model, rows: packing.Rows) -> Cache:
    return scorer.run_rows(model.decoder(), rows)[1]


@functools.partial(jax.jit, donate_argnums=0)
def _copy_paths(cache: Cache, packed: Cache, row_P: jax.Array, nodes_PS: jax.Array) -> Cache:
    """Copies each prompt's path through a packed row into its cache row. Row -1 is in another microbatch."""

    def copy(old_PKSD: jax.Array, new_RKND: jax.Array) -> jax.Array:
        paths = new_RKND[row_P[:, None], :, nodes_PS].swapaxes(1, 2)
        return jnp.where(row_P[:, None, None, None] >= 0, paths, old_PKSD)

    return jax.tree.map(copy, cache, packed)


def _prefill(
    model: Model, prompts: Sequence[Tokens], rows: int, slots: int, batching: scorer.Batching
) -> Cache:
    """The keys of all but each prompt's last token, computed on packed rows."""
    arch, mesh = model.spec.arch, model.spec.mesh
    where = sharding.sharding(mesh, ("batch", rows), ("heads", arch.kv_heads))
    zeros = functools.partial(jnp.zeros, (rows, arch.kv_heads, slots, arch.head_dim), model.spec.dtype)
    cache = [KeyValues(zeros(device=where), zeros(device=where)) for _ in range(arch.layers)]
    for packed in batching.pack([[packing.Example(prompt, ())] for prompt in prompts], model):
        row, nodes = np.full(rows, -1), np.zeros((rows, slots), int)
        for place in packed.places:
            row[place.example], nodes[place.example, : len(place.nodes)] = place.row, place.nodes
        cache = _copy_paths(cache, _key_values(model, sharding.shard_batch(packed.rows, mesh)), row, nodes)
    return jax.device_put(cache, where)


def sample(
    model: Model,
    prompts: Sequence[Tokens],
    limits: Sequence[int],
    sampling: Sampling,
    stop_ids: Tokens,
    batching: scorer.Batching,
    samples: int = 1,
    seed: int = 0,
    progress: Callable[[int], object] = lambda count: None,
) -> list[list[Sample]]:
    """Draws `samples` continuations of each prompt, each of at most that prompt's limit."""
    mesh, results = model.spec.mesh, {}
    devices = sharding.ways(mesh, "batch")
    size = min(devices * max(1, batching.sequences // samples), packing.bucket(len(prompts), devices))
    # Like lengths finish together. The longest go first, so that a batch too large for memory fails at once.
    order = sorted(range(len(prompts)), key=lambda i: (limits[i], len(prompts[i])), reverse=True)
    for start in range(0, len(order), size):
        chosen = order[start : start + size]
        columns = np.zeros((len(_Prompts._fields), size), np.int32)
        columns[:, : len(chosen)] = np.transpose(
            [(prompts[i][-1], len(prompts[i]) - 1, limits[i], i) for i in chosen]
        )
        slots = packing.bucket(
            max(len(prompts[i]) for i in chosen) + limits[chosen[0]] * samples, _SMALLEST_BUCKET
        )
        state = _decode(
            model,
            _prefill(model, [prompts[i] for i in chosen], size, slots, batching),
            sharding.shard_batch(_Prompts(*columns), mesh),
            jax.random.key(seed),
            sampling,
            stop_ids,
            samples,
        )
        outputs = jax.device_get((state.tokens, state.log_probs, state.lengths))
        del state  # Frees the cache before the next is made.
        for index, tokens, log_probs, lengths in zip(chosen, *outputs, strict=False):
            results[index] = [
                Sample(tuple(ids[:n].tolist()), values[:n], int(ids[n - 1]) in stop_ids)
                for ids, values, n in zip(tokens, log_probs, lengths, strict=True)
            ]
        progress(len(chosen))
    return [results[index] for index in range(len(prompts))]
