"""The Text Anonymization Benchmark: court cases, with the spans that their annotators would mask."""

from typing import Any

from anon_jax.data.records import Record, identity
from anon_jax.datasets.builders import fields
from anon_jax.datasets.builders.base import GITHUB, Builder, File

_SOURCE = f"{GITHUB}/NorskRegnesentral/text-anonymization-benchmark/master"
_SPLIT_OF = {"train": "train", "dev": "validation", "test": "test"}


class Tab(Builder):
    """Cases of the European Court of Human Rights, in their official splits. MIT."""

    FILES = (File("tab/entity_tab_144.jsonl", tuple(f"{_SOURCE}/echr_{part}.json" for part in _SPLIT_OF)),)

    def placed(self) -> list[tuple[str, Record]]:
        return self.read(self.FILES[0], _case)


def _case(row: dict[str, Any]) -> tuple[str, Record]:
    if "annotations" in row:
        about, mentions = row, row["annotations"][min(row["annotations"])]["entity_mentions"]
    else:
        about, mentions = row["metadata"]["provenance"], row["entities"]
    whole = fields.text(row["text"])
    text, trimmed = whole.strip(), len(whole) - len(whole.lstrip())
    spans = set()
    for mention in mentions:
        if not 0 <= mention["start_offset"] <= mention["end_offset"] <= len(whole):
            raise ValueError("a span lies outside the text")
        start, end = (
            max(mention["start_offset"] - trimmed, 0),
            min(mention["end_offset"] - trimmed, len(text)),
        )
        if start < end and mention["identifier_type"] in ("DIRECT", "QUASI"):
            spans.add((start, end, mention["identifier_type"], mention["entity_type"]))
    person = identity(fields.text(about["task"]).rpartition("person:")[2])
    details = {"spans": [list(span) for span in sorted(spans)]}
    return _SPLIT_OF[about["dataset_type"]], Record(text, person, details=details)
