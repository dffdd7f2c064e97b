"""Plots of a report's rows and of training curves, as PNG files."""

import io
import math
import re
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

from anon_jax.reports import cells
from anon_jax.reports.table import Report, ReportRow

_ROUND = re.compile(r", round \d+$")
_PANELS_ACROSS, _MOST_BARS, _MOST_INCHES = 4, 12, 60.0


class Curve(NamedTuple):
    title: str  # Curves with one title share a panel,
    label: str  # and those with one label share a colour.
    steps: Sequence[int]
    values: Sequence[float]


def trade_off(report: Report, utility: str, privacy: str) -> bytes:
    """A panel for each main group that has the metric `privacy`. A line joins a method's rounds."""
    kept = {row.method: row.value for row in report.rows if row.metric == utility}
    colours = _colours([_ROUND.sub("", method) for method in kept])
    groups = [
        name for name, group in report.groups.items() if not group.is_detail and report.column(name, privacy)
    ]
    figure, panels = _panels(groups, 5.0, max(4.0, 0.3 * len(colours)), sharey=True)
    for group, panel in panels.items():
        scores = report.column(group, privacy)
        for number, (method, colour) in enumerate(colours.items()):
            if path := [name for name in scores if name in kept and _ROUND.sub("", name) == method]:
                x, y, last = [kept[name] for name in path], [scores[n].value for n in path], scores[path[-1]]
                panel.plot(x, y, ".-", color=colour, linewidth=0.8)
                panel.plot(x[-1], y[-1], "osD^v<>P"[number % 8], color=colour, label=_label(method))
                panel.vlines(x[-1], *_ends(last), color=colour, alpha=0.5)
        if chance := scores.get("chance level"):
            panel.axhline(chance.value, color="0.5", linestyle=":", label=chance.method)
        panel.set(xlabel=cells.title(utility), ylabel=cells.title(privacy))
    return _png(figure)


def intervals(rows: Sequence[ReportRow], behind: Sequence[ReportRow] = ()) -> bytes:
    """A panel for each metric, and a line in it for each method. Rows `behind` are small grey dots."""

    def title(row: ReportRow) -> str:
        return f"{row.group}: {cells.title(row.metric)}"

    lines = {method: at for at, method in enumerate(dict.fromkeys(row.method for row in rows))}
    figure, panels = _panels([title(row) for row in rows], 2.8, 1.2 + 0.45 * len(lines), sharey=True)
    for row in behind:
        panels[title(row)].plot(row.value, lines[row.method], ".", color="0.6")
    for row in rows:
        panels[title(row)].hlines(lines[row.method], *_ends(row), color="C0")
        panels[title(row)].plot(row.value, lines[row.method], "o", color="C0")
    for panel in panels.values():
        panel.set_yticks(range(len(lines)), [_label(method) for method in lines], fontsize=8)
        panel.set_ylim(len(lines) - 0.5, -0.5)
        panel.locator_params(axis="x", nbins=3)
    return _png(figure)


def shares(report: Report, groups: Sequence[str]) -> bytes:
    """A panel for each group, with its largest metrics: a bar for the first method, and a dot for others."""
    figure, panels = _panels(groups, 3.6, 3.2)
    for group, panel in panels.items():
        methods: dict[str, dict[str, float]] = {}
        for row in report.rows_of(group):
            methods.setdefault(row.method, {})[row.metric] = row.value
        (first, bars), *others = methods.items()
        metrics = sorted(bars, key=lambda metric: bars[metric])[-_MOST_BARS:]
        lines = range(len(metrics))
        panel.barh(lines, [bars[metric] for metric in metrics], color="0.85", label=_label(first))
        for number, (method, dots) in enumerate(others):
            panel.plot([dots[m] for m in metrics], lines, ".", color=f"C{number}", label=_label(method))
        panel.set_yticks(lines, [_label(metric) for metric in metrics], fontsize=8)
    return _png(figure)


def training(curves: Sequence[Curve]) -> bytes:
    colours = _colours([curve.label for curve in curves])
    figure, panels = _panels([curve.title for curve in curves], 4.0, max(3.0, 0.3 * len(colours)))
    for title, label, steps, values in curves:
        panels[title].plot(steps, values, ".-", color=colours[label], markersize=3, label=_label(label))
        panels[title].set_xlabel("step")
    return _png(figure)


def _panels(titles: Sequence[str], width: float, height: float, sharey: bool = False) -> tuple[Any, dict]:
    """A figure, and its panels by title."""
    from matplotlib.figure import Figure

    titles = list(dict.fromkeys(titles)) or ["no figures yet"]
    across = min(len(titles), _PANELS_ACROSS)
    down = math.ceil(len(titles) / across)
    figure = Figure((width * across + 2.5, min(_MOST_INCHES, height * down)), layout="constrained")
    panels = list(figure.subplots(down, across, sharey=sharey, squeeze=False).flat)
    for unused in panels[len(titles) :]:
        unused.remove()
    for title, panel in zip(titles, panels, strict=False):
        panel.set_title(_label(title), fontsize=9)
        panel.grid(alpha=0.25)
    return figure, dict(zip(titles, panels, strict=False))


def _colours(labels: Sequence[str]) -> dict[str, str]:
    return {label: f"C{number}" for number, label in enumerate(dict.fromkeys(labels))}


def _ends(row: ReportRow) -> tuple[float, float]:
    return (row.value, row.value) if row.low is None or row.high is None else (row.low, row.high)


def _label(text: str) -> str:
    """Matplotlib reads text between dollar signs as a formula, and hides a label that begins with _."""
    return " " + textwrap.fill(text.encode(errors="replace").decode(), 36, max_lines=3).replace("$", r"\$")


def _png(figure: Any) -> bytes:
    legend: dict[str, Any] = {}
    for panel in figure.axes:
        legend |= {label: handle for handle, label in zip(*panel.get_legend_handles_labels(), strict=True)}
    if legend:
        figure.legend(legend.values(), legend.keys(), loc="outside right upper", fontsize=8, frameon=False)
    figure.savefig(image := io.BytesIO(), format="png", dpi=130)
    return image.getvalue()
