"""Accelerators, as their makers describe them. The figures are for one JAX device."""

import os
import re
from typing import NamedTuple

from anon_jax.errors import UserError, require_choice
from anon_jax.models import sharding

USABLE = 0.92  # The share of a device's memory that is left for arrays.


def claim_memory() -> None:
    """JAX takes 75% of a GPU unless it is told otherwise, before it first uses one."""
    if "XLA_PYTHON_CLIENT_MEM_FRACTION" not in os.environ:  # JAX refuses both spellings at once.
        os.environ.setdefault("XLA_CLIENT_MEM_FRACTION", str(USABLE))


class Device(NamedTuple):
    kind: str  # How JAX's `device_kind` begins.
    flops: float  # Dense bfloat16, a second.
    bandwidth: float  # Bytes a second from its memory.
    memory: float  # Bytes.
    link: float  # Bytes a second that it can receive from its neighbours.
    counted_as: int = 1  # These TPUs' slices are named by their cores, two to a device.


_GIB = 2**30
_BY_MEMORY = "NVIDIA GPU of {} GB"  # The kind of a device that is given by its memory alone.
DEVICES = {
    "h100-pcie": Device("NVIDIA H100 PCIe", 756e12, 2.0e12, 80 * _GIB, 64e9),
    "h100-nvl": Device("NVIDIA H100 NVL", 835e12, 3.9e12, 94 * _GIB, 64e9),
    "h100": Device("NVIDIA H100", 989e12, 3.35e12, 80 * _GIB, 450e9),
    "h200": Device("NVIDIA H200", 989e12, 4.8e12, 140 * _GIB, 450e9),
    "a100-80gb": Device("NVIDIA A100-SXM4-80GB", 312e12, 2.04e12, 80 * _GIB, 300e9),
    "a100-80gb-pcie": Device("NVIDIA A100 80GB", 312e12, 1.94e12, 80 * _GIB, 32e9),
    "a100": Device("NVIDIA A100", 312e12, 1.56e12, 40 * _GIB, 300e9),
    "l40s": Device("NVIDIA L40S", 362e12, 0.86e12, 45 * _GIB, 32e9),  # Error correction takes 3 of its 48.
    "rtx3090": Device("NVIDIA GeForce RTX 3090", 71e12, 0.94e12, 24 * _GIB, 32e9),
    "rtx4090": Device("NVIDIA GeForce RTX 4090", 165e12, 1.01e12, 24 * _GIB, 32e9),
    "rtx5090": Device("NVIDIA GeForce RTX 5090", 209e12, 1.79e12, 32 * _GIB, 64e9),
    "rtx-a6000": Device("NVIDIA RTX A6000", 155e12, 0.77e12, 48 * _GIB, 32e9),
    "rtx6000-ada": Device("NVIDIA RTX 6000 Ada", 364e12, 0.96e12, 48 * _GIB, 32e9),
    "rtx-pro6000": Device("NVIDIA RTX PRO 6000", 500e12, 1.6e12, 96 * _GIB, 64e9),
    "v4": Device("TPU v4", 275e12, 1.2e12, 32 * _GIB, 270e9, counted_as=2),
    "v5e": Device("TPU v5 lite", 197e12, 0.82e12, 16 * _GIB, 180e9),
    "v5p": Device("TPU v5", 459e12, 2.77e12, 95 * _GIB, 540e9, counted_as=2),
    "v6e": Device("TPU v6 lite", 918e12, 1.64e12, 32 * _GIB, 360e9),
}


def of(mesh: sharding.AnyMesh) -> Device | None:
    kind = sharding.device_kind(mesh)
    return next((device for device in DEVICES.values() if kind.startswith(device.kind)), None)


def peaks(mesh: sharding.AnyMesh) -> tuple[float, float] | None:
    """FLOP/s and bytes/s of all the devices together, if their kind is known."""
    device = of(mesh)
    return (device.flops * mesh.size, device.bandwidth * mesh.size) if device else None


def memory(mesh: sharding.AnyMesh) -> float | None:
    """Bytes on each accelerator, if its kind tells. Cards are sold by binary gigabytes."""
    if given := re.fullmatch(_BY_MEMORY.format(r"(\d+)"), sharding.device_kind(mesh)):
        return int(given[1]) * _GIB
    device = of(mesh)
    return device.memory if device else None


def slice_named(name: str) -> tuple[int, str]:
    """The number and the kind of devices in a slice such as v6e-16, h100-8, 24gb-2 or cpu-1."""
    match = re.fullmatch(r"(.+)-([1-9]\d{0,4})", name.lower().replace("v5litepod", "v5e"))
    if not match:
        raise UserError(
            f"name a slice by its kind or memory and its size, such as v6e-16, h100-8 or 24gb-1, not {name!r}"
        )
    if given := re.fullmatch(r"([1-9]\d{0,3})gb", match[1]):
        return int(match[2]), _BY_MEMORY.format(given[1])
    require_choice("kind of device", match[1], [*DEVICES, "cpu"])
    if match[1] == "cpu":
        return int(match[2]), "cpu"
    device = DEVICES[match[1]]
    return max(1, int(match[2]) // device.counted_as), device.kind
