"""Scores the run's models and any other methods side by side, on authors whom training never saw."""

import dataclasses

from anon_jax.anonymization.attackers.attacks import FreeForm, Options
from anon_jax.data.records import Record, unseen
from anon_jax.errors import require
from anon_jax.experiment import page, report
from anon_jax.experiment.benchmark import Benchmark
from anon_jax.experiment.graph import Graph, Kind, Load, Node, Product, Use
from anon_jax.experiment.run import UNTRAINED, Run
from anon_jax.experiment.stages.anonymization import declaring
from anon_jax.runtime import hosts, storage


@dataclasses.dataclass(frozen=True)
class EvaluateStage(Benchmark):
    """A model may be "untrained" or a training stage. Empty `methods` takes all of those that came before."""

    show: int = 0  # Texts to print beside the last method's rewrites.

    def declare(self, earlier: Graph, name: str) -> Node:
        is_fitted = not all(type(attack) in (Options, FreeForm) for attack in self.attacks().values())
        splits = (self.split, "train") if is_fitted and self.split != "train" else (self.split,)
        reads = [earlier.records(source, splits, Use.CONFINED) for source in self.data]
        loads = [earlier.model(judge, earlier.start) for judge in self.judges]
        for text in self._filled(earlier.producers(Product.MODEL)).methods:
            reads += declaring.method_reads(text, earlier, Use.CONFINED)
            loads += declaring.method_loads(text, earlier, earlier.start)
        for text, attack in self.attacks().items():
            loads += declaring.loads(text, attack, earlier, earlier.start)
        if self.encoder:
            loads.append(Load(self.encoder, Kind.ENCODER))
        return Node(reads=tuple(reads), loads=tuple(loads), produces=(Product.REPORT,))

    def check(self, run: Run, name: str) -> None:
        require_unseen(self.select(run.records), self.split, run, name)
        self._filled(run.trained_stages).refuse_faults(run.records, run.registry(name, checking=True))

    def run(self, run: Run, name: str) -> None:
        benchmark, registry, folder = (
            self._filled(run.workdir.trained()),
            run.registry(name),
            run.reports(name),
        )
        result, rows = benchmark.measure(run.records, registry, folder, run.attackers_before[name])
        hosts.lead(lambda: storage.write_json(folder / "report.json", result))
        hosts.lead(lambda: storage.write(folder / "rewrites.jsonl", storage.as_lines(rows)))
        hosts.lead(lambda: storage.write(folder / "report.html", page.render(result, rows)))

    def summary(self, run: Run, name: str) -> str:
        if not (folder := run.reports(name)).exists():
            return ""
        result, is_private = storage.read_json(folder / "report.json"), folder.parent == run.workdir.private
        rows = storage.read_lines(folder / "rewrites.jsonl")[: 0 if is_private else max(0, self.show)]
        return report.render(result) + report.render_rewrites(rows, result["models"][-1])

    def _filled(self, trained: list[str]) -> "EvaluateStage":
        return dataclasses.replace(self, methods=self.methods or (UNTRAINED, *trained))


def require_unseen(records: list[Record], split: str, run: Run, name: str) -> None:
    seen = len(records) - len(unseen(records, run.trained_on))
    require(
        not seen or split == "train",
        f"{name}: {seen} of {len(records)} texts, or their authors, are in the training data;"
        " give the file a 'split' field or evaluate on another",
    )
