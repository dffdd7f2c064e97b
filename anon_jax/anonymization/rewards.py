"""The terms of an anonymizer's reward. Each scores a rewrite from 0 to 1."""

import dataclasses
import functools
import pkgutil
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from anon_jax.anonymization import judge, rewriter, trajectories, utility
from anon_jax.anonymization.attackers.free_form import Findings, FreeFormAttacker, Question
from anon_jax.anonymization.attackers.likelihood import NO_TEXT, OptionAttacker, probes
from anon_jax.anonymization.attributes import Candidates
from anon_jax.anonymization.methods.base import Kit
from anon_jax.anonymization.tasks import base as tasks
from anon_jax.data.records import Record
from anon_jax.errors import UserError, require, require_choice
from anon_jax.inference import text_encoder
from anon_jax.inference.language_model import LanguageModel

_MISSED = (0.8, 0.15, 0.05)  # What a wrong first, second and third guess earn.


@dataclasses.dataclass(frozen=True)
class RewardSettings:
    terms: tuple[str, ...] = ("privacy", "utility")  # Names in `TERMS`, or "module:function".
    weights: tuple[float, ...] = (0.5, 0.5)
    task: str = ""  # For the terms `task_privacy` and `task_utility`. See `specs`.
    attacker: str = ""  # Empty is the recipe's starting model, which costs no second copy of the weights.
    options: int = 4
    critic: str = ""  # The free-form attacker and the judge. Empty is the model that the stage begins with.
    encoder: str = text_encoder.DEFAULT  # For the term `similarity`.
    utility_metrics: tuple[str, ...] = ("rouge1", "rougeL", "bleu")  # Utility is their mean.
    length_band: tuple[float, ...] = (0.5, 2.0)  # The rewrite's words over the original's.
    utility_floor: float = 0.3
    judge_floor: float = 0.6  # With the term `judge`, a guard on each of its ratings.
    forbid_invention: bool = True

    def __post_init__(self) -> None:
        require(self.terms and len(self.terms) == len(self.weights), "give one weight for each of the terms")
        require(min(self.weights) >= 0 and max(self.weights) > 0, "weights must be 0 or more, and not all 0")
        band = self.length_band
        require(len(band) == 2 and 0 <= band[0] <= band[1], "length_band must be two ratios, low then high")
        for name in ("utility_floor", "judge_floor"):
            require(0 <= getattr(self, name) <= 1, f"{name} must be from 0 to 1")
        require(self.options > 1, "options must be at least 2")
        require(self.utility_metrics, "utility_metrics must name at least one metric")
        for name in self.utility_metrics:
            require_choice("utility metric", name, utility.METRICS)
        for name in self.terms:
            term(name)
        is_asked = any(f"task_{side}" in self.terms for side in tasks.SIDES)
        require(is_asked == bool(self.task), "set task together with the term task_privacy or task_utility")


class Context(NamedTuple):
    settings: RewardSettings
    attacker: OptionAttacker
    candidates: Candidates
    seed: int
    similarity: utility.Similarity
    base: LanguageModel  # The option-scoring attacker's model.
    critic: LanguageModel
    template: rewriter.PromptTemplate  # The critic's.
    task: tuple[tasks.Task, Kit] | None = None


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


def fluency(records: Sequence[Record], rewrites: Sequence[str], context: Context) -> list[float]:
    """The original's perplexity over the rewrite's, up to 1."""
    texts = sorted({*rewrites, *(record.text for record in records)})
    totals = context.base.score(["A comment:"] * len(texts), [[f" {text}"] for text in texts])
    mean = {t: total[0] / context.base.count_tokens(f" {t}") for t, total in zip(texts, totals, strict=True)}
    return [float(np.exp(min(0.0, mean[b] - mean[a.text]))) for a, b in zip(records, rewrites, strict=True)]


def misses(records: Sequence[Record], rewrites: Sequence[str], context: Context) -> list[float]:
    """AgentStealth's privacy: each guess before the truth earns its share. An unreadable attack earns 0."""
    asked = [i for i, record in enumerate(records) if record.leaks]
    attacker = FreeFormAttacker(context.critic, context.template.reasoning)
    scores = [1.0] * len(records)
    for i, found in zip(
        asked, attacker.infer([Question(rewrites[i], records[i].leaks) for i in asked]), strict=True
    ):
        ranks = [trajectories.rank(records[i], found or (), name) for name in records[i].leaks]
        scores[i] = 0.0 if found is None else float(np.mean([sum(_MISSED[:rank]) for rank in ranks]))
    return scores


def guessed(records: Sequence[Record], context: Context) -> list[Record]:
    """Keeps the leaks that the critic ranks higher than with no text. On others, `misses` favours a copy."""
    attacker = FreeFormAttacker(context.critic, context.template.reasoning)
    found = attacker.infer([Question(record.text, record.leaks) for record in records])
    blind = attacker.infer([Question(NO_TEXT, record.leaks) for record in records])

    def place(record: Record, findings: Findings | None, name: str) -> float:
        rank = trajectories.rank(record, findings or (), name)
        return np.inf if rank is None else rank

    return [
        dataclasses.replace(record, leaks=leaks)
        for record, seen, unseen in zip(records, found, blind, strict=True)
        if (leaks := tuple(a for a in record.leaks if place(record, seen, a) < place(record, unseen, a)))
    ]


def concealment(records: Sequence[Record], rewrites: Sequence[str], context: Context) -> list[float]:
    """GRASP's privacy, which falls with every inference, right or wrong. An unreadable attack earns 0."""
    attacker = FreeFormAttacker(context.critic, context.template.reasoning, forced=False)
    found = attacker.infer([Question(rewrite, context.template.attributes) for rewrite in rewrites])
    return [0.0 if findings is None else trajectories.concealment(findings) for findings in found]


def judged(records: Sequence[Record], rewrites: Sequence[str], context: Context) -> list[float]:
    """0 for a rewrite under the floor."""
    pairs = [(record.text, rewrite) for record, rewrite in zip(records, rewrites, strict=True)]
    ratings = judge.rate(context.critic, pairs, context.template.reasoning)
    return [r.score if r and r.clears(context.settings.judge_floor) else 0.0 for r in ratings]


def of_task(side: str, records: Sequence[Record], rewrites: Sequence[str], context: Context) -> list[float]:
    assert context.task
    task, kit = context.task
    return [score.value for score in tasks.scores(task, side, records, rewrites, kit)]


TERMS: dict[str, RewardTerm] = {
    "privacy": privacy,
    "misses": misses,
    "concealment": concealment,
    "utility": mean_utility,
    "similarity": similarity,
    "fluency": fluency,
    "judge": judged,
    **{f"task_{side}": functools.partial(of_task, side) for side in tasks.SIDES},
}
NEED_LABELS = {"privacy", "misses"}


def term(name: str) -> RewardTerm:
    if ":" not in name:
        require_choice("reward term", name, TERMS)
        return TERMS[name]
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"cannot import the reward term {name!r}: {error}") from error
    require(callable(found), f"the reward term {name!r} is not a function")
    return found
