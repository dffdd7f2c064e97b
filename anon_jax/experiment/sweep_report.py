"""A sweep's results: every run as JSON, and a table and a plot over seeds."""

import io
import json
import statistics
import textwrap
from typing import Any

import tabulate

from anon_jax.experiment.stages import AssessStage, EvaluateStage, FidelityStage
from anon_jax.experiment.stages.training import ModelStage
from anon_jax.experiment.sweep import FORMAT, Point, Sweep
from anon_jax.runtime import hosts, locks, storage
from anon_jax.synthesis.fidelity import TITLES

_SCORES = {"accuracy": "attack accuracy", "leak_removed": "leak removed", "rouge1": "ROUGE-1"}
_SCORES |= {"similarity": "similarity"}

Result = dict[str, Any]


def write(sweep: Sweep) -> None:
    """Under a lock, so that of several jobs that end together the last leaves the fullest results."""

    def work() -> None:
        results = collect(sweep)
        storage.make_private(sweep.results)
        storage.write_json(sweep.results / "results.json", {"format": FORMAT, "runs": results})
        storage.write(sweep.results / "results.md", table(results).encode(errors="replace"))
        storage.write(sweep.results / "results.png", plot(results))

    with locks.hold(sweep.path / ".lock", wait=True):
        hosts.lead(work)


def collect(sweep: Sweep) -> list[Result]:
    results = []
    for index, point in enumerate(sweep.points):
        finished = sweep.is_finished(point)
        cause = "" if finished else sweep.failure(point)
        results.append(
            {
                "point": index,
                "values": point.values,
                "workdir": point.name,
                "status": "finished" if finished else "failed" if cause else "pending",
                "cause": cause,
                "figures": _figures(sweep, point) if finished else {},
            }
        )
    return results


def _figures(sweep: Sweep, point: Point) -> dict[str, float]:
    """The last validation of each training stage, or else its last step; and the last model's scores."""
    figures, folder = {}, sweep.path / point.name
    for name, stage in point.recipe.stages.items() if point.recipe else ():
        if isinstance(stage, ModelStage):
            held_out = storage.read_lines(folder / name / "validation.jsonl")
            last = (held_out or storage.read_lines(folder / name / "metrics.jsonl") or [{}])[-1]
            if (key := "reward" if "reward" in last else "loss") in last:  # A private stage logs neither.
                figures[f"{name} {'validation' if held_out else 'last'} {key}"] = last[key]
        if isinstance(stage, FidelityStage):
            *_, row = storage.read_json(folder / "private" / name / "report.json")["sets"].values()
            figures |= {f"{name} {title}": row[key]["value"] for key, title in TITLES.items() if key in row}
        path = (private if (private := folder / "private" / name).exists() else folder / name) / "report.json"
        if isinstance(stage, AssessStage):
            *_, row = storage.read_json(path)["methods"].values()
            figures |= {f"{name} {key}": estimate["value"] for key, estimate in row.items()}
        if isinstance(stage, EvaluateStage):
            report = storage.read_json(path)
            last, first_attacker = report["models"][-1], next(iter(report["attackers"].values()))
            row = report["methods"][last] | first_attacker["main"]["methods"].get(last, {})
            figures |= {
                f"{name} {title}": row[key]["value"] for key, title in _SCORES.items() if row.get(key)
            }
            figures[f"{name} withheld"] = row["withheld"]
    return figures


def _over_seeds(results: list[Result]) -> dict[str, list[Result]]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        settings = (f"{key}={_spelled(value)}" for key, value in result["values"].items() if key != "seed")
        groups.setdefault(" ".join(settings) or "all", []).append(result)
    return groups


def _spelled(value: Any) -> str:
    is_plain = isinstance(value, str) and value.split() == [value]
    return value if is_plain else json.dumps(value, ensure_ascii=False)


def _columns(results: list[Result]) -> list[str]:
    return list(dict.fromkeys(name for result in results for name in result["figures"]))


def _estimate(group: list[Result], column: str) -> tuple[float, float | None] | None:
    """The mean and the standard deviation."""
    values = [result["figures"][column] for result in group if column in result["figures"]]
    return (
        (statistics.mean(values), statistics.stdev(values) if len(values) > 1 else None) if values else None
    )


def table(results: list[Result]) -> str:
    rows = []
    for settings, group in _over_seeds(results).items():
        done = sum(result["status"] == "finished" for result in group)
        row = {"settings": _code(settings).replace("|", r"\|"), "runs": f"{done}/{len(group)}"}
        for column in _columns(results):
            estimate = _estimate(group, column)
            row[column] = " ± ".join(f"{x:.3f}" for x in estimate if x is not None) if estimate else "-"
        rows.append(row)
    lines = [tabulate.tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True), ""]
    lines.append("A figure is the mean over seeds, ± their standard deviation.")
    lines += [f"- Point {r['point']} failed: {_code(r['cause'])}" for r in results if r["status"] == "failed"]
    return "\n".join([*lines, ""])


def _code(text: str) -> str:
    """So that nothing in it is read as Markdown."""
    return "`" + " ".join(text.replace("`", "'").split()) + "`"


def plot(results: list[Result]) -> bytes:
    """A panel for each figure, and a row for each setting: its mean, and each seed as a small dot."""
    from matplotlib.figure import Figure

    groups, columns = _over_seeds(results), _columns(results) or ["no run has finished"]
    labels = [textwrap.fill(settings, 48, max_lines=3) for settings in groups]
    figure = Figure((3.5 + 2.2 * len(columns), min(60.0, 1.2 + 0.45 * len(groups))), layout="constrained")
    panels = figure.subplots(1, len(columns), sharey=True, squeeze=False)[0]
    for panel, column in zip(panels, columns, strict=True):
        for row, group in enumerate(groups.values()):
            if estimate := _estimate(group, column):
                seeds = [result["figures"][column] for result in group if column in result["figures"]]
                panel.plot(seeds, [row] * len(seeds), ".", color="0.6")
                panel.errorbar(estimate[0], row, xerr=estimate[1], fmt="o", color="C0", capsize=3)
        panel.set_title(column, fontsize=9)
        panel.locator_params(axis="x", nbins=3)
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(groups)), labels, fontsize=8, parse_math=False)
    panels[0].set_ylim(len(groups) - 0.5, -0.5)
    figure.savefig(image := io.BytesIO(), format="png", dpi=130)
    return image.getvalue()
