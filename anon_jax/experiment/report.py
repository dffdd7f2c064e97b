"""An evaluation report as text, with a Markdown table."""

from collections.abc import Mapping, Sequence
from typing import Any

import tabulate

from anon_jax.anonymization.evaluation import MINIMUM_PAIRS


def render(report: Mapping[str, Any]) -> str:
    rows = [
        {
            "text": name,
            "attack accuracy": _interval(row["accuracy"], "{:.2f}"),
            "leak removed": _interval(row["leak_removed"], "{:.0%}") if name != "original" else "",
            "ROUGE-1": _interval(row["rouge1"], "{:.2f}"),
            **({"similarity": _interval(row["similarity"], "{:.2f}")} if "similarity" in row else {}),
            "withheld": f"{row['withheld']:.0%}",
            "invented": f"{row['invented']['value']:.0%}" if row["invented"] else "-",
            "stated age, job, status left": ", ".join(
                f"{s['survive']}/{s['of']}" for s in row["stated"].values()
            ),
        }
        for name, row in report["methods"].items()
    ]
    lines = [
        f"{', '.join(report['data'])} ({report['split']}): {report['texts']} texts, {report['pairs']} pairs"
        f" on {', '.join(report['exposed'] or report['attributes'])}",
        f"Attacker: {report['attacker']}, up to {report['options']} options."
        f" Chance is {report['chance']:.2f}, and the no-text prior {report['prior']:.2f}.",
        "",
        tabulate.tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True),
        "",
        "Brackets hold 95% intervals. A withheld text counts as unprotected.",
    ]
    cautions = {
        "The attacker beats its prior on no attribute, so there is no leak to measure.": not report[
            "exposed"
        ],
        f"With under {MINIMUM_PAIRS} pairs, these figures are rough.": report["pairs"] < MINIMUM_PAIRS,
        "This attacker also gave the reward, so it flatters GRPO.": report.get("attacker_gave_reward"),
        "The built-in corpus is generated, and easier than real text.": "builtin" in report["data"],
    }
    return "\n".join([*lines, *(caution for caution, applies in cautions.items() if applies), ""])


def render_rewrites(rows: Sequence[Mapping[str, Any]], method: str) -> str:
    return "".join(
        f"\nbefore: {row['text']}\nafter:  {row['rewrites'][method] or '(withheld)'}\n" for row in rows
    )


def _interval(estimate: Mapping[str, float] | None, style: str) -> str:
    if estimate is None:
        return "-"
    value, low, high = (style.format(estimate[key]) for key in ("value", "low", "high"))
    return value if low == high else f"{value} [{low}, {high}]"
