"""Scores the run's models and any other methods side by side, on authors whom training never saw."""

import dataclasses
from typing import Self

from anon_jax.anonymization.attackers.attacks import FreeForm, Options
from anon_jax.anonymization.methods.base import UNTRAINED
from anon_jax.data.records import unseen
from anon_jax.errors import require
from anon_jax.experiment import sections
from anon_jax.experiment.attribute_inference import AttributeInference
from anon_jax.experiment.benchmark import Benchmark, Resources
from anon_jax.experiment.graph import Graph, Kind, Load, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.anonymization import declaring
from anon_jax.experiment.task_benchmark import TaskBenchmark
from anon_jax.reports import markdown, stored
from anon_jax.runtime import hosts, storage


@dataclasses.dataclass(frozen=True)
class BenchmarkStage(Benchmark):
    """A model may be "untrained" or a training stage. Empty `methods` takes all of those that came before."""

    show: int = 0  # Texts to print beside the last method's rewrites.

    def _node(self, earlier: Graph, splits: tuple[str, ...], turns: list[list[Load]]) -> Node:
        """The splits that the task reads and the models that it loads in turn, with what the methods add."""
        reads = [earlier.records(source, splits, Use.CONFINED) for source in self.sources()]
        for method in self._filled(earlier.producers(Product.MODEL)).methods:
            reads += declaring.method_reads(method, earlier, Use.CONFINED)
            turns.append(declaring.method_loads(method, earlier, earlier.start))
        loads = tuple(load for turn in turns for load in turn)
        return Node(tuple(reads), loads, (Product.REPORT,), turns=tuple(map(tuple, turns)))

    def check(self, run: Run, name: str) -> None:
        records = self.select(run.records)
        seen = len(records) - len(unseen(records, run.trained_on))
        require(
            not seen or self.split == "train",
            f"{name}: {seen} of {len(records)} texts, or their authors, are in the training data;"
            " give the file a 'split' field or evaluate on another",
        )
        self._filled(run.trained_stages).refuse_faults(run.records, run.models_by_stage(checking=True))

    def run(self, run: Run, name: str) -> None:
        folder = run.reports(name)
        using = Resources(
            run.records,
            run.models_by_stage(),
            folder,
            run.reward_attackers,
            run.settings.seed,
            folder / "parts",
        )
        report, texts = self._filled(run.trained_stages).measure(using)
        hosts.lead(lambda: storage.write_json(folder / "report.json", report.to_json()))
        hosts.lead(lambda: storage.write(folder / "rewrites.jsonl", storage.as_lines(texts)))
        hosts.lead(lambda: storage.write(folder / "report.html", self.page(report, texts)))

    def summary(self, run: Run, name: str) -> str:
        if not (path := run.reports(name) / "report.json").exists():
            return ""
        report = stored.read(path)
        summary = markdown.render(report)
        if self.show > 0 and path.parent != run.workdir.private_folder(name):
            for row in storage.read_lines(path.parent / "rewrites.jsonl")[: self.show]:
                summary += (
                    f"\nbefore: {row['text']}\nafter:  {row['rewrites'][report.subject] or '(withheld)'}\n"
                )
        return summary

    def _filled(self, trained: list[str]) -> Self:
        return dataclasses.replace(
            self, methods=self.methods or tuple(map(sections.MethodSection, [UNTRAINED, *trained]))
        )


@dataclasses.dataclass(frozen=True)
class EvaluateStage(AttributeInference, BenchmarkStage):
    def declare(self, earlier: Graph, name: str) -> Node:
        turns = [[earlier.model(judge, earlier.start)] for judge in self.judges]
        turns += [declaring.loads(attacker, earlier, earlier.start) for attacker in self.attackers]
        if self.encoder:
            turns.append([Load(self.encoder, Kind.ENCODER)])
        is_fitted = not all(type(attack) in (Options, FreeForm) for attack in self.attacks().values())
        splits = (self.split, "train") if is_fitted and self.split != "train" else (self.split,)
        return self._node(earlier, splits, turns)


@dataclasses.dataclass(frozen=True)
class AssessStage(TaskBenchmark, BenchmarkStage):
    def declare(self, earlier: Graph, name: str) -> Node:
        return self._node(earlier, (self.split,), [declaring.task_loads(self.task, earlier, earlier.start)])
