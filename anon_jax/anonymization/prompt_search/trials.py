"""Scores instructions on a task's examples, and counts what that spends of a search's budget."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.prompt_search.front import Point
from anon_jax.anonymization.tasks import base as tasks
from anon_jax.data.records import Record
from anon_jax.errors import require, require_choice
from anon_jax.inference.language_model import naming

# Returns what a function gave for this key before, or calls it. The value is JSON.
Memo = Callable[[Any, Callable[[], Any]], Any]


@dataclasses.dataclass(frozen=True)
class Search:
    optimizer: str = "gepa"  # Or "mipro".
    instruction: str = "Anonymize the user's text. Reply with the new text alone."  # The seed.
    budget: int = 1500  # Scored examples, the final validation included. It is never passed.
    privacy_weight: float = 0.5  # In the score. Utility has the rest.
    privacy_floor: float = 0.0  # The winner's mean privacy is at least this.
    phases: tuple[str, ...] = ("scalar", "rich")  # GEPA's two stages, by their kind of feedback.
    minibatch: int = 3  # Examples on which a proposal is first tried.
    patience: int = 5  # The scalar phase ends after so many iterations without a gain of `min_gain`.
    min_gain: float = 0.05  # In the best score.
    validation_share: float = 0.3  # The share of examples that the rich phase validates on.
    finalists: int = 3  # The budget keeps room to validate so many in full.
    proposals: str = "reflect"  # Or "rules", for a model too small to rewrite an instruction.

    def __post_init__(self) -> None:
        require_choice("optimizer", self.optimizer, ["gepa", "mipro"])
        require_choice("kind of proposals", self.proposals, ["reflect", "rules"])
        require(self.instruction.strip() and self.phases, "instruction and phases must not be empty")
        for phase in self.phases:
            require_choice("phase", phase, ["scalar", "rich"])
        for name in ("privacy_weight", "privacy_floor", "min_gain"):
            require(0 <= getattr(self, name) <= 1, f"{name} must be from 0 to 1")
        require(0 < self.validation_share <= 1, "validation_share must be above 0, and at most 1")
        counts = self.budget, self.minibatch, self.patience, self.finalists
        require(min(counts) > 0, "budget, minibatch, patience and finalists must be positive")

    def score(self, privacy: float, utility: float) -> float:
        """w privacy + (1 - w) utility. Under the floor, utility counts for nothing."""
        weight = self.privacy_weight
        return weight * privacy + (1 - weight) * utility * (privacy >= self.privacy_floor)

    def validated(self, phase: str, examples: int) -> int:
        """How many of the validation examples a phase scores a new prompt on."""
        return math.ceil(examples * (self.validation_share if phase == "rich" else 1))

    def least(self, phases: Sequence[str], examples: int) -> int:
        """The cost of one iteration of each phase, and of the final validation."""
        final = self.finalists * max(
            (examples - self.validated(phase, examples) for phase in phases), default=0
        )
        return sum(2 * self.minibatch + self.validated(phase, examples) for phase in phases) + final

    def merit(self, point: Point) -> tuple[float, float]:
        """Reaching the floor comes first."""
        return min(point.privacy, self.privacy_floor), self.score(point.privacy, point.utility)


class Trial(NamedTuple):
    text: str
    rewrite: str | None
    privacy: float
    utility: float
    feedback: str


class ExampleIndex(NamedTuple):
    is_validation: bool
    number: int


class Trials:
    """A training example is charged each time, and a validation example once for each instruction."""

    def __init__(
        self,
        task: tasks.Task,
        train: Sequence[Record],
        validation: Sequence[Record],
        context: Context,
        memo: Memo,
    ):
        self.task, self.context, self.memo, self.spent = task, context, memo, 0
        self.records = {False: train, True: validation}
        self.train, self.validation = (
            [ExampleIndex(kind, number) for number in range(len(self.records[kind]))]
            for kind in (False, True)
        )
        self._done: dict[str, dict[ExampleIndex, Trial]] = {}

    def run(self, instruction: str, examples: Sequence[ExampleIndex]) -> list[Trial]:
        done = self._done.setdefault(instruction, {})
        missing = [example for example in dict.fromkeys(examples) if example not in done]
        self.spent += sum(not example.is_validation or example in missing for example in examples)
        if missing:
            rows = self.memo(["trials", instruction, missing], lambda: self._measure(instruction, missing))
            done |= {example: Trial(*row) for example, row in zip(missing, rows, strict=True)}
        return [done[example] for example in examples]

    def unseen(self, instruction: str) -> int:
        """How many validation examples it has still to be scored on."""
        return sum(example not in self._done.get(instruction, {}) for example in self.validation)

    def points(self) -> list[Point]:
        """Each validated instruction, over the examples that it has been scored on so far."""
        points = []
        for instruction, done in self._done.items():
            if seen := [(t.privacy, t.utility) for example, t in done.items() if example.is_validation]:
                points.append(Point(instruction, *np.mean(seen, 0).tolist()))
        return points

    def _measure(self, instruction: str, examples: Sequence[ExampleIndex]) -> list[Trial]:
        records = [self.records[kind][number] for kind, number in examples]
        template = dataclasses.replace(self.context.models.template(""), instruction=instruction)
        with naming([record.origin for record in records]):
            results = rewriter.rewrite(self.context.model(""), template, [record.text for record in records])
        texts = [None if result.reason else result.text for result in results]
        outcomes = tasks.measure(self.task, records, texts, self.context.models)
        return [
            Trial(
                record.text,
                text,
                private.value,
                useful.value,
                f"{private.feedback} {useful.feedback}".strip(),
            )
            for record, text, (private, useful) in zip(records, texts, outcomes, strict=True)
        ]
