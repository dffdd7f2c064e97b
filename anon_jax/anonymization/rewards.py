"""Anonymization as a GRPO task: weighted reward terms, and guards that no score can outweigh."""

import dataclasses
import pkgutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from anon_jax.anonymization import checks, rewriter, utility
from anon_jax.anonymization.attacker import OptionAttacker, probes
from anon_jax.anonymization.attributes import Candidates
from anon_jax.data.chat import Prompt
from anon_jax.data.records import Record
from anon_jax.errors import UserError, require, require_choice
from anon_jax.inference import text_encoder
from anon_jax.inference.language_model import Completion, LanguageModel
from anon_jax.training.grpo import Rewards

# Every term of a rewrite that fails a guard. Terms run from 0 to 1, so it ranks below all valid ones.
INVALID = -0.1


@dataclasses.dataclass(frozen=True)
class RewardSettings:
    terms: tuple[str, ...] = ("privacy", "utility")  # Names in `TERMS`, or "module:function".
    weights: tuple[float, ...] = (0.5, 0.5)
    attacker: str = ""  # Empty is the recipe's starting model, which costs no second copy of the weights.
    options: int = 4
    encoder: str = text_encoder.DEFAULT  # For the term `similarity`.
    utility_metrics: tuple[str, ...] = ("rouge1", "rougeL", "bleu")  # Utility is their mean.
    length_band: tuple[float, ...] = (0.5, 2.0)  # The rewrite's words over the original's.
    utility_floor: float = 0.3
    forbid_invention: bool = True

    def __post_init__(self) -> None:
        require(self.terms and len(self.terms) == len(self.weights), "give one weight for each of the terms")
        require(min(self.weights) >= 0 and max(self.weights) > 0, "weights must be 0 or more, and not all 0")
        band = self.length_band
        require(len(band) == 2 and 0 <= band[0] <= band[1], "length_band must be two ratios, low then high")
        require(0 <= self.utility_floor <= 1, "utility_floor must be from 0 to 1")
        require(self.options > 1, "options must be at least 2")
        require(self.utility_metrics, "utility_metrics must name at least one metric")
        for name in self.utility_metrics:
            require_choice("utility metric", name, utility.METRICS)
        for name in self.terms:
            _term(name)


class Context(NamedTuple):
    settings: RewardSettings
    attacker: OptionAttacker
    candidates: Candidates
    seed: int
    similarity: utility.Similarity


# Scores `rewrites[i]` of `records[i]`, from 0 to 1.
RewardTerm = Callable[[Sequence[Record], Sequence[str], Context], Sequence[float]]


def leakage(records: Sequence[Record], texts: Sequence[str], context: Context) -> list[dict[str, float]]:
    """For each attribute in a record's `leaks`: max(0, P(truth) - chance) / (1 - chance).

    It stops at chance, so that misleading the attacker earns no more than leaving it unsure.
    """
    asked = [probes(r, r.leaks, context.candidates, context.settings.options, context.seed) for r in records]
    questions = [(text, probe) for text, found in zip(texts, asked, strict=True) for probe in found]
    beliefs = iter(context.attacker.attack(questions))
    return [
        {probe.attribute: max(0.0, next(beliefs)[0] - probe.chance) / (1 - probe.chance) for probe in found}
        for found in asked
    ]


def privacy(records: Sequence[Record], rewrites: Sequence[str], context: Context) -> list[float]:
    """1 - mean leakage. A text with nothing to hide scores 1, so only utility speaks."""
    return [1 - sum(leaks.values()) / max(1, len(leaks)) for leaks in leakage(records, rewrites, context)]


def mean_utility(records: Sequence[Record], rewrites: Sequence[str], context: Context) -> list[float]:
    metrics = [utility.METRICS[name] for name in context.settings.utility_metrics]
    return [
        float(np.mean([metric(record.text, rewrite) for metric in metrics]))
        for record, rewrite in zip(records, rewrites, strict=True)
    ]


def similarity(records: Sequence[Record], rewrites: Sequence[str], context: Context) -> list[float]:
    return context.similarity([record.text for record in records], rewrites).tolist()


TERMS: dict[str, RewardTerm] = {"privacy": privacy, "utility": mean_utility, "similarity": similarity}


def _term(name: str) -> RewardTerm:
    if ":" not in name:
        require_choice("reward term", name, TERMS)
        return TERMS[name]
    try:
        term = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import the reward term {name!r}: {error}") from error
    require(callable(term), f"the reward term {name!r} is not a function")
    return term


@dataclasses.dataclass(frozen=True)
class Anonymization:
    """A `grpo.Environment` over records."""

    style: rewriter.Style
    policy: LanguageModel
    attacker: OptionAttacker
    candidates: Candidates
    settings: RewardSettings
    similarity: utility.Similarity

    def context(self, seed: int) -> Context:
        return Context(self.settings, self.attacker, self.candidates, seed, self.similarity)

    def prompt(self, item: Record) -> Prompt:
        return self.style.prompt(item.text)

    def token_limit(self, item: Record) -> int:
        return rewriter.token_limit(self.policy, item.text)

    def rewards(self, items: Sequence[Record], replies: Sequence[Completion], seed: int) -> Rewards:
        context, names = self.context(seed), self.settings.terms
        valid = [i for i, pair in enumerate(zip(items, replies, strict=True)) if self._passes(*pair, context)]
        values = np.full((len(names), len(items)), INVALID)
        metrics = {"invalid": 1 - len(valid) / len(items)}
        for row, name in enumerate(names if valid else ()):
            scores = np.array(
                _term(name)([items[i] for i in valid], [replies[i].text.strip() for i in valid], context)
            )
            in_range = scores.shape == (len(valid),) and ((scores >= 0) & (scores <= 1 + 1e-6)).all()
            require(in_range, f"the reward term {name!r} must give each rewrite one score from 0 to 1")
            values[row, valid], metrics[name] = scores, float(scores.mean())
        return Rewards(values, np.array(self.settings.weights), metrics)

    def _passes(self, record: Record, reply: Completion, context: Context) -> bool:
        settings, text = self.settings, reply.text.strip()
        low, high = settings.length_band
        return (
            checks.failure(record.text, reply) is None
            and low <= len(text.split()) / len(record.text.split()) <= high
            and mean_utility([record], [text], context)[0] >= settings.utility_floor
            and not (settings.forbid_invention and checks.invents(record.text, text))
        )
