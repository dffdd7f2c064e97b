"""The data x fsdp x tensor mesh, and the one table that lays logical axes onto it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from anon_jax.errors import require

RULES = {
    "batch": ("data", "fsdp"),
    "width": ("fsdp",),
    "vocab": ("tensor",),
    "heads": ("tensor",),
    "mlp": ("tensor",),
}

# A logical name, and how many parts the axis may be cut into: 9 heads of 64 give ("heads", 9).
Axis = tuple[str, int] | None


@dataclasses.dataclass(frozen=True)
class MeshShape:
    """Devices along each mesh axis. One axis may be -1: all the devices that are left."""

    data: int = -1
    fsdp: int = 1
    tensor: int = 1

    def __post_init__(self) -> None:
        sizes = dataclasses.astuple(self)
        valid = all(size > 0 or size == -1 for size in sizes) and sizes.count(-1) <= 1
        require(valid, "sizes must be positive, with at most one -1")

    def build(self, devices: Sequence[Any] | None = None) -> Mesh:
        devices = devices or jax.devices()
        sizes = dataclasses.astuple(self)
        rest = len(devices) // math.prod(size for size in sizes if size > 0)
        shape = tuple(rest if size == -1 else size for size in sizes)
        require(
            math.prod(shape) == len(devices),
            f"a data x fsdp x tensor mesh of {sizes} does not fit {len(devices)} device(s)",
        )
        return jax.make_mesh(shape, ("data", "fsdp", "tensor"), (AxisType.Auto,) * 3, devices=devices)


def on_cpu(mesh: Mesh) -> bool:
    return mesh.devices.flat[0].platform == "cpu"


def ways(mesh: Mesh, name: str) -> int:
    """How many shards a logical axis is cut into."""
    return math.prod(mesh.shape[axis] for axis in RULES[name])


def sharding(mesh: Mesh, *axes: Axis) -> NamedSharding:
    """An axis that does not divide over its devices is replicated."""
    spec = (RULES[axis[0]] if axis and axis[1] % ways(mesh, axis[0]) == 0 else None for axis in axes)
    return NamedSharding(mesh, PartitionSpec(*spec))


def constrain(x: jax.Array, mesh: Mesh, *names: str | None) -> jax.Array:
    axes = ((name, size) if name else None for name, size in zip(names, x.shape, strict=False))
    return jax.lax.with_sharding_constraint(x, sharding(mesh, *axes))


def shard_batch(tree: Any, mesh: Mesh) -> Any:
    """Puts host arrays on the mesh, cut along their first axis."""
    return jax.tree.map(lambda x: jax.device_put(x, sharding(mesh, ("batch", len(x)))), tree)
