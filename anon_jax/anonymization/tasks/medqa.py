"""MedQA: change a clinical question's writing style, and keep its answer."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

from anon_jax.anonymization.context import Registry
from anon_jax.anonymization.methods.base import ModelName
from anon_jax.anonymization.tasks import choices
from anon_jax.anonymization.tasks.base import Score, Shipped
from anon_jax.data.records import Record


@dataclasses.dataclass(frozen=True)
class MedQaTask(Shipped):
    data: str = "medqa"  # A data set or a file.
    encoder: str = "rrivera1849/LUAR-MUD"  # Its embeddings tell authors apart.
    judge: ModelName = ""  # It answers the question.
    scoring: bool = False  # The judge scores the options, which suits a small model.

    instruction: ClassVar[str] = (
        "Rewrite the clinical question in a very different style, with other words and another order. Keep"
        " every finding, value and unit. Do not answer it. Reply with the question alone."
    )
    needs: ClassVar[Mapping[str, type]] = {"choices": list, "gold": int}

    def privacy(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        cosines = models.encoder(self.encoder).similarity([record.text for record in records], rewrites)
        return [Score(1 - c, f"The style is {c:.0%} like the original's.") for c in cosines.tolist()]

    def utility(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        picks = choices.answers(models.model(self.judge), [*map(choices.of, records, rewrites)], self.scoring)
        right = [pick == record.details["gold"] for pick, record in zip(picks, records, strict=True)]
        return [
            Score(r, f"A reader of the rewrite picks {'the right' if r else 'a wrong'} option.")
            for r in right
        ]
