"""The data x fsdp x tensor mesh, and the one table that lays logical axes onto it."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, AxisType, Mesh, NamedSharding, PartitionSpec

from anon_jax.errors import require
from anon_jax.runtime import hosts

AXES = ("data", "fsdp", "tensor")
RULES = {
    "batch": ("data", "fsdp"),
    "width": ("fsdp",),
    "vocab": ("tensor",),
    "heads": ("tensor",),
    "mlp": ("tensor",),
}

# A logical name, and how many parts the axis may be cut into: 9 heads of 64 give ("heads", 9).
Axis = tuple[str, int] | None
AnyMesh = Mesh | AbstractMesh  # An abstract one has no devices, and serves for planning.


@dataclasses.dataclass(frozen=True)
class MeshShape:
    """Devices along each mesh axis. One axis may be -1: all the devices that are left."""

    data: int = -1  # Devices that split the batch. -1, on one axis, takes all that are left.
    fsdp: int = 1  # Devices that split the batch and the stored weights.
    tensor: int = 1  # Devices that split each layer's work.

    def __post_init__(self) -> None:
        sizes = dataclasses.astuple(self)
        valid = all(size > 0 or size == -1 for size in sizes) and sizes.count(-1) <= 1
        require(valid, "sizes must be positive, with at most one -1")

    def sizes(self, devices: int) -> tuple[int, ...]:
        sizes = dataclasses.astuple(self)
        rest = devices // math.prod(size for size in sizes if size > 0)
        shape = tuple(rest if size == -1 else size for size in sizes)
        require(
            math.prod(shape) == devices,
            f"a data x fsdp x tensor mesh of {sizes} does not fit {devices} device(s):"
            " the three must multiply to that number",
        )
        return shape

    def build(self, devices: Sequence[Any] | None = None) -> Mesh:
        devices = devices or jax.devices()
        return Mesh(self.grid(devices), AXES, (AxisType.Auto,) * 3)

    def grid(self, devices: Sequence[Any]) -> np.ndarray:
        """`jax.make_mesh` refuses GPUs on several nodes, and an axis that is only part of a TPU's ring."""
        shape = self.sizes(len(devices))
        if devices[0].platform == "tpu":
            return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
        return np.reshape(sorted(devices, key=lambda device: (device.process_index, device.id)), shape)

    def abstract(self, devices: int, kind: str = "cpu") -> AbstractMesh:
        device = jax.sharding.AbstractDevice(kind, num_cores=1, platform=platform(kind))
        return AbstractMesh(self.sizes(devices), AXES, (AxisType.Auto,) * 3, abstract_device=device)


def reshaped(mesh: AnyMesh, to: MeshShape) -> AnyMesh:
    """The same devices in the same order, so that one program can move arrays between the two meshes."""
    shape = to.sizes(mesh.size)
    if isinstance(mesh, AbstractMesh):
        return AbstractMesh(shape, AXES, mesh.axis_types, abstract_device=mesh.abstract_device)
    return Mesh(mesh.devices.reshape(shape), AXES, mesh.axis_types)


def device_kind(mesh: AnyMesh) -> str:
    device: Any = mesh.abstract_device if isinstance(mesh, AbstractMesh) else mesh.devices.flat[0]
    return device.device_kind


def platform(kind: str) -> str:
    return "cpu" if kind == "cpu" else "tpu" if kind.startswith("TPU") else "cuda"


def on_cpu(mesh: AnyMesh) -> bool:
    return device_kind(mesh) == "cpu"


def ways(mesh: AnyMesh, name: str) -> int:
    """How many shards a logical axis is cut into."""
    return math.prod(mesh.shape[axis] for axis in RULES[name])


def sharding(mesh: AnyMesh, *axes: Axis) -> NamedSharding:
    """An axis that does not divide over its devices is replicated."""
    spec = (RULES[axis[0]] if axis and axis[1] % ways(mesh, axis[0]) == 0 else None for axis in axes)
    return NamedSharding(mesh, PartitionSpec(*spec))


def weight_sharding(mesh: AnyMesh, shape: tuple[int, ...], axes: Sequence[Axis]) -> NamedSharding:
    """A matrix with no width that divides, such as an adapter's B, is cut over fsdp along another axis."""
    cuts = [[*RULES[axis[0]]] if axis and axis[1] % ways(mesh, axis[0]) == 0 else [] for axis in axes]
    if len(shape) > 1 and not any("fsdp" in cut for cut in cuts):
        for size, cut in sorted(zip(shape, cuts, strict=True), key=lambda pair: -pair[0]):
            if size % math.prod(mesh.shape[name] for name in (*cut, "fsdp")) == 0:
                cut.append("fsdp")
                break
    return NamedSharding(mesh, PartitionSpec(*(tuple(cut) or None for cut in cuts)))


def named(mesh: AnyMesh, shape: tuple[int, ...], *names: str | None) -> NamedSharding:
    return sharding(mesh, *((name, size) if name else None for name, size in zip(names, shape, strict=False)))


def constrain(x: jax.Array, mesh: AnyMesh, *names: str | None) -> jax.Array:
    return jax.lax.with_sharding_constraint(x, named(mesh, x.shape, *names))


def shard_batch(tree: Any, mesh: AnyMesh) -> Any:
    """Puts host arrays on the mesh, cut along their first axis."""
    return jax.tree.map(lambda x: hosts.put(x, named(mesh, x.shape, "batch")), tree)
