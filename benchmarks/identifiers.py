"""Measures `identifiers.mask` on TAB's court cases, and its and `language.foreign`'s alarms on comments."""

import argparse
import collections
import hashlib
import json
import pathlib
import re
import sys

import tabulate

from anon_jax.anonymization import language
from anon_jax.anonymization.pii import identifiers
from anon_jax.anonymizer.finder import Finder
from anon_jax.anonymizer.hiding import Hiding
from anon_jax.anonymizer.methods import FINDER
from anon_jax.data.entities import Entity
from anon_jax.data.records import SPLITS, Record
from anon_jax.datasets import sources
from anon_jax.errors import UserError
from anon_jax.inference.tagger import Tagger
from anon_jax.models.sharding import MeshShape

_WORD = re.compile(r"[^\W_]+")
_UNINFORMATIVE = {"mr", "mrs", "ms", "miss", "dr", "no", "nos", "the", "of", "and"}


def tag(texts: list[str], cache: pathlib.Path | None) -> list[list[Entity]]:
    keys = [hashlib.sha256(text.encode()).hexdigest() for text in texts]
    known = json.loads(cache.read_text()) if cache and cache.exists() else {}
    if missing := {key: text for key, text in zip(keys, texts, strict=True) if key not in known}:
        readings = Finder(Tagger.load(FINDER, MeshShape().build()), Hiding.named()).read([*missing.values()])
        known |= {key: reading.identifiers for key, reading in zip(missing, readings, strict=True)}
        if cache:
            cache.write_text(json.dumps(known))
    return [[Entity(*entity) for entity in known[key]] for key in keys]


def count(record: Record, found: list[Entity]) -> collections.Counter[str]:
    """A span is gone if no character of an informative word in it remains."""
    text, counts = record.text, collections.Counter[str]()
    masked = {position for start, end, _ in found for position in range(start, end)}
    for word in _WORD.finditer(text):
        counts["words"] += 1
        counts["words masked"] += not masked.isdisjoint(range(*word.span()))
    for start, end, level, kind in record.details["spans"]:
        if level == "DIRECT":
            words = [w for w in _WORD.finditer(text, start, end) if w[0].lower() not in _UNINFORMATIVE]
            is_gone = all(masked.issuperset(range(*word.span())) for word in words)
            for group in ("DIRECT", kind):
                counts[group] += 1
                counts[f"{group} gone"] += is_gone
    return counts


def figures(records: list[Record], found: list[list[Entity]]) -> dict[str, str]:
    total = sum(map(count, records, found), collections.Counter[str]())
    kinds = sorted({span[3] for record in records for span in record.details["spans"] if span[2] == "DIRECT"})
    return {
        "DIRECT gone": f"{total['DIRECT gone'] / total['DIRECT']:.1%}",
        **{kind: f"{total[f'{kind} gone']}/{total[kind]}" for kind in ["DIRECT", *kinds]},
        "words masked": f"{total['words masked'] / total['words']:.1%}",
    }


def alarms(source: str, data_dir: str) -> dict[str, object]:
    texts = [record.text for split in SPLITS for record in sources.load(source, split, data_dir)]
    return {
        "comments": source,
        "count": len(texts),
        "changed without the finder": sum(bool(identifiers.mask(text, []).found) for text in texts),
        "called foreign": sum(map(language.foreign, texts)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data_dir", required=True, help="Holds tab/, synthpai/ and reddit/.")
    parser.add_argument("--cache", type=pathlib.Path, help="A file that keeps the finder's entities.")
    flags = parser.parse_args()
    try:
        records = [r for split in ("validation", "test") for r in sources.load("tab", split, flags.data_dir)]
        texts = [record.text for record in records]
        tagged = tag(texts, flags.cache)
        comments = [alarms(source, flags.data_dir) for source in ("synthpai", "reddit")]
    except UserError as error:
        sys.exit(str(error))
    methods = {
        "the finder alone": tagged,
        "mask without the finder": [identifiers.mask(text, []).found for text in texts],
        "mask": [identifiers.mask(*pair).found for pair in zip(texts, tagged, strict=True)],
    }
    rows = [{f"{len(records)} cases": name, **figures(records, found)} for name, found in methods.items()]
    print(
        *(tabulate.tabulate(table, headers="keys", tablefmt="github") for table in (rows, comments)),
        sep="\n\n",
    )


if __name__ == "__main__":
    main()
