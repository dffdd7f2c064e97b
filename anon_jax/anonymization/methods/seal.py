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
from anon_jax.errors import require
from anon_jax.inference.language_model import among

_RETRY_TEMPERATURE = 0.8


@dataclasses.dataclass(frozen=True)
class Refine(Feedback):
    floor: float = 0.6  # A round that the judge rates lower in any respect, or cannot rate, is dropped.
    retries: int = 2  # Samples in place of a first round that fails, before the text is withheld.

    forced: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.retries >= 0, "retries must be 0 or more")

    def rewrite(
        self, paths: Sequence[Path], notes: list[str], context: Context, step: int
    ) -> list[Round | str]:
        versions = super().rewrite(paths, notes, context, step)
        sampler = dataclasses.replace(self, temperature=self.temperature or _RETRY_TEMPERATURE)
        for retry in range(self.retries if step == 0 else 0):
            failed = [i for i, version in enumerate(versions) if isinstance(version, str)]
            if not failed:
                break
            with among(failed):  # A step that no round has gives a fresh seed.
                again = sampler.rewrite(
                    [paths[i] for i in failed], [notes[i] for i in failed], context, self.rounds + retry
                )
            for i, version in zip(failed, again, strict=True):
                versions[i] = version
        return versions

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
