"""The terms that belong to no one paper. A new one is a frozen dataclass, and a line in `TERMS`."""

import dataclasses
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from anon_jax.anonymization import utility
from anon_jax.anonymization.attackers.likelihood import OptionAttacker, probes
from anon_jax.anonymization.methods.base import UNTRAINED, ModelName
from anon_jax.anonymization.rewards import agentstealth, grasp
from anon_jax.anonymization.rewards.base import RewardContext, Term
from anon_jax.anonymization.tasks import base as tasks
from anon_jax.data.records import Record
from anon_jax.errors import require, require_choice
from anon_jax.inference import text_encoder


@dataclasses.dataclass(frozen=True)
class Privacy:
    """1 - mean leakage. A text with nothing to hide scores 1, so only utility speaks."""

    model: ModelName = UNTRAINED  # It scores options. The default costs no second copy of the weights.
    options: int = 4  # The answers that it chooses between.

    needs_labels: ClassVar[bool] = True
    scorers: ClassVar[tuple[str, ...]] = ("model",)

    def __post_init__(self) -> None:
        require(self.options > 1, "options must be at least 2")

    def __call__(
        self, records: Sequence[Record], rewrites: Sequence[str], context: RewardContext
    ) -> list[float]:
        each = self.leakage(records, rewrites, context)
        return [1 - sum(leaks.values()) / max(1, len(leaks)) for leaks in each]

    def leakage(
        self, records: Sequence[Record], texts: Sequence[str], context: RewardContext
    ) -> list[dict[str, float]]:
        """For each attribute in a record's `leaks`: max(0, P(truth) - chance) / (1 - chance).

        It stops at chance, so that misleading the attacker earns no more than leaving it unsure.
        """
        asked = [probes(r, r.leaks, context.candidates, self.options, context.seed) for r in records]
        questions = [(text, probe) for text, found in zip(texts, asked, strict=True) for probe in found]
        beliefs = iter(OptionAttacker(context.model(self.model)).attack(questions))
        return [
            {p.attribute: max(0.0, next(beliefs)[0] - p.chance) / (1 - p.chance) for p in found}
            for found in asked
        ]


@dataclasses.dataclass(frozen=True)
class Utility:
    metrics: tuple[str, ...] = ("rouge1", "rougeL")  # Their mean is taken. There is also bleu.

    def __post_init__(self) -> None:
        require(self.metrics, "name at least one utility metric")
        for name in self.metrics:
            require_choice("utility metric", name, utility.METRICS)

    def __call__(
        self, records: Sequence[Record], rewrites: Sequence[str], context: RewardContext
    ) -> list[float]:
        return [self.score(record.text, rewrite) for record, rewrite in zip(records, rewrites, strict=True)]

    def score(self, original: str, rewrite: str) -> float:
        return float(np.mean([utility.METRICS[name](original, rewrite) for name in self.metrics]))


@dataclasses.dataclass(frozen=True)
class Similarity:
    encoder: str = text_encoder.DEFAULT  # The score is the cosine of its embeddings of the two texts.

    def __call__(
        self, records: Sequence[Record], rewrites: Sequence[str], context: RewardContext
    ) -> list[float]:
        return context.encoder(self.encoder).similarity([r.text for r in records], rewrites).tolist()


@dataclasses.dataclass(frozen=True)
class Fluency:
    model: ModelName = UNTRAINED  # The score is its perplexity of the original over the rewrite's, up to 1.

    scorers: ClassVar[tuple[str, ...]] = ("model",)

    def __call__(
        self, records: Sequence[Record], rewrites: Sequence[str], context: RewardContext
    ) -> list[float]:
        model, texts = context.model(self.model), sorted({*rewrites, *(record.text for record in records)})
        totals = model.score(["A comment:"] * len(texts), [[f" {text}"] for text in texts])
        mean = {t: total[0] / model.count_tokens(f" {t}") for t, total in zip(texts, totals, strict=True)}
        pairs = zip(records, rewrites, strict=True)
        return [float(np.exp(min(0.0, mean[rewrite] - mean[record.text]))) for record, rewrite in pairs]


@dataclasses.dataclass(frozen=True)
class TaskPrivacy:
    side: ClassVar[str] = "privacy"

    def __call__(
        self, records: Sequence[Record], rewrites: Sequence[str], context: RewardContext
    ) -> list[float]:
        assert context.task
        return [
            score.value for score in tasks.scores(context.task, self.side, records, rewrites, context.models)
        ]


class TaskUtility(TaskPrivacy):
    side = "utility"


TERMS: dict[str, type[Term]] = {
    "privacy": Privacy,
    "utility": Utility,
    "similarity": Similarity,
    "fluency": Fluency,
    "misses": agentstealth.Misses,
    "concealment": grasp.Concealment,
    "judge": grasp.Judge,
    "task_privacy": TaskPrivacy,
    "task_utility": TaskUtility,
}
