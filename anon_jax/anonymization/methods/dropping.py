"""The control for questions with marked cues: delete each sentence that holds one."""

import dataclasses
from collections.abc import Sequence

from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import Trajectory
from anon_jax.data.records import Record, Round
from anon_jax.errors import require


@dataclasses.dataclass(frozen=True)
class DropCues:
    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        from anon_jax.datasets import reanon

        require(all("cues" in record.details for record in records), "drop_cues needs 'cues' in 'details'")
        return [Trajectory((Round(record.text), Round(reanon.without_cues(record)))) for record in records]
