"""Methods side by side on a task's own measures of privacy and utility."""

import collections
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from anon_jax.anonymization import evaluation, utility
from anon_jax.anonymization.tasks import TASKS
from anon_jax.anonymization.tasks import base as tasks
from anon_jax.data.records import ATTRIBUTES, SPLITS, Record
from anon_jax.errors import UserError, require, require_choice
from anon_jax.experiment import report, specs
from anon_jax.experiment.registry import ModelRegistry

FORMAT = 1
UNPROTECTED = "unprotected"
TASK_PROMPT = "task_prompt"  # A method: one pass with the task's `instruction`.
_log = logging.getLogger(__name__)

Source = Callable[[str, str], list[Record]]  # A data set's name and a split.


def parse(text: str) -> tasks.Task:
    task = specs.parse(text, "task", TASKS)
    if task is None:
        require_choice("task", text.strip().partition(" ")[0], TASKS)
        raise UserError("name a task")
    tasks.require_sound(task, text.split()[0])
    return task


def examples(task: tasks.Task, load: Source, split: str, limit: int) -> list[Record]:
    records = tasks.taken(task, load(task.data, split))[: limit or None]
    require(records, f"{task.data} has no {split} text for this task")
    tasks.require_details(task, records)
    return records


@dataclasses.dataclass(frozen=True)
class TaskBenchmark:
    task: str = "synthpai"  # See `specs`.
    split: str = "test"
    limit: int = 0  # Texts. 0 takes all.
    methods: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        require_choice("split", self.split, SPLITS)
        require(self.limit >= 0, "limit must be 0 or more")

    def select(self, load: Source) -> list[Record]:
        return examples(parse(self.task), load, self.split, self.limit)

    def refuse_faults(self, load: Source, registry: ModelRegistry) -> None:
        self.select(load)
        for settings in [parse(self.task), *(self._method(name, registry) for name in self.methods)]:
            registry.check(settings)

    def measure(self, load: Source, registry: ModelRegistry) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        """The report, and each text beside its rewrites."""
        task, records, kit = parse(self.task), self.select(load), registry.kit(ATTRIBUTES)
        rewrites: dict[str, evaluation.Rewrites] = {UNPROTECTED: [record.text for record in records]}
        for name in self.methods:
            _log.info("rewriting %d texts with %s", len(records), name)
            done = registry.run(
                self._method(name, registry), records, getattr(task, "hidden", ATTRIBUTES)
            ).trajectories
            rewrites[name] = [None if t.reason else t.after().text for t in done]
        controls = task.controls(records, kit) if hasattr(task, "controls") else {}
        columns = {name: {k: dict(enumerate(v)) for k, v in row.items()} for name, row in controls.items()}
        known: dict[tuple[int, str | None], tasks.Outcome] = {}  # Methods often agree on a text.
        for name, texts in rewrites.items():
            new = [key for key in enumerate(texts) if key not in known]
            _log.info("measuring %s: %d new texts", name, len(new))
            outcomes = tasks.measure(task, [records[i] for i, _ in new], [text for _, text in new], kit)
            known |= zip(new, outcomes, strict=True)
            columns[name] = _columns(records, texts, [known[key] for key in enumerate(texts)])
        result = {
            "format": FORMAT,
            "task": self.task,
            "data": [task.data],
            "split": self.split,
            "texts": len(records),
            "models": list(self.methods),
            "methods": {
                name: {key: _mean(values, len(records)) for key, values in row.items()}
                for name, row in columns.items()
            },
        }
        return result, [
            {"text": record.text, "rewrites": {name: rewrites[name][i] for name in self.methods}}
            for i, record in enumerate(records)
        ]

    def _method(self, text: str, registry: ModelRegistry) -> Any:
        name, _, settings = text.partition(" ")
        if name != TASK_PROMPT:
            return registry.method(text)
        instruction = getattr(parse(self.task), "instruction", "")
        require(instruction, f"{TASK_PROMPT} needs a task that has an 'instruction'")
        method: Any = registry.method(f"rewrite {settings}")
        return dataclasses.replace(method, instruction=instruction)


def render(result: Mapping[str, Any]) -> str:
    keys = list(dict.fromkeys([*tasks.SIDES, *(key for row in result["methods"].values() for key in row)]))
    rows = [
        {"text": name} | {key: report.interval(row.get(key), "{:.2f}") for key in keys}
        for name, row in result["methods"].items()
    ]
    note = "Brackets hold 95% intervals. A withheld text is as private as its original, and has no utility."
    if result.get("attacker_gave_reward"):
        note += " The attacker also gave a reward or guided a search, so it overrates what it trained."
    return f"Task: {result['task']}\n{report.heading(result)}\n\n{report.grid(rows)}\n\n{note}\n"


def _columns(
    records: Sequence[Record], texts: evaluation.Rewrites, outcomes: Sequence[tasks.Outcome]
) -> dict[str, dict[int, float]]:
    """Each figure, by the index of the texts that have it."""
    columns: dict[str, dict[int, float]] = collections.defaultdict(dict)
    for i, (record, text, (private, useful)) in enumerate(zip(records, texts, outcomes, strict=True)):
        row = {"privacy": private.value, "utility": useful.value, **private.figures, **useful.figures}
        row |= {} if text is None else {"ROUGE-1": utility.rouge1(record.text, text)}
        for key, value in (row | {"withheld": text is None}).items():
            columns[key][i] = value
    return columns


def _mean(values: Mapping[int, float], count: int) -> dict[str, float] | None:
    total, known = np.zeros((2, count))
    total[list(values)], known[list(values)] = list(values.values()), 1
    return evaluation.Bootstrap(count).ratio(total, known)
