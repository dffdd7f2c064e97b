"""Self-refinement, as in SEAL and GRASP: one model attacks, rewrites and judges, until it finds nothing."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

from anon_jax.anonymization.methods.base import Kit
from anon_jax.anonymization.methods.feedback import Feedback, Path
from anon_jax.data.records import Record, Round


@dataclasses.dataclass(frozen=True)
class Refine(Feedback):
    floor: float = 0.6  # A round that the judge rates lower in any respect, or cannot rate, is dropped.

    forced: ClassVar[bool] = False

    def advise(self, records: Sequence[Record], paths: Sequence[Path], kit: Kit) -> list[str | None]:
        """The first round is always made: a small model's attack misses much."""
        notes = zip(paths, super().advise(records, paths, kit), strict=True)
        return [None if path[-1].findings == () and len(path) > 1 else note for path, note in notes]

    def judged_by(self) -> str | None:
        return self.judge or self.model

    def fault(self, original: str, version: Round) -> str | None:
        passes = not self.floor or (version.judgement and version.judgement.clears(self.floor))
        return super().fault(original, version) or (None if passes else "unfaithful")
