"""The default anonymizer: its time for one line and for a comment, and what it leaves of neutral texts."""

import argparse
import os
import tempfile
import time
from pathlib import Path

import tabulate

import anon_jax
from anon_jax.datasets import sources
from benchmarks import scaling

_LINE = "My wife and I moved from Belgrade to Casablanca last spring, and I still miss the winters.\n"
_COMMENT_WORDS = 110


def one_line(*flags: str) -> str:
    """The second of two commands, which finds the caches warm."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in.txt").write_text(_LINE)
        arguments = ["anonymize", f"--input={folder}/in.txt", *flags]
        scaling.run(arguments, os.environ)
        measured = scaling.run(arguments, os.environ)
    return f"{measured.seconds:.1f} s, {measured.peak_gb:.2f} GB"


def a_comment(anonymizer: anon_jax.Anonymizer, texts: list[str], count: int) -> str:
    """The second of two batches."""
    anonymizer.anonymize(texts[count : 2 * count])
    started = time.process_time()
    anonymizer.anonymize(texts[:count])
    words = sum(len(text.split()) for text in texts[:count])
    return f"{(time.process_time() - started) * _COMMENT_WORDS / words:.1f} CPU s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", default="")
    parser.add_argument("--comments", type=int, default=12)
    flags = parser.parse_args()
    comments = [record.text for record in sources.load("reddit", "train", flags.data_dir)]
    neutral = [r.text for r in sources.load(str(Path(__file__).with_name("data") / "neutral.jsonl"), "test")]
    rows = []
    for replace in ("rewrite", "tags"):
        row = {"--replace": replace, "a fresh command, one line": one_line(f"--replace={replace}")}
        anonymizer = anon_jax.Anonymizer(replace=replace)
        row[f"a comment of {_COMMENT_WORDS} words"] = a_comment(anonymizer, comments, flags.comments)
        same = sum(
            result.text == text for result, text in zip(anonymizer.anonymize(neutral), neutral, strict=True)
        )
        rows.append(row | {"neutral texts unchanged": f"{same} of {len(neutral)}"})
    print(tabulate.tabulate(rows, headers="keys", tablefmt="github"))


if __name__ == "__main__":
    main()
