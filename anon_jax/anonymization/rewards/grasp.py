"""GRASP's reward: the model that training began with, frozen, attacks each rewrite and judges it.

    reward = w1 / (1 + the sum of the attack's certainties / 5) + w2 x the judge's score

configs/grasp.py gives the weights. `environment` adds the terms up, and holds the other guards.
"""

import dataclasses
from collections.abc import Sequence

from anon_jax.anonymization import judge
from anon_jax.anonymization.attackers.free_form import FreeFormAttacker, Question
from anon_jax.anonymization.methods.base import LATEST, ModelName
from anon_jax.anonymization.rewards.base import RewardContext
from anon_jax.anonymization.trajectories import concealment
from anon_jax.data.records import Record
from anon_jax.errors import require


@dataclasses.dataclass(frozen=True)
class Concealment:
    """An attack that cannot be read earns 0.

    A terse model's score is its chance of finding no clue, which also tells apart rewrites that all leak.
    """

    model: ModelName = LATEST  # It lists what it can infer, each with a certainty from 1 to 5.

    def __call__(
        self, records: Sequence[Record], rewrites: Sequence[str], context: RewardContext
    ) -> list[float]:
        style = context.models.template(self.model)
        attacker = FreeFormAttacker(context.model(self.model), style.reasoning, forced=False)
        questions = [Question(rewrite, context.attributes) for rewrite in rewrites]
        if style.terse:
            return attacker.chances_of_nothing(questions)
        return [0.0 if findings is None else concealment(findings) for findings in attacker.infer(questions)]


@dataclasses.dataclass(frozen=True)
class Judge:
    model: ModelName = LATEST  # It rates readability and meaning, and says whether anything is invented.
    # A rewrite that is rated lower, invents or cannot be rated is invalid. With a floor of 0, it earns 0.
    floor: float = 0.6

    def __post_init__(self) -> None:
        require(0 <= self.floor <= 1, "the judge's floor must be from 0 to 1")

    def __call__(
        self, records: Sequence[Record], rewrites: Sequence[str], context: RewardContext
    ) -> list[float | None]:
        pairs = [(record.text, rewrite) for record, rewrite in zip(records, rewrites, strict=True)]
        style = context.models.template(self.model)
        ratings = judge.rate(context.model(self.model), pairs, style.reasoning, style.terse)
        failed = None if self.floor else 0.0
        return [rating.score if rating and rating.clears(self.floor) else failed for rating in ratings]
