"""A report as one HTML file that loads nothing and runs no script."""

import base64
import difflib
import importlib.resources
import re
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from anon_jax.reports import cells
from anon_jax.reports.table import Report

_MOST_TEXTS = 40
_MOST_ALIGNED = 4000  # Words and gaps. Alignment takes quadratic time at worst.


def render(
    report: Report,
    plots: Mapping[str, bytes],
    rewrites: Sequence[Mapping[str, Any]] = (),
    samples: Mapping[str, Sequence[str]] | None = None,
) -> bytes:
    """`plots` are PNG files by caption, `rewrites` the rows of rewrites.jsonl, and `samples` texts by set."""
    template = importlib.resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(template, autoescape=True).render(
        report=report,
        tables={name: cells.pivot(report, name) for name in report.groups},
        plots={caption: base64.b64encode(image).decode() for caption, image in plots.items()},
        texts=rewrites[:_MOST_TEXTS],
        total=len(rewrites),
        samples=samples or {},
        changes=changes,
    )
    return page.encode(errors="replace")


def changes(original: str, rewrite: str | None) -> list[list[tuple[str, bool]]]:
    """Each text as runs, and whether a run is missing from the other."""
    sides = [re.findall(r"\w+|\W", text) for text in (original, rewrite or "")]
    if rewrite is None or max(map(len, sides)) > _MOST_ALIGNED:
        return [[(text, False)] if text else [] for text in (original, rewrite)]
    edits = difflib.SequenceMatcher(str.isspace, sides[0], sides[1], autojunk=False).get_opcodes()
    return [
        [("".join(sides[0][i:j]), kind != "equal") for kind, i, j, _, _ in edits if i < j],
        [("".join(sides[1][i:j]), kind != "equal") for kind, _, _, i, j in edits if i < j],
    ]
