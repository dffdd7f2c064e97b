"""Anonymization as a task for RL: weighted reward terms, and guards that no score can outweigh."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from anon_jax.anonymization import checks, rewriter
from anon_jax.anonymization.rewards.base import RewardContext, Term
from anon_jax.anonymization.rewards.terms import Utility
from anon_jax.data.records import Record
from anon_jax.errors import require
from anon_jax.inference.language_model import Completion, LanguageModel
from anon_jax.tokens.chat import Prompt
from anon_jax.training.grpo import Rewards

# Every term of a rewrite that fails a guard. Terms run from 0 to 1, so it ranks below all valid ones.
INVALID = -0.1


@dataclasses.dataclass(frozen=True)
class Guards:
    length_band: tuple[float, ...] = (0.5, 2.0)  # A guard on the rewrite's words over the original's.
    utility_floor: float = 0.4  # A guard on the mean of `utility_metrics`.
    utility_metrics: tuple[str, ...] = Utility.metrics  # For that guard, and for the term `utility`.
    forbid_invention: bool = True  # A guard against names and numbers that the original lacks.

    def __post_init__(self) -> None:
        band = self.length_band
        require(len(band) == 2 and 0 <= band[0] <= band[1], "length_band must be two ratios, low then high")
        require(0 <= self.utility_floor <= 1, "utility_floor must be from 0 to 1")
        Utility(self.utility_metrics)

    def passes(self, original: str, reply: Completion) -> bool:
        text, (low, high) = reply.text.strip(), self.length_band
        return (
            checks.failure(original, reply) is None
            and low <= len(text.split()) / len(original.split()) <= high
            and Utility(self.utility_metrics).score(original, text) >= self.utility_floor
            and not (self.forbid_invention and checks.invents(original, text))
            and not checks.appeals(original, text)
        )


@dataclasses.dataclass(frozen=True)
class Anonymization:
    """A `grpo.Environment` over records. If a record's text has been attacked, its prompt says so."""

    template: rewriter.PromptTemplate
    policy: LanguageModel
    terms: Mapping[str, Term]  # By their names in the metrics.
    weights: Sequence[float]
    guards: Guards
    context: RewardContext

    def prompt(self, item: Record) -> Prompt:
        return self.template.prompt(
            item.text, self.template.notes(item.rounds[0].findings or ()) if item.rounds else ""
        )

    def token_limit(self, item: Record) -> int:
        return rewriter.token_limit(self.policy, item.text)

    def rewards(self, items: Sequence[Record], replies: Sequence[Completion], seed: int) -> Rewards:
        context = dataclasses.replace(self.context, seed=seed)
        valid = [i for i, reply in enumerate(replies) if self.guards.passes(items[i].text, reply)]
        records, texts = [items[i] for i in valid], [replies[i].text.strip() for i in valid]
        values, metrics, rejected = np.full((len(self.terms), len(items)), INVALID), {}, []
        for row, (name, term) in enumerate(self.terms.items() if valid else ()):
            given = np.array(term(records, texts, context), object)
            wrong = f"the reward term {name!r} must give each rewrite one score from 0 to 1"
            require(given.shape == (len(valid),), wrong)
            scores = np.array([0.0 if score is None else score for score in given], float)
            require(((scores >= 0) & (scores <= 1 + 1e-6)).all(), wrong)
            values[row, valid], metrics[name] = scores, float(scores.mean())
            rejected += [i for i, score in zip(valid, given, strict=True) if score is None]
        values[:, rejected] = INVALID
        return Rewards(values, np.array(self.weights), {"invalid": float((values[0] < 0).mean())} | metrics)
