"""Log-probabilities of target tokens over packed rows. Scoring and every training objective use this."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from anon_jax.inference.batching import Batching
from anon_jax.models import layers, sharding
from anon_jax.models.cache import Update
from anon_jax.models.decoder import Decoder, logits
from anon_jax.models.model import Model
from anon_jax.models.quantization import Matrix
from anon_jax.models.spec import Spec
from anon_jax.runtime import hosts, preemption
from anon_jax.tokens import packing

HEAD_CHUNK = 128  # Positions a row whose logits exist at one time.
_PACKED_TOGETHER = 4096  # Groups. Packing takes quadratic time.


def ancestors(rows: packing.Rows) -> jax.Array:
    """Whether each node sees each other, [R, N, N]."""
    node = jnp.arange(rows.tokens.shape[1])
    return (node[None, :] <= node[:, None]) & (node[:, None] < rows.end[:, None, :])


def run_rows(decoder: Decoder, rows: packing.Rows) -> tuple[jax.Array, list[Update]]:
    return decoder(rows.tokens, rows.positions, ancestors(rows))


@jax.jit
def log_probs(model: Model, rows: packing.Rows, temperature: float = 1.0) -> jax.Array:
    """log softmax(logits / temperature) at each entry's token, [R, E]; 0 on padding."""
    return read(model, rows, temperature)[0]


def read(model: Model, rows: packing.Rows, temperature: float) -> tuple[jax.Array, jax.Array]:
    """`log_probs`, and the hidden state that predicts each entry."""
    decoder, spec = model.decoder(), model.spec
    hidden_RNW, _ = run_rows(decoder, rows)
    hidden_RNW = jnp.take_along_axis(hidden_RNW, jnp.maximum(rows.predictors, 0)[..., None], 1) / temperature
    # The head is gathered once for all the chunks.
    head_VW = jax.tree.map(lambda x: sharding.constrain(x, spec.mesh, "vocab"), decoder.head_VW)
    normalizers = _log_normalizers(spec, hidden_RNW, head_VW, rows.predictors >= 0)
    hidden_REW = jnp.take_along_axis(hidden_RNW, rows.source[..., None], 1)
    chosen = layers.product("rew,rew->re", hidden_REW, head_VW[rows.target], spec.dtype)
    return jnp.where(
        rows.mask, chosen - jnp.take_along_axis(normalizers, rows.source, 1), 0.0
    ), hidden_REW * temperature


def _log_normalizers(spec: Spec, hidden_RNW: jax.Array, head_VW: Matrix, needed_RN: jax.Array) -> jax.Array:
    """logsumexp over the vocabulary, a chunk at a time, skipping the chunks that hold no target."""
    rows, length = needed_RN.shape
    size = min(HEAD_CHUNK, length)

    def chunks(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, 0), (0, -length % size)] + [(0, 0)] * (x.ndim - 2))
        return x.reshape(rows, -1, size, *x.shape[2:]).swapaxes(0, 1)

    def normalize(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
        hidden, needed = chunk
        rule = _frozen_normalizer if spec.lora.rank else _normalizer
        return jax.lax.cond(
            _is_needed(needed), lambda: rule(spec, hidden, head_VW), lambda: jnp.zeros(needed.shape)
        )

    each = normalize if spec.lora.rank else jax.checkpoint(normalize)
    result = jax.lax.map(each, (chunks(hidden_RNW), chunks(needed_RN)))
    return result.swapaxes(0, 1).reshape(rows, -1)


@jax.custom_batching.custom_vmap
def _is_needed(needed_RN: jax.Array) -> jax.Array:
    return needed_RN.any()


# Under `vmap`, a condition that varies by row would run both branches, on a copy of the head for each row.
_is_needed.def_vmap(lambda size, batched, needed_RN: (jnp.array(True), False))


def _normalizer(spec: Spec, hidden_RNW: jax.Array, head_VW: Matrix) -> jax.Array:
    return jax.nn.logsumexp(logits(spec, hidden_RNW, head_VW), -1)


_frozen_normalizer = jax.custom_jvp(_normalizer, nondiff_argnums=(0,))


@_frozen_normalizer.defjvp
def _normalizer_slope(spec: Spec, values: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    """The gradient is the head's mean row under the softmax. Taken now, it spares recomputing the logits."""
    scores = logits(spec, *values)
    top = scores.max(-1, keepdims=True)
    total = (weights := jnp.exp(scores - top)).sum(-1, keepdims=True)
    mean = layers.product("tv,vw->tw", weights.reshape(total.size, -1), values[1], spec.dtype)
    return (top + jnp.log(total))[..., 0], (mean.reshape(values[0].shape) / total * tangents[0]).sum(-1)


def score(model: Model, groups: Sequence[Sequence[packing.Example]], batching: Batching) -> list[np.ndarray]:
    """The log-probability of each target token of each example, in order through all groups."""
    mesh = model.spec.mesh
    results: list[np.ndarray] = []
    for start in range(0, len(groups), _PACKED_TOGETHER):
        given = groups[start : start + _PACKED_TOGETHER]
        merged = batching.merge(list(dict.fromkeys(map(tuple, given))), mesh)
        examples = [example for group in merged for example in group]
        found: dict[packing.Example, np.ndarray] = {}
        for packed in batching.pack(merged, mesh):
            values = hosts.fetch(log_probs(model, sharding.shard_batch(packed.rows, mesh)))
            preemption.check()
            found |= {examples[place.example]: values[place.row, place.entries] for place in packed.places}
        results += [found[example] for group in given for example in group]
    return results
