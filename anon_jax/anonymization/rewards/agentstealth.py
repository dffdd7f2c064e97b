"""AgentStealth's privacy reward: each wrong guess before the truth earns its share."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from anon_jax.anonymization import trajectories
from anon_jax.anonymization.attackers.free_form import Findings, FreeFormAttacker, Question
from anon_jax.anonymization.attackers.likelihood import NO_TEXT
from anon_jax.anonymization.methods.base import LATEST, ModelName
from anon_jax.anonymization.rewards.base import RewardContext
from anon_jax.data.records import Record

_MISSED = (0.8, 0.15, 0.05)  # What a wrong first, second and third guess earn.


@dataclasses.dataclass(frozen=True)
class Misses:
    """An attack that cannot be read earns 0."""

    model: ModelName = LATEST  # It makes three guesses at each attribute that the text leaks.

    needs_labels: ClassVar[bool] = True

    def __call__(
        self, records: Sequence[Record], rewrites: Sequence[str], context: RewardContext
    ) -> list[float]:
        asked = [i for i, record in enumerate(records) if record.leaks]
        attacks = self._attack([Question(rewrites[i], records[i].leaks) for i in asked], context)
        scores = [1.0] * len(records)
        for i, found in zip(asked, attacks, strict=True):
            ranks = [trajectories.rank(records[i], found or (), name) for name in records[i].leaks]
            scores[i] = 0.0 if found is None else float(np.mean([sum(_MISSED[:rank]) for rank in ranks]))
        return scores

    def screen(self, records: Sequence[Record], context: RewardContext) -> list[Record]:
        """Keeps the leaks that the model ranks higher than with no text. On others, a copy would win."""
        found = self._attack([Question(record.text, record.leaks) for record in records], context)
        blind = self._attack([Question(NO_TEXT, record.leaks) for record in records], context)

        def place(record: Record, findings: Findings | None, name: str) -> float:
            rank = trajectories.rank(record, findings or (), name)
            return np.inf if rank is None else rank

        return [
            dataclasses.replace(record, leaks=leaks)
            for record, seen, unseen in zip(records, found, blind, strict=True)
            if (leaks := tuple(a for a in record.leaks if place(record, seen, a) < place(record, unseen, a)))
        ]

    def _attack(self, questions: Sequence[Question], context: RewardContext) -> list[Findings | None]:
        reasoning = context.models.template(self.model).reasoning
        return FreeFormAttacker(context.model(self.model), reasoning).infer(questions)
