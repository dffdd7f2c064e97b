"""Entity masking: a tagger's names and places, and patterns for what it does not tag."""

import dataclasses
import re
from collections.abc import Sequence

from anon_jax.anonymization import pieces
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import Trajectory
from anon_jax.data.entities import Entity
from anon_jax.data.records import Record, Round

_PATTERNS = re.compile(
    r"(?P<EMAIL>(?<![\w.+-])[\w.+-]+@[\w-]+(?:\.[\w-]+)+)"
    r"|(?P<URL>\b(?:https?://|www\.)\S*[^\s.,;:!?)])"
    r"|(?P<HANDLE>(?<!\w)(?:@|u/)\w+)"
    r"|(?P<NUMBER>[+$€£]?\d(?:[ .,:/-]?\d)*)"
)


@dataclasses.dataclass(frozen=True)
class Mask:
    encoder: str = "dslim/bert-base-NER"  # A tagger of named entities.

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        texts = [record.text for record in records]
        tagged = zip(texts, context.encoder(self.encoder).entities(texts), strict=True)
        return [Trajectory((Round(text), Round(_masked(text, entities)))) for text, entities in tagged]


def _masked(text: str, entities: list[Entity]) -> str:
    matched = [Entity(*match.span(), str(match.lastgroup)) for match in _PATTERNS.finditer(text)]
    merged: list[Entity] = []
    for entity in sorted([*entities, *matched], key=lambda entity: (entity.start, -entity.end)):
        if merged and entity.start < merged[-1].end:
            merged[-1] = merged[-1]._replace(end=max(entity.end, merged[-1].end))
        else:
            merged.append(entity)
    return pieces.join(text, [(e.start, e.end) for e in merged], [f"[{e.label}]" for e in merged])
