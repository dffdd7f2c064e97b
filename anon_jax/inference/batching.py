"""How much work a device takes at once. This sets memory and speed, and changes results only by rounding."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

from anon_jax.errors import require
from anon_jax.models import sharding
from anon_jax.models.sharding import AnyMesh
from anon_jax.tokens import packing
from anon_jax.tokens.chat import Tokens

Groups = Sequence[Sequence[packing.Example]]


class _Platform(NamedTuple):
    row_length: int
    sequences: int
    cached_tokens: int  # Long sequences get fewer slots, so that a replica's cache holds no more.
    cheap_tokens: int  # About how many tokens take twice as long to compute as the weights take to read.


_CPU = _Platform(row_length=256, sequences=16, cached_tokens=2**14, cheap_tokens=64)
_ACCELERATOR = _Platform(row_length=2048, sequences=64, cached_tokens=2**16, cheap_tokens=256)
# Here every token of a step also crosses the links, twice a layer.
_TENSOR_PARALLEL = _ACCELERATOR._replace(sequences=32, cheap_tokens=64)

_SHORT_ROW, _LONG_ROW = 64, 1024  # Tokens, for prompts.

IN_PLACE = -1  # As `sampling_tensor`.


@dataclasses.dataclass(frozen=True)
class Batching:
    """A 0 takes the value that suits the platform."""

    row_length: int = 0  # Tokens in a packed row. 0 is 256 on CPU, else 2048.
    rows: int = 1  # Packed rows a device. A larger batch accumulates over several microbatches.
    sequences: int = 0  # A replica's, when sampling. 0 is 16 on CPU, else 32 or 64, and fewer if long.
    draft: int = 7  # The longest draft of speculative decoding. Here 0 turns drafting off.
    sampling_tensor: int = 0  # Devices a replica, when sampling. 0 is the fewest that fit; -1 makes no copy.

    def __post_init__(self) -> None:
        require(self.rows > 0, "rows must be positive")
        least = min(self.row_length, self.sequences, self.draft)
        require(least >= 0, "row_length, sequences and draft must be 0 or more")
        require(self.sampling_tensor >= IN_PLACE, "sampling_tensor must be -1 or more")

    def check(self, mesh: AnyMesh) -> None:
        require(
            self.sampling_tensor <= 0 or mesh.size % self.sampling_tensor == 0,
            f"batching.sampling_tensor={self.sampling_tensor} does not divide {mesh.size} device(s)",
        )

    def length(self, mesh: AnyMesh) -> int:
        return self.row_length or _platform(mesh).row_length

    def prompt_length(self, prompts: Sequence[Tokens], mesh: AnyMesh) -> int:
        """Of the rows that the sampler packs these prompts into."""
        length = self.length(mesh)
        if self.row_length:
            return length
        if len(prompts) == 1 and len(prompts[0]) <= _SHORT_ROW:  # It would wait mostly for padding.
            return _SHORT_ROW * 2  # Half a row is the shortest.
        # Every row repeats the shared instruction, so a long one gets longer rows, if the prompts fill them.
        shared = packing.common_length(min(prompts), max(prompts))
        own = sum(len(prompt) - shared for prompt in prompts)
        while length < min(4 * shared, own // 2, _LONG_ROW):
            length *= 2
        return length

    def merge(self, groups: Groups, mesh: AnyMesh) -> Groups:
        """Fuller rows for `pack`, in another order."""
        return packing.by_prefix(groups, self.length(mesh))

    def pack(self, groups: Groups, mesh: AnyMesh) -> list[packing.Packed]:
        return packing.pack(groups, self.length(mesh), self.rows * sharding.ways(mesh, "batch"))

    def slots(self, sequences: int, capacity: int, mesh: AnyMesh) -> tuple[int, int]:
        """How many sequences to decode at once, and how many tokens each is fed in a step.

        A step costs a fixed time plus a time for each token, and each drafted token is less likely to be kept
        than the one before. So the best draft shortens with the square root of the slots.
        """
        platform, replicas = _platform(mesh), sharding.ways(mesh, "batch")
        most = self.sequences or min(platform.sequences, max(1, platform.cached_tokens // capacity))
        each = min(most, packing.bucket(sequences, replicas) // replicas)
        return each * replicas, 1 + min(self.draft, round((platform.cheap_tokens / each) ** 0.5))

    def drafts_pay(self, gain: float, slots: int, width: int, mesh: AnyMesh) -> bool:
        """Whether steps of `width` tokens, of which `gain` are kept, are faster than steps of one."""
        fixed, each = _platform(mesh).cheap_tokens, slots // sharding.ways(mesh, "batch")
        return gain >= (fixed + each * width) / (fixed + each)


class Apart(Batching):
    """For private text: no two groups share a row."""

    def merge(self, groups: Groups, mesh: AnyMesh) -> Groups:
        return groups

    def pack(self, groups: Groups, mesh: AnyMesh) -> list[packing.Packed]:
        return packing.pack_apart(groups, self.rows * self.length(mesh), sharding.ways(mesh, "batch"))


def _platform(mesh: AnyMesh) -> _Platform:
    if sharding.on_cpu(mesh):
        return _CPU
    return _TENSOR_PARALLEL if mesh.shape["tensor"] > 1 else _ACCELERATOR
