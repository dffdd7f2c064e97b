"""A fidelity report as a table, and as one HTML file that loads nothing and runs no script."""

import base64
import importlib.resources
import io
import textwrap
from typing import Any

import jinja2
import tabulate

from anon_jax.synthesis.fidelity import REAL, TITLES

Report = dict[str, Any]
_MOST_BARS = 12


def tables(report: Report) -> dict[str, list[dict[str, str]]]:
    """By caption."""
    sets = report["sets"]
    floors = {"text": "no training text"} | {TITLES[key]: f"{x:.3f}" for key, x in report["floors"].items()}
    main = [{"text": name, "words": f"{row['words']:.0f}"} | _cells(row) for name, row in sets.items()]
    own = [{"text": name} | _cells(row["as_labelled"]) for name, row in sets.items() if "as_labelled" in row]
    found = {"": [*main, floors], "As read by the rules or model that label text and give rewards:": own}
    return {
        caption: [{title: row.get(title, "") for title in table[0]} for row in table if len(row) > 1]
        for caption, table in found.items()
        if table
    }


def notes(report: Report) -> list[str]:
    lines = [
        "These figures read real text, and are outside the privacy guarantee.",
        f"Each set has {report['texts']} texts. The first row is what a faithful generator would score.",
        f"MAUVE uses {report['encoder']}, {report['context']} tokens at a time.",
    ]
    if "target" in report:
        lines.append(
            f"Fields are read by {report['extractor']}, whose own d_JS from the real labels is"
            f" {report['extraction_error']:.3f}. F1 is for {report['target']}."
        )
    if report["is_insider"]:
        lines.append("That extractor also gave labels or rewards, so IFAcc flatters.")
    return lines


def text(report: Report) -> str:
    blocks = [
        f"{caption}\n\n{tabulate.tabulate(rows, 'keys', 'github', disable_numparse=True)}".strip()
        for caption, rows in tables(report).items()
    ]
    return "\n\n".join([*blocks, "\n".join(notes(report))])


def page(report: Report) -> bytes:
    template = importlib.resources.files(__package__).joinpath("fidelity.html").read_text(encoding="utf-8")
    plots = [base64.b64encode(image).decode() for image in (_scores(report), _shares(report)) if image]
    rendered = jinja2.Template(template, autoescape=True).render(
        notes=notes(report), tables=tables(report), plots=plots, sets=report["sets"]
    )
    return rendered.encode(errors="replace")


def _cells(row: dict[str, Any]) -> dict[str, str]:
    cells = {title: _figure(row[key]) for key, title in TITLES.items() if key in row}
    if "ifacc" in row:
        cells["IFAcc floor"] = f"{row['ifacc_floor']:.3f}"
        cells["d_JS: features, generation"] = f"{row['feature_error']:.3f}, {row['generation_error']:.3f}"
    return cells


def _figure(x: dict[str, float]) -> str:
    return f"{x['value']:.3f}" + (f" [{x['low']:.3f}, {x['high']:.3f}]" if "low" in x else "")


def _scores(report: Report) -> bytes:
    """A panel for each metric. A dashed line marks real text, and a dotted one the floor."""
    sets = report["sets"]
    keys = [key for key in TITLES if key in sets[REAL]]
    figure, panels = _panels(len(keys), 1.2 + 0.35 * len(sets), sharey=True)
    for panel, key in zip(panels, keys, strict=True):
        for at, row in enumerate(sets.values()):
            if x := row.get(key):
                panel.hlines(at, x.get("low", x["value"]), x.get("high", x["value"]), color=f"C{at}")
                panel.plot(x["value"], at, "o", color=f"C{at}")
        panel.axvline(sets[REAL][key]["value"], color="0.5", linestyle="--")
        if (floor := (report["floors"] | {"ifacc": sets[REAL].get("ifacc_floor")}).get(key)) is not None:
            panel.axvline(floor, color="0.5", linestyle=":")
        panel.set_title(TITLES[key] + (" (lower is better)" if key == "d_js" else ""), fontsize=10)
    panels[0].set_yticks(range(len(sets)), [_short(name) for name in sets], parse_math=False)
    panels[0].set_ylim(len(sets) - 0.5, -0.5)
    return _png(figure)


def _shares(report: Report) -> bytes:
    """How often each value is read: a bar for the real text, and a dot for each set."""
    if not (fields := list(report.get("shares", ()))):
        return b""
    figure, panels = _panels(len(fields), 3.2)
    for panel, field in zip(panels, fields, strict=True):
        real = report["shares"][field]
        values = sorted(real, key=real.get)[-_MOST_BARS:]
        panel.barh(range(len(values)), [real[value] for value in values], color="0.85")
        for at, row in enumerate(report["sets"].values()):
            panel.plot(
                [row["shares"][field][value] for value in values], range(len(values)), ".", color=f"C{at}"
            )
        panel.set_yticks(
            range(len(values)), [_short(value) for value in values], fontsize=8, parse_math=False
        )
        panel.set_title(field, fontsize=10, parse_math=False)
    return _png(figure)


def _panels(count: int, height: float, sharey: bool = False) -> tuple[Any, list[Any]]:
    from matplotlib.figure import Figure

    columns = count if sharey else min(count, 4)
    lines = -(-count // columns)
    figure = Figure((2.8 * columns + 1.5, height * lines), layout="constrained")
    panels = list(figure.subplots(lines, columns, sharey=sharey, squeeze=False).flat)
    for unused in panels[count:]:
        unused.remove()
    return figure, panels[:count]


def _short(name: str) -> str:
    return textwrap.fill(name, 28, max_lines=2)


def _png(figure: Any) -> bytes:
    figure.savefig(image := io.BytesIO(), format="png", dpi=150)
    return image.getvalue()
