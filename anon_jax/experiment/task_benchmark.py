"""A benchmark on a task that scores each rewrite by itself, for privacy and for utility."""

import dataclasses
import itertools
import logging
from typing import Any, ClassVar

from anon_jax.anonymization import evaluation, utility
from anon_jax.anonymization.evaluation import Rewrites
from anon_jax.anonymization.tasks import base as tasks
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.errors import require
from anon_jax.experiment import rewriting, sections
from anon_jax.experiment.benchmark import UTILITY, Benchmark, Resources, Source
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.reports.table import Report

_log = logging.getLogger(__name__)


def examples(task: tasks.Task, load: Source, split: str, limit: int) -> list[Record]:
    records = tasks.taken(task, load(task.data, split))[: limit or None]
    require(records, f"{task.data} has no {split} text for this task")
    tasks.require_details(task, records)
    return records


@dataclasses.dataclass(frozen=True)
class TaskBenchmark(Benchmark):
    # As for `evaluate`, or `task_prompt`: one pass with the instruction that was written for the task.
    methods: tuple[sections.TaskMethodSection, ...] = ()
    task: sections.TaskSection = sections.TaskSection("synthpai")  # It brings the data and the measures.

    original: ClassVar[str] = "unprotected"
    axes: ClassVar[tuple[str, str]] = ("utility", "privacy")

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.task, "name a task")

    def sources(self) -> tuple[str, ...]:
        return (self.task.settings.data,)

    def hidden(self) -> tuple[str, ...]:
        return getattr(self.task.settings, "hidden", ATTRIBUTES)

    def select(self, load: Source) -> list[Record]:
        return examples(self.task.settings, load, self.split, self.limit)

    def check_task(self, load: Source, models: ModelRegistry) -> None:
        rewriting.check(self.task.settings, models)

    def method(self, text: sections.MethodSection, models: ModelRegistry) -> Any:
        if text.kind != sections.TASK_PROMPT:
            return rewriting.named_method(text, models)
        instruction = getattr(self.task.settings, "instruction", "")
        require(instruction, f"{text.kind} needs a task that has an 'instruction'")
        return dataclasses.replace(text.settings, instruction=instruction)

    def score(
        self, report: Report, records: list[Record], rewrites: dict[str, Rewrites], using: Resources
    ) -> None:
        task, models, group = self.task.settings, using.models, f"Task: {self.task}"
        models.keep_only(["", *sections.models(task)])
        resample = evaluation.Bootstrap.over(records)
        warnings = using.warnings(task.attacker) if using.rewarded and hasattr(task, "attacker") else []
        report.add(group, {}, ["A withheld text has no utility.", *warnings])
        known: dict[tuple[int, str | None], dict[str, float]] = {}  # Methods often agree on a text.
        for name, texts in rewrites.items():
            new = [key for key in enumerate(texts) if key not in known]
            _log.info("measuring %s: %d new texts", name, len(new))
            outcomes = tasks.measure(task, [records[i] for i, _ in new], [text for _, text in new], models)
            for key, (private, useful) in zip(new, outcomes, strict=True):
                known[key] = {
                    "privacy": private.value,
                    "utility": useful.value,
                    **private.figures,
                    **useful.figures,
                }
            report.add(group, {name: resample.means({i: known[i, text] for i, text in enumerate(texts)})})
            report.add(
                UTILITY, {name: resample.means(evaluation.per_text(records, texts, rouge1=utility.rouge1))}
            )
        for earlier, later in itertools.pairwise(str(name) for name in self.methods if name in rewrites):
            pairs = enumerate(zip(rewrites[earlier], rewrites[later], strict=True))
            gains = {i: _gains(known[i, before], known[i, after]) for i, (before, after) in pairs}
            report.add(f"{group}; paired gains", {f"{later} over {earlier}": resample.means(gains)})
        for name, columns in (task.controls(records, models) if hasattr(task, "controls") else {}).items():
            report.add(group, {name: {key: resample.mean(dict(enumerate(x))) for key, x in columns.items()}})


def _gains(before: dict[str, float], after: dict[str, float]) -> dict[str, float]:
    """On one text. `score` weighs privacy and utility equally, as a prompt search does by default."""
    gains = {key: value - before[key] for key, value in after.items() if key in before}
    return gains | {"score": (gains["privacy"] + gains["utility"]) / 2}
