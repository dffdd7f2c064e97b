"""A task: data, a measure of privacy, a measure of utility, and written feedback on each."""

import dataclasses
import inspect
import numbers
import types
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Protocol

from anon_jax.anonymization.context import Registry
from anon_jax.data.records import Record
from anon_jax.errors import require

SIDES = ("privacy", "utility")


class Score(NamedTuple):
    value: float  # From 0 to 1. Higher is better.
    feedback: str = ""  # Why, for a model that improves the prompt.
    figures: Mapping[str, float] = types.MappingProxyType({})  # Further columns of a report.


class Task(Protocol):
    """A frozen dataclass of settings. A measure gives each rewrite a number, or (number, feedback).

    It may also define `controls`.
    """

    @property
    def data(self) -> str:
        """A data set's name, or a file."""

    def privacy(
        self, records: Sequence[Record], rewrites: Sequence[str], models: Registry
    ) -> Iterable[Any]: ...

    def utility(
        self, records: Sequence[Record], rewrites: Sequence[str], models: Registry
    ) -> Iterable[Any]: ...


@dataclasses.dataclass(frozen=True)
class Shipped:
    """What our own tasks share."""

    instruction: ClassVar[str]  # Written for the task: the baseline that a search must beat.
    needs: ClassVar[Mapping[str, type]] = {}  # Of each record's `details`.

    @property
    def scorers(self) -> tuple[str, ...]:
        """The fields whose models score options, and so cannot be servers."""
        roles = (role for role in ("attacker", "judge") if hasattr(self, role))
        return tuple(roles) if getattr(self, "scoring", False) else ()


class Outcome(NamedTuple):
    privacy: Score
    utility: Score


def require_sound(task: Any, name: str) -> None:
    require(
        isinstance(getattr(task, "data", None), str) and task.data,
        f"the task {name} needs a field 'data' that names a data set or file",
    )
    for side in SIDES:
        require(
            _takes_three(getattr(task, side, None)),
            f"the task {name} needs a method {side}(records, rewrites, models)",
        )


def _takes_three(measure: Any) -> bool:
    try:
        inspect.signature(measure).bind(*range(3))
    except TypeError:
        return False
    return True


def taken(task: Task, records: Iterable[Record]) -> list[Record]:
    """A task may define `takes(record)`, to leave some out."""
    return list(filter(getattr(task, "takes", None), records))


def require_details(task: Task, records: Iterable[Record]) -> None:
    for record in records:
        for key, kind in getattr(task, "needs", {}).items():
            require(
                isinstance(record.details.get(key), kind),
                f"{record.origin or task.data}: this task needs {key!r} in 'details', as a {kind.__name__}",
            )


def scores(
    task: Task, side: str, records: Sequence[Record], rewrites: Sequence[str], models: Registry
) -> list[Score]:
    given = getattr(task, side)(records, rewrites, models) if records else []
    wrong = f"{type(task).__name__}.{side} must give each rewrite a number from 0 to 1, or (number, feedback)"
    require(isinstance(given, Iterable), wrong)
    parts = [tuple(item) if isinstance(item, tuple | list) else (item,) for item in given]
    require(len(parts) == len(records) and all(1 <= len(part) <= len(Score._fields) for part in parts), wrong)
    found = [Score(*part) for part in parts]
    for score in found:
        is_number = isinstance(score.value, numbers.Real) or getattr(score.value, "shape", None) == ()
        require(is_number and -1e-6 <= score.value <= 1 + 1e-6 and isinstance(score.feedback, str), wrong)
        require(isinstance(score.figures, Mapping), wrong)
    return [
        Score(min(1.0, max(0.0, float(s.value))), s.feedback, {k: float(v) for k, v in s.figures.items()})
        for s in found
    ]


def measure(
    task: Task, records: Sequence[Record], rewrites: Sequence[str | None], models: Registry
) -> list[Outcome]:
    """A withheld text (None) is as private as its original, and of no use. No model is asked to use it."""
    shown = [record.text if text is None else text for record, text in zip(records, rewrites, strict=True)]
    released = [i for i, text in enumerate(rewrites) if text is not None]
    found = scores(task, "utility", [records[i] for i in released], [shown[i] for i in released], models)
    useful = dict(zip(released, found, strict=True))
    failed = Score(0.0, "The reply kept too little of the text or was no rewrite, so it was thrown away.")
    return [
        Outcome(private, useful.get(i, failed))
        for i, private in enumerate(scores(task, "privacy", records, shown, models))
    ]
