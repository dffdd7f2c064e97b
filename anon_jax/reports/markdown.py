"""A report's main tables as Markdown, which is also what the commands print."""

import re
from collections.abc import Mapping, Sequence

import tabulate

from anon_jax.reports import cells
from anon_jax.reports.table import Report

_MARKUP = re.compile(r"[\\`*<|$&~]|\](?=\()|\b_|_\b")


def render(report: Report) -> str:
    parts = [_escaped(report.title)]
    for name, group in report.groups.items():
        if not group.is_detail:
            parts.append("\n".join(map(_escaped, [name, *group.notes])))
            parts.append(grid([list(map(_escaped, line)) for line in cells.pivot(report, name)], "firstrow"))
    return "\n\n".join([*parts, "\n".join(map(_escaped, report.notes))]) + "\n"


def grid(rows: Sequence[Mapping[str, str]] | Sequence[Sequence[str]], headers: str = "keys") -> str:
    return tabulate.tabulate(rows, headers, tablefmt="github", disable_numparse=True)


def _escaped(text: str) -> str:
    return _MARKUP.sub(r"\\\g<0>", " ".join(text.split()))
