"""Methods side by side on a task. The `evaluate` command and the stages `evaluate` and `assess` are this.

Each method rewrites the task's texts, and the task then scores all the rewrites into one report.
"""

import abc
import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from etils import epath

from anon_jax.anonymization.evaluation import Rewrites
from anon_jax.anonymization.methods import stored
from anon_jax.anonymization.methods.base import Method
from anon_jax.data.records import SPLITS, Record
from anon_jax.errors import require, require_choice
from anon_jax.experiment import loading, rewriting, sections
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.reports import html, plots
from anon_jax.reports.table import Figures, Report

UTILITY = "Utility and cost"  # A group of the report.
_log = logging.getLogger(__name__)

Source = Callable[[str, str], list[Record]]  # A data set's name and a split.


class Resources(NamedTuple):
    load: Source
    models: ModelRegistry
    folder: epath.Path  # Adaptive attackers are fitted under it.
    rewarded: Sequence[str] = ()  # The attackers that gave a reward or guided a search.
    seed: int = 0
    parts: epath.Path | None = None  # Finished rewrites are kept under it.

    def warnings(self, attacker: str, guides: Sequence[str] = ()) -> list[str]:
        insiders = map(loading.canonical, [*self.rewarded, *guides])
        if loading.canonical(self.models.locate(attacker)) in insiders:
            return ["This attacker also gave a reward or guided a method, and so flatters it."]
        return []


@dataclasses.dataclass(frozen=True)
class Benchmark(abc.ABC):
    split: str = "test"  # train, validation or test.
    limit: int = 0  # Texts from each data set. 0 takes all.
    # Methods or models. In a recipe, empty is all its models.
    methods: tuple[sections.MethodSection, ...] = ()
    each_round: bool = False  # Also score an iterative method after each of its rounds.

    original: ClassVar[str]  # The name of the row that is not rewritten.
    axes: ClassVar[tuple[str, str]]  # The metrics of utility and privacy that are plotted.

    def __post_init__(self) -> None:
        require_choice("split", self.split, SPLITS)
        require(self.limit >= 0, "limit must be 0 or more")
        require(self.original not in self.methods, f"{self.original} names a row; write a folder as ./NAME")

    @abc.abstractmethod
    def sources(self) -> tuple[str, ...]:
        """The data sets or files."""

    @abc.abstractmethod
    def hidden(self) -> tuple[str, ...]:
        """The attributes that methods are asked to hide."""

    @abc.abstractmethod
    def select(self, load: Source) -> list[Record]: ...

    @abc.abstractmethod
    def check_task(self, load: Source, models: ModelRegistry) -> None: ...

    @abc.abstractmethod
    def score(
        self, report: Report, records: list[Record], rewrites: dict[str, Rewrites], using: Resources
    ) -> None:
        """Adds the task's figures to `report`, the main ones first."""

    def controls(self, records: list[Record], rewrites: dict[str, Rewrites]) -> dict[str, Rewrites]:
        """Further rewrites to compare with."""
        return {}

    def method(self, text: sections.MethodSection, models: ModelRegistry) -> Method:
        return rewriting.named_method(text, models)

    def refuse_faults(self, load: Source, models: ModelRegistry) -> None:
        """Bad data is refused before any model is downloaded."""
        self.select(load)
        self.check_task(load, models)
        for name in self.methods:
            rewriting.check(self.method(name, models), models)

    def measure(self, using: Resources) -> tuple[Report, list[dict[str, Any]]]:
        """The report, and each text beside its rewrites."""
        records = self.select(using.load)
        rewrites, costs = self.rewrite(records, using)
        authors = len({record.author for record in records if record.author})
        title = f"{', '.join(self.sources())} ({self.split}): {len(records)} texts"
        report = Report(
            f"{title} by {authors} authors" if authors else title,
            subject=str(self.methods[-1]) if self.methods else self.original,
            about={
                "data": list(self.sources()),
                "split": self.split,
                "texts": len(records),
                "authors": authors,
            },
            notes=["Brackets hold 95% intervals over authors. A withheld text counts as unprotected."],
        )
        if "builtin" in self.sources():
            report.notes.append("The built-in corpus is model-written, and easier than real text.")
        self.score(report, records, rewrites, using)
        report.add(UTILITY, {name: {"withheld": t.count(None) / len(t)} for name, t in rewrites.items()})
        report.add(UTILITY, costs)
        del rewrites[self.original]
        return report, [
            {"text": r.text, "leaks": r.leaks, "rewrites": {name: t[i] for name, t in rewrites.items()}}
            for i, r in enumerate(records)
        ]

    def page(self, report: Report, texts: list[dict[str, Any]]) -> bytes:
        return html.render(report, {"Privacy against utility": plots.trade_off(report, *self.axes)}, texts)

    def rewrite(
        self, records: list[Record], using: Resources, is_training: bool = False
    ) -> tuple[dict[str, Rewrites], dict[str, Figures]]:
        """Each row's texts, and each method's tokens a text. A file need not hold the training texts."""
        rewrites: dict[str, Rewrites] = {self.original: [record.text for record in records]}
        costs: dict[str, Figures] = {}
        for method in self.methods:
            name = str(method)
            _log.info("rewriting %d texts with %s", len(records), name)
            settings = self.method(method, using.models)
            using.models.keep_only(sections.models(settings))
            done, cost, _ = rewriting.run(
                settings,
                records,
                using.models,
                self.hidden(),
                seed=using.seed,
                parts=using.parts,
            )
            if absent := sum(t.reason == stored.ABSENT for t in done):
                require(is_training, f"{name}: {absent} of the {len(records)} texts are not in that file")
                continue
            most = max(len(t.rounds) for t in done) - 1 if self.each_round and not is_training else 0
            for row, count in ({f"{name}, round {n}": n for n in range(1, most)} | {name: None}).items():
                rewrites[row] = [None if t.reason else t.after(count).text for t in done]
            costs[name] = {f"tokens_{key}": n / len(records) for key, n in dataclasses.asdict(cost).items()}
        return rewrites | self.controls(records, rewrites), costs
