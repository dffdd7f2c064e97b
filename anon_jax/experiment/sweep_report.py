"""A sweep's results: its runs' tables as one, their means over seeds, and their training curves."""

import json
import statistics
from typing import Any

from anon_jax.experiment.sweep import Sweep, SweepPoint
from anon_jax.reports import html, markdown, plots, stored, table
from anon_jax.reports.table import Report, ReportRow
from anon_jax.runtime import hosts, locks, storage

_RUNS = "Runs"
_ALSO_COMPARED = ("rouge1", "similarity", "withheld")  # Beside the metrics of a report's first group.
_LOGS = {"training": "metrics.jsonl", "validation": "validation.jsonl"}


class Results:
    def __init__(self, sweep: Sweep):
        self.runs: list[dict[str, Any]] = []
        self.rows: list[dict[str, Any]] = []  # Those of every report, each with its point and stage.
        self.curves: list[plots.Curve] = []
        # Each run's main figures. A method is a setting, and a group a stage.
        self.compared: list[ReportRow] = []
        for index, point in enumerate(sweep.points):
            is_finished = sweep.is_finished(point)
            cause = "" if is_finished else sweep.failure(point)
            status = "finished" if is_finished else "failed" if cause else "pending"
            run = {"point": index, "values": point.values, "workdir": point.name}
            self.runs.append(run | {"status": status, "cause": cause})
            for stage in point.recipe.stages if point.recipe and is_finished else ():
                self._add_stage(sweep, index, point, stage)

    def _add_stage(self, sweep: Sweep, index: int, point: SweepPoint, stage: str) -> None:
        workdir, setting = sweep.workdir(point), _setting(point.values)
        last = None  # Of the validation, or else of the training.
        for log, file in _LOGS.items():
            steps = storage.read_lines(workdir.folder(stage) / file)
            key = "reward" if steps and "reward" in steps[-1] else "loss"
            if values := {step["step"]: step[key] for step in steps if key in step}:  # DP-SGD logs neither.
                curve = plots.Curve(f"{stage}: {log} {key}", setting, list(values), list(values.values()))
                self.curves.append(curve)
                last = ReportRow(setting, f"last_{log}_{key}", stage, curve.values[-1])
        if last:
            self.compared.append(last)
            self.rows.append({"point": index, "stage": stage} | last._replace(method=stage)._asdict())
        for folder in (workdir.private_folder(stage), workdir.folder(stage)):
            if (path := folder / "report.json").exists():
                report = stored.read(path)
                self.rows += [{"point": index, "stage": stage} | row._asdict() for row in report.rows]
                self.compared += [
                    ReportRow(setting, key, stage, value) for key, value in _main(report).items()
                ]

    def over_seeds(self) -> Report:
        report = Report("Sweep", notes=["A mean over seeds, and one deviation either side."], digits=3)
        report.notes += [f"Point {r['point']} failed: {r['cause']}" for r in self.runs if r["cause"]]
        statuses: dict[str, list[str]] = {}
        for run in self.runs:
            statuses.setdefault(_setting(run["values"]), []).append(run["status"])
        report.add(_RUNS, {k: {"runs": len(s), "finished": s.count("finished")} for k, s in statuses.items()})
        seeds: dict[tuple[str, str, str], list[float]] = {}
        for row in self.compared:
            seeds.setdefault((row.group, row.method, row.metric), []).append(row.value)
        for (stage, setting, metric), values in seeds.items():
            mean, spread = statistics.mean(values), statistics.stdev(values) if len(values) > 1 else 0.0
            report.add(
                stage, {setting: {metric: {"value": mean, "low": mean - spread, "high": mean + spread}}}
            )
        return report


def write(sweep: Sweep) -> None:
    """Under a lock, so that of several jobs that end together the last leaves the fullest results."""

    def work() -> None:
        results, folder = Results(sweep), sweep.results
        report = results.over_seeds()
        figures = plots.intervals([row for row in report.rows if row.group != _RUNS], results.compared)
        curves = plots.training(results.curves)
        storage.make_private(folder)
        content = {"runs": results.runs, "rows": results.rows}
        storage.write_versioned(folder / "results.json", table.FORMAT, content)
        storage.write(folder / "results.md", markdown.render(report).encode(errors="replace"))
        storage.write(folder / "results.html", html.render(report, {"Figures": figures, "Training": curves}))
        storage.write(folder / "results.png", figures)
        storage.write(folder / "curves.png", curves)

    with locks.hold(sweep.path / ".lock", wait=True):
        hosts.lead(work)


def _main(report: Report) -> dict[str, float]:
    first, rows = next(iter(report.groups)), [row for row in report.rows if row.method == report.subject]
    return {row.metric: row.value for row in rows if row.group == first or row.metric in _ALSO_COMPARED}


def _setting(values: dict[str, Any]) -> str:
    """What runs that differ only in their seed have in common."""
    return " ".join(f"{key}={_spelled(value)}" for key, value in values.items() if key != "seed") or "all"


def _spelled(value: Any) -> str:
    is_plain = isinstance(value, str) and value.split() == [value]
    return value if is_plain else json.dumps(value, ensure_ascii=False)
