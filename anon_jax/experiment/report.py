"""An evaluation report as tables, and as Markdown."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import tabulate

from anon_jax.anonymization.evaluation import HARD, MINIMUM_PAIRS

Report = Mapping[str, Any]

_RATES = {"top3": ("top 3", "{:.2f}"), "unread": ("unread attacks", "{:.0%}")}
_RATINGS = {"readability": "{:.1f}", "meaning": "{:.1f}", "clean": "{:.0%}", "unread": "{:.0%}"}
_KEPT = {"rouge1": "ROUGE-1", "rougeL": "ROUGE-L", "bleu": "BLEU", "similarity": "similarity"}


class Table(NamedTuple):
    title: str
    rows: list[dict[str, str]]
    notes: Sequence[str] = ()
    is_detail: bool = False  # Left out of the short form.


def heading(report: Report) -> str:
    return f"{', '.join(report['data'])} ({report['split']}): {report['texts']} texts"


def notes(report: Report) -> list[str]:
    found = ["Brackets hold 95% intervals. A withheld text counts as unprotected."]
    if "builtin" in report["data"]:
        found.append("The built-in corpus is model-written, and easier than real text.")
    return found


def tables(report: Report) -> Iterator[Table]:
    for name, attack in report["attackers"].items():
        title = f"Attacker: {name or attack['model']}"
        title += f", up to {attack['options']} options" if attack["options"] else ""
        yield _privacy(title, attack, attack["main"], report)
        if attack["hard"]:
            title_of_hard = f"{title}; hardness {HARD} and up"
            yield _privacy(title_of_hard, attack, attack["hard"], report)._replace(is_detail=True)
        yield _by_attribute(f"{title}; accuracy on each attribute", attack["main"])
    rows = [
        {
            "text": name,
            **{title: interval(row[key], "{:.2f}") for key, title in _KEPT.items() if key in row},
            "withheld": f"{row['withheld']:.0%}",
            "invented": f"{row['invented']['value']:.0%}" if row["invented"] else "-",
            "stated age, job, status left": ", ".join(
                f"{s['survive']}/{s['of']}" for s in row["stated"].values()
            ),
            "tokens a text, in + out": "{read:.0f} + {written:.0f}".format(**row["tokens"])
            if "tokens" in row
            else "",
        }
        for name, row in report["methods"].items()
    ]
    yield Table("Utility and cost", rows)
    for judge in report["judges"]:
        rows = [
            {"text": name}
            | {key: interval(row["judges"][judge][key], template) for key, template in _RATINGS.items()}
            for name, row in report["methods"].items()
        ]
        yield Table(f"Judge: {judge}", rows)


def _privacy(title: str, attack: Report, section: Report, report: Report) -> Table:
    rows = [
        {
            "text": name,
            "attack accuracy": interval(row["accuracy"], "{:.2f}"),
            **{
                label: interval(row[key], template) for key, (label, template) in _RATES.items() if key in row
            },
            "leak removed": interval(row["leak_removed"], "{:.0%}") if name != "original" else "",
            "ROUGE-1": interval(report["methods"][name]["rouge1"], "{:.2f}"),
            "overall": "-" if row["overall"] is None else f"{row['overall']:.2f}",
        }
        for name, row in section["methods"].items()
    ]
    remarks = {
        f"{section['pairs']} pairs on {', '.join(section['exposed'] or section['attributes'])}."
        f" Chance is {section['chance']:.2f}, and the no-text prior {section['prior']:.2f}.": True,
        "The attacker beats its prior on no attribute, so there is no leak to measure.": not section[
            "exposed"
        ],
        f"With under {MINIMUM_PAIRS} pairs, these figures are rough.": section["pairs"] < MINIMUM_PAIRS,
        "This attacker gave a reward or guided a method, and so flatters it.": attack.get("is_insider"),
    }
    return Table(title, rows, [remark for remark, applies in remarks.items() if applies])


def _by_attribute(title: str, section: Report) -> Table:
    columns = {f"{name} ({found['pairs']})": found for name, found in section["attributes"].items()}
    rows = [{"text": "no text"} | {name: f"{found['prior']:.2f}" for name, found in columns.items()}]
    for method in section["methods"]:
        rows.append({"text": method} | {name: f"{c['accuracy'][method]:.2f}" for name, c in columns.items()})
    return Table(title, rows, is_detail=True)


def render(report: Report) -> str:
    parts = [heading(report)]
    for table in tables(report):
        if not table.is_detail:
            parts += ["\n".join([table.title, *table.notes]), grid(table.rows)]
    return "\n\n".join([*parts, "\n".join([*notes(report), ""])])


def grid(rows: Sequence[Mapping[str, str]]) -> str:
    return tabulate.tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)


def render_rewrites(rows: Sequence[Mapping[str, Any]], method: str) -> str:
    return "".join(
        f"\nbefore: {row['text']}\nafter:  {row['rewrites'][method] or '(withheld)'}\n" for row in rows
    )


def interval(estimate: Mapping[str, float] | None, template: str) -> str:
    if estimate is None:
        return "-"
    value, low, high = (template.format(estimate[key]) for key in ("value", "low", "high"))
    return value if low == high else f"{value} [{low}, {high}]"
