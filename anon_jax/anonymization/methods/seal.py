"""SEAL: one model attacks, rewrites and judges until it finds nothing, and DPO learns from those rounds.

GRASP refines in the same way.
"""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import ClassVar

from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.feedback import Feedback, Path
from anon_jax.data.records import Record, Round


@dataclasses.dataclass(frozen=True)
class Refine(Feedback):
    floor: float = 0.6  # A round that the judge rates lower in any respect, or cannot rate, is dropped.

    forced: ClassVar[bool] = False

    def advise(self, records: Sequence[Record], paths: Sequence[Path], context: Context) -> list[str | None]:
        """The first round is always made: a small model's attack misses much."""
        notes = zip(paths, super().advise(records, paths, context), strict=True)
        return [None if path[-1].findings == () and len(path) > 1 else note for path, note in notes]

    def judged_by(self) -> str | None:
        return self.judge or self.model

    def fault(self, original: str, version: Round) -> str | None:
        passes = not self.floor or (version.judgement and version.judgement.clears(self.floor))
        return super().fault(original, version) or (None if passes else "unfaithful")


def preferences(record: Record) -> list[tuple[Round, Round]]:
    """DPO's (chosen, rejected): strictly more private, and no less useful.

    More private is fewer inferred attributes, and then a lower mean certainty.
    """
    scored = {
        r.text: (r, (len(r.findings), sum(f.certainty for f in r.findings)), r.judgement.score)
        for r in record.rounds[1:]
        if r.findings is not None and r.judgement
    }
    return [
        (chosen, rejected)
        for (chosen, exposure, useful), (rejected, other_exposure, other_useful) in itertools.permutations(
            scored.values(), 2
        )
        if exposure < other_exposure and useful >= other_useful
    ]
