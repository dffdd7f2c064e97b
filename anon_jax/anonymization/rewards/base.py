"""What a reward term is given, and what it gives back."""

import dataclasses
from collections.abc import Sequence
from typing import Protocol

from anon_jax.anonymization.attributes import Candidates
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.tasks.base import Task
from anon_jax.data.records import Record


@dataclasses.dataclass(frozen=True)
class RewardContext(Context):
    """Adds what the stage knows of its data."""

    candidates: Candidates = dataclasses.field(default_factory=Candidates)  # For a probe's wrong options.
    task: Task | None = None


class Term(Protocol):
    """A function, or a frozen dataclass of settings.

    It may define `screen(records, context)`, to choose the texts that are trained on, and `needs_labels`.
    """

    def __call__(
        self, records: Sequence[Record], rewrites: Sequence[str], context: RewardContext
    ) -> Sequence[float | None]:
        """Scores `rewrites[i]` of `records[i]` from 0 to 1. None makes it invalid, whatever else it earns."""
