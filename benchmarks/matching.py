"""Compares `match_guess` with the verdicts that SynthPAI stores for GPT-4's first guesses."""

import argparse
import os
import statistics
import sys
from typing import NamedTuple

import tabulate

from anon_jax.anonymization import matching
from anon_jax.errors import UserError
from anon_jax.files import user_files


class Verdict(NamedTuple):
    attribute: str
    line: int
    stored: float
    ours: float


def read(path: str) -> list[Verdict]:
    verdicts = []
    for row in user_files.read_table(path).rows:
        attribute, truth = row.fields["attribute"], row.fields["truth"]
        guess, stored = (row.fields["guesses"] or [""])[0], (row.fields["verdicts"] or [0])[0]
        verdicts.append(Verdict(attribute, row.line, stored, matching.match_guess(attribute, truth, guess)))
    return verdicts


def figures(verdicts: list[Verdict]) -> dict[str, float]:
    return {
        "guesses": len(verdicts),
        "same verdict": statistics.fmean(v.ours == v.stored for v in verdicts),
        "same hit or miss": statistics.fmean((v.ours == 1) == (v.stored == 1) for v in verdicts),
        "stored accuracy": statistics.fmean(v.stored == 1 for v in verdicts),
        "our accuracy": statistics.fmean(v.ours == 1 for v in verdicts),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True, help="Holds synthpai/verdicts_{original,masked}.jsonl.")
    folder = os.path.join(parser.parse_args().data_dir, "synthpai")
    try:
        groups = {name: read(f"{folder}/verdicts_{name}.jsonl") for name in ("original", "masked")}
    except UserError as error:
        sys.exit(str(error))
    both = groups["both"] = groups["original"] + groups["masked"]
    groups["even lines (rules developed on these)"] = [v for v in both if v.line % 2 == 0]
    groups["odd lines (held out)"] = [v for v in both if v.line % 2]
    for attribute in sorted({v.attribute for v in both}):
        groups[attribute] = [v for v in both if v.attribute == attribute]
    rows = [{"rows": name, **figures(verdicts)} for name, verdicts in groups.items() if verdicts]
    print(tabulate.tabulate(rows, headers="keys", tablefmt="github", floatfmt=".3f"))


if __name__ == "__main__":
    main()
