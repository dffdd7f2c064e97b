"""What a decoder remembers of each slot's sequence: keys and values, or a delta net's state.

Shapes: B slots, S tokens that a slot can hold, K key-value heads, D head size;
R packed rows of N nodes; J slots to fill.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from anon_jax.models import delta_net
from anon_jax.models.sharding import constrain, named
from anon_jax.models.spec import Spec


class KeyValues(NamedTuple):
    k: jax.Array  # [B, K, S, D]
    v: jax.Array


Entry = KeyValues | delta_net.State
Cache = list[Entry]  # One entry a layer.
# What a layer makes of new tokens: all its keys and values, or a trace that is not yet in its state.
Update = KeyValues | delta_net.Trace


def empty(spec: Spec, slots: int, capacity: int) -> Cache:
    zeros = jnp.zeros((slots, spec.arch.kv_heads, capacity, spec.arch.head_dim), spec.dtype)
    return [
        _pin(
            delta_net.empty(layer.delta, slots, spec.dtype) if layer.delta else KeyValues(zeros, zeros), spec
        )
        for layer in spec.arch.layers
    ]


def shapes(spec: Spec, slots: int, capacity: int) -> Cache:
    """Those of `empty`, with their shardings. Nothing is allocated."""
    return jax.tree.map(
        lambda x: x.update(sharding=named(spec.mesh, x.shape, *axes(x))),
        jax.eval_shape(lambda: empty(spec, slots, capacity)),
    )


def write(old: KeyValues, new: KeyValues, offset_B: jax.Array) -> KeyValues:
    put = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0)
    return jax.tree.map(lambda x, y: jax.vmap(jax.vmap(put, (0, 0, None)))(x, y, offset_B), old, new)


def accept(spec: Spec, entry: Entry, update: Update, count_B: jax.Array) -> Entry:
    """Keeps the first `count` new tokens of each slot. The next step overwrites the keys of the rest."""
    if isinstance(update, KeyValues):
        return _pin(update, spec)
    assert isinstance(entry, delta_net.State)
    return _pin(delta_net.advance(entry, update, count_B), spec)


def fill(
    spec: Spec,
    entry: Entry,
    packed: Update,
    slot_J: jax.Array,
    row_J: jax.Array,
    nodes_JS: jax.Array,
    count_J: jax.Array,
) -> Entry:
    """Starts slots from paths of `count` nodes through packed rows. A slot past the last is skipped."""
    new: Entry
    if isinstance(packed, KeyValues):
        new = jax.tree.map(lambda x_RKND: x_RKND[row_J[:, None], :, nodes_JS].swapaxes(1, 2), packed)
    else:
        blank = jax.tree.map(lambda x: jnp.zeros((len(slot_J), *x.shape[1:]), x.dtype), entry)
        new = delta_net.advance(blank, jax.tree.map(lambda x: x[row_J[:, None], nodes_JS], packed), count_J)
    return _pin(jax.tree.map(lambda old, x: old.at[slot_J].set(x, mode="drop"), entry, new), spec)


def resize(spec: Spec, capacity: int, entry: Entry, kept_B: jax.Array) -> Entry:
    """Keeps some slots, and gives each at least as much capacity as it had."""
    entry = jax.tree.map(lambda x: x[kept_B], entry)
    if isinstance(entry, KeyValues):
        entry = jax.tree.map(
            lambda x: jnp.pad(x, [(0, 0), (0, 0), (0, capacity - x.shape[2]), (0, 0)]), entry
        )
    return _pin(entry, spec)


def axes(x: jax.Array) -> tuple[str, ...]:
    return ("batch", "heads") if x.ndim == 4 else ("batch",)


def _pin(entry: Entry, spec: Spec) -> Entry:
    return jax.tree.map(lambda x: constrain(x, spec.mesh, *axes(x)), entry)
