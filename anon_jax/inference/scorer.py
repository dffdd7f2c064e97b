"""Log-probabilities of target tokens over packed rows. Scoring and every training objective use this."""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from anon_jax.data import packing
from anon_jax.errors import require
from anon_jax.models import layers, sharding
from anon_jax.models.decoder import Cache, Decoder
from anon_jax.models.model import Model

HEAD_CHUNK = 128  # Positions a row whose logits exist at one time.


@dataclasses.dataclass(frozen=True)
class Batching:
    """How much work a device takes at once. This sets memory and speed, and leaves results as they are."""

    row_length: int = 256  # Tokens in a packed row.
    rows: int = 1  # Packed rows a device. A larger batch accumulates over several microbatches.
    sequences: int = 32  # Sequences a device, when sampling.

    def __post_init__(self) -> None:
        require(min(dataclasses.astuple(self)) > 0, "row_length, rows and sequences must be positive")

    def pack(self, groups: Sequence[Sequence[packing.Example]], model: Model) -> list[packing.Packed]:
        return packing.pack(groups, self.row_length, self.rows * sharding.ways(model.spec.mesh, "batch"))


def run_rows(decoder: Decoder, rows: packing.Rows) -> tuple[jax.Array, Cache]:
    node = jnp.arange(rows.tokens.shape[1])
    is_ancestor = (node[None, :] <= node[:, None]) & (node[:, None] < rows.end[:, None, :])
    return decoder(rows.tokens, rows.positions, is_ancestor)


@jax.jit
def log_probs(model: Model, rows: packing.Rows, temperature: float = 1.0) -> jax.Array:
    """log softmax(logits / temperature) at each entry's token, [R, E]; 0 on padding."""
    decoder = model.decoder()
    hidden_RNW, _ = run_rows(decoder, rows)
    hidden_RNW = jnp.take_along_axis(hidden_RNW, jnp.maximum(rows.predictors, 0)[..., None], 1) / temperature
    normalizers = _log_normalizers(decoder, hidden_RNW, rows.predictors >= 0)
    hidden_REW = jnp.take_along_axis(hidden_RNW, rows.source[..., None], 1)
    logits = layers.product("rew,rew->re", hidden_REW, decoder.head_VW[rows.target], model.spec.dtype)
    return jnp.where(rows.mask, logits - jnp.take_along_axis(normalizers, rows.source, 1), 0.0)


def _log_normalizers(decoder: Decoder, hidden_RNW: jax.Array, needed_RN: jax.Array) -> jax.Array:
    """logsumexp over the vocabulary, a chunk at a time, skipping the chunks that hold no target."""
    rows, length = needed_RN.shape
    size = min(HEAD_CHUNK, length)

    def chunks(x: jax.Array) -> jax.Array:
        x = jnp.pad(x, [(0, 0), (0, -length % size)] + [(0, 0)] * (x.ndim - 2))
        return x.reshape(rows, -1, size, *x.shape[2:]).swapaxes(0, 1)

    @jax.checkpoint
    def normalize(chunk: tuple[jax.Array, jax.Array]) -> jax.Array:
        hidden, needed = chunk
        return jax.lax.cond(
            needed.any(),
            lambda: jax.nn.logsumexp(decoder.logits(hidden), -1),
            lambda: jnp.zeros(needed.shape),
        )

    result = jax.lax.map(normalize, (chunks(hidden_RNW), chunks(needed_RN)))
    return result.swapaxes(0, 1).reshape(rows, -1)


def score(model: Model, groups: Sequence[Sequence[packing.Example]], batching: Batching) -> list[np.ndarray]:
    """The log-probability of each target token of each example, in order through all groups."""
    results: dict[int, np.ndarray] = {}
    for packed in batching.pack(groups, model):
        values = np.asarray(log_probs(model, sharding.shard_batch(packed.rows, model.spec.mesh)))
        results |= {place.example: values[place.row, place.entries] for place in packed.places}
    return [results[index] for index in range(len(results))]
