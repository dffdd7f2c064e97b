"""Scores the run's models, its prompts and any other methods on a task."""

import dataclasses

from anon_jax.experiment import loading, task_benchmark
from anon_jax.experiment.graph import Graph, Node, Product, Use
from anon_jax.experiment.run import UNTRAINED, Run
from anon_jax.experiment.stages.anonymization import declaring
from anon_jax.experiment.stages.anonymization.evaluate import require_unseen
from anon_jax.runtime import hosts, storage


@dataclasses.dataclass(frozen=True)
class AssessStage(task_benchmark.TaskBenchmark):
    """Empty `methods` takes the untrained model and each training stage that came before."""

    def declare(self, earlier: Graph, name: str) -> Node:
        reads = [earlier.records(task_benchmark.parse(self.task).data, (self.split,), Use.CONFINED)]
        loads = declaring.task_loads(self.task, earlier, earlier.start)
        for text in self._filled(earlier.producers(Product.MODEL)).methods:
            method, _, settings = text.partition(" ")
            if method == task_benchmark.TASK_PROMPT:
                text = f"rewrite {settings}"
            reads += declaring.method_reads(text, earlier, Use.CONFINED)
            loads += declaring.method_loads(text, earlier, earlier.start)
        return Node(reads=tuple(reads), loads=tuple(loads), produces=(Product.REPORT,))

    def check(self, run: Run, name: str) -> None:
        require_unseen(self.select(run.records), self.split, run, name)
        self._filled(run.trained_stages).refuse_faults(run.records, run.registry(name, checking=True))

    def run(self, run: Run, name: str) -> None:
        registry, task = run.registry(name), task_benchmark.parse(self.task)
        result, rows = self._filled(run.workdir.trained()).measure(run.records, registry)
        result["attacker_gave_reward"] = hasattr(task, "attacker") and (
            loading.canonical(registry.locate(task.attacker))
            in map(loading.canonical, run.attackers_before[name])
        )
        hosts.lead(lambda: storage.write_json(run.reports(name) / "report.json", result))
        hosts.lead(lambda: storage.write(run.reports(name) / "rewrites.jsonl", storage.as_lines(rows)))

    def summary(self, run: Run, name: str) -> str:
        path = run.reports(name) / "report.json"
        return task_benchmark.render(storage.read_json(path)) if path.exists() else ""

    def _filled(self, trained: list[str]) -> "AssessStage":
        return dataclasses.replace(self, methods=self.methods or (UNTRAINED, *trained))
