"""The default anonymizer: its time for one line and for a comment, and what it leaves of neutral texts.

With --many_rows, the time and memory that `--hide=none` takes for a file of short rows.
"""

import argparse
import os
import random
import re
import tempfile
import time
from pathlib import Path

import sentencex
import tabulate

import anon_jax
from anon_jax.datasets import sources
from anon_jax.datasets.corpus import markup
from anon_jax.files import user_files
from benchmarks import scaling

_LINE = "My wife and I moved from Belgrade to Casablanca last spring, and I still miss the winters.\n"
_COMMENT_WORDS = 110
_ROW_COUNTS, _ROW_WORDS = (1_000, 10_000), range(9, 25)
_PROGRESS = re.compile(r"\d+ of \d+ rows")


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


def short_rows(count: int) -> list[str]:
    """Distinct sentences of our corpus, since a repeated text is read only once."""
    sentences = (
        " ".join(s.split()) for entry in markup.entries() for s in sentencex.segment("en", entry.text)
    )
    return random.Random(0).sample(sorted({s for s in sentences if len(s.split()) in _ROW_WORDS}), count)


def many_rows(count: int) -> dict[str, object]:
    """A fresh command, whose standard error is no terminal."""
    texts = short_rows(count)
    with tempfile.TemporaryDirectory() as folder:
        user_files.write_table(f"{folder}/in.csv", "csv", ({"text": text} for text in texts))
        arguments = ["anonymize", "--hide=none", f"--input={folder}/in.csv", f"--output={folder}/out.csv"]
        measured = scaling.run(arguments, os.environ)
    return {
        "rows": count,
        "words a row": round(sum(len(text.split()) for text in texts) / count, 1),
        "seconds": round(measured.seconds),
        "peak GB": round(measured.peak_gb, 2),
        "programs compiled": measured.compiled,
        "progress lines": len(_PROGRESS.findall(measured.log)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", default="")
    parser.add_argument("--comments", type=int, default=12)
    parser.add_argument("--many_rows", action="store_true")
    flags = parser.parse_args()
    if flags.many_rows:
        print(tabulate.tabulate([*map(many_rows, _ROW_COUNTS)], headers="keys", tablefmt="github"))
        return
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
