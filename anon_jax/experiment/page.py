"""An evaluation report as one HTML file that loads nothing and runs no script."""

import base64
import difflib
import importlib.resources
import io
import re
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import jinja2

from anon_jax.experiment import report
from anon_jax.experiment.report import Report

MOST_TEXTS = 40
_MOST_ALIGNED = 4000  # Words and gaps. Alignment takes quadratic time at worst.


def render(result: Report, rows: Sequence[Mapping[str, Any]]) -> bytes:
    template = importlib.resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    names = [name for name, row in result["methods"].items() if "round" not in row and name != "original"]
    texts = [
        {
            "leaks": row["leaks"],
            "sides": {name: changes(row["text"], row["rewrites"][name]) for name in names},
        }
        for row in rows[:MOST_TEXTS]
    ]
    page = jinja2.Template(template, autoescape=True).render(
        heading=report.heading(result),
        notes=report.notes(result),
        plot=base64.b64encode(plot(result)).decode(),
        tables=report.tables(result),
        texts=texts,
        total=len(rows),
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


def plot(result: Report) -> bytes:
    """A panel for each attacker. A line joins a method's rounds."""
    from matplotlib.figure import Figure

    attackers, methods = result["attackers"], result["methods"]
    finals = [name for name, row in methods.items() if "round" not in row]
    figure = Figure((5.0 * len(attackers) + 2.5, max(4.0, 0.3 * len(finals))), layout="constrained")
    panels, legend = figure.subplots(1, len(attackers), sharey=True, squeeze=False)[0], {}
    for panel, (title, attack) in zip(panels, attackers.items(), strict=True):
        scores = {k: v["accuracy"] for k, v in attack["main"]["methods"].items() if methods[k]["rouge1"]}
        for number, name in enumerate(finals):
            if name in scores:
                path = [*(other for other in scores if methods[other].get("of") == name), name]
                x, y = [methods[n]["rouge1"]["value"] for n in path], [scores[n]["value"] for n in path]
                panel.plot(x, y, ".-", color=f"C{number}", linewidth=0.8)
                panel.vlines(x[-1], scores[name]["low"], scores[name]["high"], color=f"C{number}", alpha=0.5)
                (legend[name],) = panel.plot(x[-1], y[-1], "osD^v<>P"[number % 8], color=f"C{number}")
        legend["chance"] = panel.axhline(attack["main"]["chance"], color="0.5", linestyle=":")
        panel.set_title(textwrap.fill(title or attack["model"], 50), fontsize=10, parse_math=False)
        panel.set_xlabel("ROUGE-1 (more is kept to the right)")
        panel.grid(alpha=0.25)
    panels[0].set_ylabel("attack accuracy (more private below)")
    labels = [" " + textwrap.fill(name, 32, max_lines=2).replace("$", r"\$") for name in legend]
    figure.legend(legend.values(), labels, loc="outside right upper", fontsize=8, frameon=False)
    figure.savefig(image := io.BytesIO(), format="png", dpi=150)
    return image.getvalue()
