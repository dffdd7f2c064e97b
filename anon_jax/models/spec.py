"""Everything about a model but its weights."""

import dataclasses

from anon_jax.models import layers
from anon_jax.models.architecture import NO_LORA, Architecture, Lora
from anon_jax.models.sharding import AnyMesh, Axis, sharding

Side = tuple[int, Axis]  # A matrix's length along one axis, and how that axis is sharded.


@dataclasses.dataclass(frozen=True)
class Spec:
    """Models with equal specs share compiled code."""

    arch: Architecture
    mesh: AnyMesh
    dtype: str = "float32"
    remat: bool = False
    lora: Lora = NO_LORA
    attention: str = "plain"  # A name in `attention.KERNELS`.
    int8: bool = False  # Whether the matrices are frozen in 8 bits.
    merged: tuple[Lora, ...] = ()  # Earlier adapters of an 8-bit model; see `Model.merged`.

    @property
    def width(self) -> Side:
        return self.arch.width, ("width", self.arch.width)

    def linear(self, name: str, out: Side, in_: Side, bias: bool = False) -> layers.Linear:
        lora = self.lora if name in self.lora.targets else NO_LORA
        int8 = self.int8 and name != "gate"  # A router is small, and rounding would change its choices.
        # The compiler would widen an 8-bit matrix before FSDP gathers it, and move twice the bytes.
        gathered = sharding(self.mesh, *(None if side == self.width else side[1] for side in (out, in_)))
        return layers.Linear(
            (out[0], in_[0]),
            (out[1], in_[1]),
            bias=bias,
            lora=lora,
            dtype=self.dtype,
            int8=int8,
            gathered=gathered if int8 and self.mesh.shape["fsdp"] > 1 else None,
            merged_rank=sum(earlier.rank for earlier in self.merged if name in earlier.targets),
        )

    def norm(self, width: int) -> layers.RMSNorm:
        return layers.RMSNorm(width, self.arch.norm_eps, self.arch.norm_offset)
