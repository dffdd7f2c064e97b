"""Searches for a task's best instruction, and leaves a file of prompts with its plot.

Every score and proposal is saved. A search that resumes replays them, and so ends as it would have.
"""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable
from typing import Any

from anon_jax.anonymization.context import Context
from anon_jax.anonymization.prompt_search import front, searching
from anon_jax.anonymization.prompt_search.trials import Search, Trials
from anon_jax.data.records import ATTRIBUTES, Record, unseen
from anon_jax.errors import require
from anon_jax.experiment import sections, task_benchmark
from anon_jax.experiment.graph import Graph, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.anonymization import declaring
from anon_jax.experiment.stages.training import fingerprint
from anon_jax.reports import markdown
from anon_jax.runtime import hosts, storage

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SearchStage(Search):
    task: sections.TaskSection = sections.TaskSection("synthpai")  # It brings the data and the measures.
    model: str = ""  # The rewriter, and any role that the task leaves empty. Empty is the run's latest model.
    proposer: str = ""  # The model that proposes instructions. Empty is the rewriter.
    train_size: int = 111  # Examples to search on.
    validation_size: int = 111  # Examples to validate on.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.task, "name a task")
        require(
            min(self.train_size, self.validation_size) > 0, "train_size and validation_size must be positive"
        )

    def declare(self, earlier: Graph, name: str) -> Node:
        rewriter, task = earlier.model(self.model, earlier.latest), self.task.settings
        proposer = earlier.model(self.proposer, rewriter)
        return Node(
            reads=(earlier.records(task.data, ("train", "validation"), Use.OPEN),),
            loads=(rewriter, proposer, *declaring.rewarding_loads(self.task, earlier, rewriter)),
            produces=(Product.PROMPTS,),
        )

    def check(self, run: Run, name: str) -> None:
        _, validation = self._examples(run)
        searching.require_possible(self, len(validation))

    def run(self, run: Run, name: str) -> None:
        (train, validation), folder = self._examples(run), run.workdir.path / name
        run.workdir.pin_data(name, fingerprint([(r.text, r.leaks, r.details) for r in [*train, *validation]]))
        context = Context(run.models_by_stage(self.model or run.latest), ATTRIBUTES, run.settings.seed)

        def memo(key: Any, work: Callable[[], Any]) -> Any:
            path = (
                run.reports(name)
                / "parts"
                / f"{hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]}.json"
            )
            if hosts.lead(path.exists):
                return storage.read_json(path)["value"]
            value = work()
            hosts.lead(lambda: storage.write_json(path, {"value": value}))
            _log.info("%s: %d of %d examples scored", name, trials.spent, self.budget)
            return value

        trials = Trials(self.task.settings, train, validation, context, memo)
        found, tried = searching.run(self, trials, context.model(self.proposer))
        content = found.to_json() | {"scored": trials.spent, "validated": len(tried)}
        hosts.lead(lambda: storage.write_json(folder / front.FILE_NAME, content))
        hosts.lead(lambda: storage.write(folder / "front.png", found.plot(tried, self.privacy_floor)))

    def summary(self, run: Run, name: str) -> str:
        found = front.Front.load(str(folder := run.workdir.folder(name)))
        points = {front.SEED: found.seed} | {
            f"{i} ({front.BEST})" if i == found.best else str(i): p for i, p in enumerate(found.points)
        }
        rows = [
            {"point": k, "privacy": f"{p.privacy:.2f}", "utility": f"{p.utility:.2f}"}
            for k, p in points.items()
        ]
        missed = (
            "" if found.best is not None else f" No prompt reached the privacy floor, {self.privacy_floor}."
        )
        note = f"On validation. The prompts are in {folder / front.FILE_NAME}.{missed}"
        return f"{markdown.grid(rows)}\n\n{note}\n"

    def _examples(self, run: Run) -> tuple[list[Record], list[Record]]:
        """A file without splits gives its first rows to validation."""
        task = self.task.settings
        train = task_benchmark.examples(task, run.records, "train", 0)
        validation = task_benchmark.examples(task, run.records, "validation", 0)
        validation = validation[
            : min(self.validation_size, len(train) // 2 if validation == train else len(validation))
        ]
        train = unseen(train, validation)[: self.train_size]
        require(train and validation, f"{task.data} needs texts by more authors, to train and to validate on")
        return train, validation
