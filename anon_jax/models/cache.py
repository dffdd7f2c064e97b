"""What a decoder remembers of each slot's sequence: keys and values, or a delta net's state.

A replica, which is one shard of the batch, owns its slots, and nothing in them moves to another.

Shapes: B slots, S tokens that a slot can hold, K key-value heads, D head size;
R packed rows of N nodes; J slots to fill.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from anon_jax.models import delta_net
from anon_jax.models.sharding import RULES, named
from anon_jax.models.spec import Spec


class KeyValues(NamedTuple):
    k: jax.Array  # [B, K, S, D]
    v: jax.Array


class Paths(NamedTuple):
    """Where slots' prompts lie. Each replica has an equal part of J, and counts its own slots and rows."""

    slot: Any  # [J] one past the last is skipped
    row: Any  # [J]
    nodes: Any  # [J, S]
    length: Any  # [J]


Entry = KeyValues | delta_net.State
Cache = list[Entry]  # One entry a layer.
# What a layer makes of new tokens: all its keys and values, or a trace that is not yet in its state.
Update = KeyValues | delta_net.Trace
Arrays = TypeVar("Arrays", bound=Entry | Update)

_AXES: dict[type, Sequence[tuple[str | None, ...]]] = {
    KeyValues: [("batch", "heads")] * 2,
    delta_net.State: [("batch", "heads"), ("batch", None, "mlp")],
    delta_net.Trace: [("batch", None, "heads")] * 3 + [("batch", None, "mlp")],
}


def empty(spec: Spec, slots: int, capacity: int) -> Cache:
    zeros = jnp.zeros((slots, spec.arch.kv_heads, capacity, spec.arch.head_dim), spec.dtype)
    return [
        pin(spec, delta_net.empty(layer.delta, slots, spec.dtype) if layer.delta else KeyValues(zeros, zeros))
        for layer in spec.arch.layers
    ]


def shapes(spec: Spec, slots: int, capacity: int) -> Cache:
    """Those of `empty`, with their shardings. Nothing is allocated."""
    return [
        jax.tree.map(lambda x, placed: x.update(sharding=placed), entry, shardings(spec, entry))
        for entry in jax.eval_shape(lambda: empty(spec, slots, capacity))
    ]


def write(old: KeyValues, new: KeyValues, offset_B: jax.Array) -> KeyValues:
    return jax.tree.map(lambda x, y: overwrite(x, y, offset_B, axis=2), old, new)


def overwrite(old: jax.Array, new: jax.Array, offset_B: jax.Array, axis: int) -> jax.Array:
    """Puts each slot's few new tokens along `axis`, from the slot's own offset on."""

    def scattered(old: jax.Array, new: jax.Array, offset_B: jax.Array) -> jax.Array:
        put = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0)
        for _ in range(axis - 1):
            put = jax.vmap(put, (0, 0, None))
        return jax.vmap(put)(old, new, offset_B)

    def one_hot(old: jax.Array, new: jax.Array, offset_B: jax.Array) -> jax.Array:
        """A TPU runs that scatter as a serial loop over slots and heads. These selects fuse into one pass."""
        index = jax.lax.broadcasted_iota(offset_B.dtype, old.shape, axis)
        token = index - jnp.expand_dims(offset_B, range(1, old.ndim))
        for t in range(new.shape[axis]):
            old = jnp.where(token == t, jax.lax.index_in_dim(new, t, axis), old)
        return old

    # For a scatter, a CPU widens the whole of a bfloat16 array, and then narrows it again.
    on_cpu = one_hot if old.dtype == jnp.bfloat16 and len(old) > 1 else scattered
    return jax.lax.platform_dependent(old, new, offset_B, cpu=on_cpu, tpu=one_hot, default=scattered)


def accept(spec: Spec, entry: Entry, update: Update, count_B: jax.Array) -> Entry:
    """Keeps the first `count` new tokens of each slot. The next step overwrites the keys of the rest."""
    if isinstance(update, KeyValues):
        return pin(spec, update)
    assert isinstance(entry, delta_net.State)
    return pin(spec, delta_net.advance(entry, update, count_B))


@functools.partial(jax.jit, static_argnames="spec", donate_argnames="entry")
def fill(spec: Spec, entry: Entry, packed: Update, paths: Paths) -> Entry:
    """Starts slots from paths through packed rows."""

    def on_a_device(entry: Entry, packed: Update, paths: Paths) -> Entry:
        row = paths.row[:, None]
        new: Entry
        if isinstance(packed, KeyValues):
            new = jax.tree.map(lambda x_RKND: x_RKND[row, :, paths.nodes].swapaxes(1, 2), packed)
        else:
            blank = jax.tree.map(lambda x: jnp.zeros((len(row), *x.shape[1:]), x.dtype), entry)
            new = delta_net.advance(blank, jax.tree.map(lambda x: x[row, paths.nodes], packed), paths.length)
        return jax.tree.map(lambda old, x: old.at[paths.slot].set(x, mode="drop"), entry, new)

    return _locally(spec, on_a_device, entry, packed, indices=paths)


@functools.partial(jax.jit, static_argnames=("spec", "capacity"))
def resize(spec: Spec, capacity: int, entry: Entry, kept_B: jax.Array) -> Entry:
    """Each replica keeps some of its own slots, and gives them at least as much capacity as they had."""

    def on_a_device(entry: Entry, kept_B: jax.Array) -> Entry:
        entry = jax.tree.map(lambda x: x[kept_B], entry)
        if not isinstance(entry, KeyValues):
            return entry
        padding = [(0, 0), (0, 0), (0, capacity - entry.k.shape[2]), (0, 0)]
        return jax.tree.map(lambda x: jnp.pad(x, padding), entry)

    return _locally(spec, on_a_device, entry, indices=kept_B)


def shardings(spec: Spec, arrays: Entry | Update) -> Any:
    kind: type = type(arrays)
    return kind(*(named(spec.mesh, x.shape, *axes) for x, axes in zip(arrays, _AXES[kind], strict=True)))


def pin(spec: Spec, arrays: Arrays) -> Arrays:
    return jax.lax.with_sharding_constraint(arrays, shardings(spec, arrays))


def _locally(spec: Spec, function: Callable[..., Entry], *arrays: Entry | Update, indices: Any) -> Entry:
    """Each device works on its own shard. Given global indices, the compiler would gather the whole cache."""
    specs = [jax.tree.map(lambda placed: placed.spec, shardings(spec, x)) for x in arrays]
    in_specs = (*specs, PartitionSpec(RULES["batch"]))
    run = jax.shard_map(function, mesh=spec.mesh, in_specs=in_specs, out_specs=specs[0], check_vma=False)
    return run(*arrays, indices)
