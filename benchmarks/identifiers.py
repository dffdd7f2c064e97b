"""Compares `hide=none` with Presidio: the identifiers that go, and the words that go with them."""

import argparse
import collections
import difflib
import hashlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tabulate

import anon_jax
from anon_jax.anonymizer.pipeline import FOREIGN, Result
from anon_jax.data.records import Record
from anon_jax.datasets import sources
from anon_jax.errors import UserError, require
from anon_jax.files import user_files

Span = tuple[int, int]

_WORD = re.compile(r"[^\W_]+")
_UNINFORMATIVE = {"mr", "mrs", "ms", "miss", "dr", "no", "nos", "the", "of", "and"}
_ENGINES = ("spacy", "transformers")
_NOT_OURS = {"DATE_TIME", "NRP", "LOCATION", "AGE"}
_LEFT_OUT = {
    "all types": set[str](),
    "our types": _NOT_OURS,
    "our types but organisations": {*_NOT_OURS, "ORGANIZATION"},
}
# Presidio's default; one above its weakest patterns; and the highest that keeps a phone number with no label.
_THRESHOLDS = (0, 0.05, 0.4)


class Case(NamedTuple):
    text: str
    gone: dict[str, list[Span]]  # The identifiers in groups. A case must lose the first group to pass.
    annotated: list[Span]  # No word in these is masked wrongly.
    stays: list[list[Span]]  # The places of each phrase that must stay in one of them.


def court_case(record: Record) -> Case:
    spans = record.details["spans"]  # DIRECT and QUASI. Annotators ask for no other to be masked.
    gone = {
        group: [(start, end) for start, end, *labels in spans if group in labels]
        for group in ("DIRECT", "PERSON", "CODE")
    }
    return Case(record.text, gone, [(start, end) for start, end, *_ in spans], [])


def written_cases(path: str) -> Iterator[Case]:
    table = user_files.read_table(path)
    for row, text in zip(table.rows, table.texts("text"), strict=True):
        gone, stays = (_places(text, row.fields.get(key), table.place(row)) for key in ("gone", "stays"))
        spans = [span for places in gone for span in places]
        yield Case(text, {"identifiers": spans}, spans, stays)


def _places(text: str, phrases: Any, where: str) -> list[list[Span]]:
    is_sound = isinstance(phrases, list) and all(isinstance(p, str) and p and p in text for p in phrases)
    require(is_sound, f"{where}: `gone` and `stays` must be lists of phrases in the text")
    return [[found.span() for found in re.finditer(re.escape(phrase), text)] for phrase in phrases]


def count(case: Case, found: Sequence[Span]) -> collections.Counter[str]:
    """An identifier is gone if no character of an informative word in it remains."""
    masked, annotated, counts = _positions(found), _positions(case.annotated), collections.Counter[str]()
    for word in _WORD.finditer(case.text):
        if annotated.isdisjoint(characters := range(*word.span())):
            counts["other words"] += 1
            counts["other words masked"] += not masked.isdisjoint(characters)
    for group, spans in case.gone.items():
        for span in spans:
            words = [w.span() for w in _WORD.finditer(case.text, *span) if w[0].lower() not in _UNINFORMATIVE]
            counts[group] += 1
            counts[f"{group} gone"] += masked >= _positions(words)
    for places in case.stays:
        counts["stays"] += 1
        counts["stays lost"] += not any(masked.isdisjoint(range(*span)) for span in places)
    first = next(iter(case.gone))
    counts["cases"] = 1
    counts["cases passed"] += counts[f"{first} gone"] == counts[first] and not counts["stays lost"]
    return counts


def _positions(spans: Sequence[Span]) -> set[int]:
    return {position for span in spans for position in range(*span)}


def figures(cases: list[Case], found: list[list[Span]]) -> dict[str, str]:
    total = sum((count(*pair) for pair in zip(cases, found, strict=True)), collections.Counter[str]())
    shares = [("cases", "passed"), *((group, "gone") for group in cases[0].gone)]
    return {
        f"{name} {verb}": _share(total[f"{name} {verb}"], total[name])
        for name, verb in (*shares, ("other words", "masked"), ("stays", "lost"))
        if total[name]
    }


def _share(part: int, whole: int) -> str:
    return f"{part}/{whole} ({part / whole:.1%})"


def removed(text: str, result: Result) -> list[Span]:
    """Besides its spans, we lose a text that is withheld, and a passage in another language."""
    spans = [(start, end) for start, end, _ in result.spans]
    if result.status == "withheld" or FOREIGN in result.text:
        words = [*_WORD.finditer(text)]
        matcher = difflib.SequenceMatcher(None, [w[0] for w in words], _WORD.findall(result.text), False)
        for change, start, end, *_ in matcher.get_opcodes():
            if change != "equal":
                spans += [word.span() for word in words[start:end]]
    return spans


def presidio(texts: list[str], engine: str, python: str | None, folder: Path) -> list[list[Any]]:
    """Each text's spans, with their types and scores. They are saved by the text's hash as they come."""
    path, keys = folder / f"presidio-{engine}.jsonl", [hashlib.sha256(t.encode()).hexdigest() for t in texts]
    known = dict(map(json.loads, path.read_text().splitlines())) if path.exists() else {}
    if missing := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
        require(python, f"{path} lacks {len(missing)} texts; name Presidio's Python as --presidio")
        folder.mkdir(parents=True, exist_ok=True)
        command = [str(python), "-I", str(Path(__file__).with_name("presidio_spans.py")), engine]
        pipe = subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as child, path.open("a") as saved:
            assert child.stdin and child.stdout
            with child.stdin:
                json.dump([*missing.values()], child.stdin)
            for key, line in zip(missing, child.stdout, strict=False):
                known[key] = json.loads(line)
                print(json.dumps([key, known[key]]), file=saved, flush=True)
        require(child.returncode == 0, f"Presidio's {engine} engine failed")
    return [known[key] for key in keys]


def presidio_settings(engine: str, found: list[list[Any]]) -> Iterator[tuple[str, list[list[Span]]]]:
    for types, left_out in _LEFT_OUT.items():
        for least in _THRESHOLDS:
            kept = [
                [(start, end) for start, end, kind, score in spans if kind not in left_out and score >= least]
                for spans in found
            ]
            yield f"Presidio, {engine}, {types}, scores from {least}", kept


def compare(flags: argparse.Namespace) -> Iterator[str]:
    """A table for each set of cases."""
    sets = {Path(path).name: [*written_cases(path)] for path in flags.cases}
    if flags.data_dir:
        sets["TAB"] = [court_case(r) for s in flags.splits for r in sources.load("tab", s, flags.data_dir)]
    require(sets and all(sets.values()), "give some cases, with --data_dir or --cases")
    anonymizer = anon_jax.Anonymizer(hide=["none"]) if "ours" in flags.systems else None
    for name, every in sets.items():
        cases, found = every[: flags.limit], {}
        texts = [case.text for case in cases]
        if anonymizer:
            found["anon_jax"] = [*map(removed, texts, anonymizer.anonymize(texts))]
        for engine in (engine for engine in _ENGINES if engine in flags.systems):
            found.update(presidio_settings(engine, presidio(texts, engine, flags.presidio, flags.spans)))
        rows = [{name: system, **figures(cases, spans)} for system, spans in found.items()]
        yield tabulate.tabulate(rows, headers="keys", tablefmt="github")


def main() -> None:
    parser, systems = argparse.ArgumentParser(description=__doc__), ["ours", *_ENGINES]
    parser.add_argument("--data_dir", help="Holds tab/.")
    parser.add_argument("--splits", nargs="+", default=["validation", "test"], help="Of TAB.")
    parser.add_argument("--cases", nargs="+", default=[], help="JSONL files with `text`, `gone` and `stays`.")
    parser.add_argument("--limit", type=int, help="The most cases of each set.")
    parser.add_argument("--systems", nargs="+", choices=systems, default=systems)
    parser.add_argument("--presidio", help="The Python of an environment that has Presidio.")
    parser.add_argument("--spans", type=Path, required=True, help="A folder that keeps Presidio's spans.")
    try:
        for table in compare(parser.parse_args()):
            print(table, end="\n\n", flush=True)
    except UserError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
