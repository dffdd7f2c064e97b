"""How a report's figures are titled and spelled, in Markdown, HTML and plots alike."""

from collections.abc import Mapping
from typing import Any

from anon_jax.reports.table import Report

_TITLES = {
    "rouge1": "ROUGE-1",
    "rougeL": "ROUGE-L",
    "bleu": "BLEU",
    "top3": "top 3",
    "mauve": "MAUVE",
    "d_js": "d_JS",
    "ifacc": "IFAcc",
    "ifacc_floor": "IFAcc floor",
    "f1": "macro F1",
}
_TEMPLATES = dict.fromkeys(("leak_removed", "unread", "withheld", "invented", "clean"), "{:.0%}")
_TEMPLATES |= dict.fromkeys(("age_left", "occupation_left", "relationship_left"), "{:.0f}")
_TEMPLATES |= dict.fromkeys(("tokens_read", "tokens_written", "words", "runs", "finished"), "{:.0f}")


def title(metric: str) -> str:
    return _TITLES.get(metric, metric.replace("_", " "))


def interval(estimate: Mapping[str, Any] | None, template: str) -> str:
    if estimate is None:
        return "-"
    value = template.format(estimate["value"])
    if estimate.get("low") == estimate.get("high"):
        return value
    return f"{value} [{template.format(estimate['low'])}, {template.format(estimate['high'])}]"


def pivot(report: Report, group: str) -> list[list[str]]:
    """A line of titles, and then a line for each method with a cell for each metric."""
    cells: dict[str, dict[str, str]] = {}
    rows = report.rows_of(group)
    for row in rows:
        template = _TEMPLATES.get(row.metric, f"{{:.{report.digits}f}}")
        cells.setdefault(row.method, {})[row.metric] = interval(row._asdict(), template)
    metrics = list(dict.fromkeys(row.metric for row in rows))
    lines = [[method, *(found.get(metric, "-") for metric in metrics)] for method, found in cells.items()]
    return [["method", *map(title, metrics)], *lines]
