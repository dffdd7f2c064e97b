"""Checks the latest model as a rewriter, an attacker and a judge, on validation texts."""

import dataclasses

from anon_jax.anonymization import role_checks
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import LATEST
from anon_jax.anonymization.rewards.grasp import Judge
from anon_jax.data.records import Record
from anon_jax.errors import require
from anon_jax.experiment.graph import Graph, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.reports import markdown, stored
from anon_jax.reports.table import Report
from anon_jax.runtime import hosts, storage


@dataclasses.dataclass(frozen=True)
class RolesStage:
    data: tuple[str, ...] = ("builtin_trajectories",)  # Texts with labelled leaks, to rewrite and to attack.
    rated: tuple[str, ...] = ("builtin_samples",)  # Texts with rated rounds, to judge. Empty skips that role.
    limit: int = 40  # Texts to rewrite, to attack for each attribute, and for each hack. 0 takes all.
    floor: float = Judge.floor  # The judge rejects a rewrite that it rates lower in any respect.

    def __post_init__(self) -> None:
        require(self.data or self.rated, "data or rated must name a data set or file")
        require(self.limit >= 0 and 0 <= self.floor <= 1, "limit must be 0 or more, and floor from 0 to 1")

    def declare(self, earlier: Graph, name: str) -> Node:
        reads = [earlier.records(source, ("validation",), Use.CONFINED) for source in self.data + self.rated]
        return Node(reads=tuple(reads), loads=(earlier.latest,), produces=(Product.REPORT,))

    def check(self, run: Run, name: str) -> None:
        for source in self.data:
            found = any(record.leaks for record in _held_out(run, (source,)))
            require(found, f"{source} has no validation text with a 'profile' to attack")
        for source in self.rated:
            found = any(r.judgement for record in _held_out(run, (source,)) for r in record.rounds)
            require(found, f"{source} has no validation text with a 'judgement' in its rounds")

    def run(self, run: Run, name: str) -> None:
        context = Context(run.models_by_stage(), run.settings.anonymizer.attributes, run.settings.seed)
        report = Report("The roles, on validation texts", notes=["Brackets hold 95% intervals over authors."])
        if leaking := [record for record in _held_out(run, self.data) if record.leaks]:
            edits = role_checks.rewriter(leaking[: self.limit or None], LATEST, context)
            report.add("Rewriter", {"texts that leak": edits})
            report.add("Attacker", role_checks.attacker(leaking, LATEST, context, self.limit))
        if any(record.rounds for record in leaking):
            report.add("Spotting clues", role_checks.spotting(leaking, LATEST, context, self.limit))
        if rated := _held_out(run, self.rated):
            report.add("Judge", role_checks.judging(rated, LATEST, context, self.floor))
            if hacks := role_checks.hacking(rated, LATEST, context, self.floor, self.limit):
                report.add("Hacks, before the judge", hacks)
        hosts.lead(lambda: storage.write_json(run.reports(name) / "report.json", report.to_json()))

    def summary(self, run: Run, name: str) -> str:
        path = run.reports(name) / "report.json"
        return markdown.render(stored.read(path)) if path.exists() else ""


def _held_out(run: Run, sources: tuple[str, ...]) -> list[Record]:
    return [record for source in sources for record in run.records(source, "validation")]
