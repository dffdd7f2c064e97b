"""Evidence-guided editing as a method. It needs no teacher, no labels and no training."""

import dataclasses
from collections.abc import Sequence

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.evidence import secrets
from anon_jax.anonymization.evidence.editing import Editor, Tradeoff
from anon_jax.anonymization.evidence.reader import Reader
from anon_jax.anonymization.evidence.topics import Topics
from anon_jax.anonymization.guard import TAGGER, Guard
from anon_jax.anonymization.methods.base import Kit, Trajectory
from anon_jax.data.records import ATTRIBUTES, Record, Round
from anon_jax.inference import text_encoder


@dataclasses.dataclass(frozen=True)
class Evidence(Tradeoff):
    model: str = ""  # It finds the wording.
    attacker: str = ""  # Empty is the same model.
    encoder: str = text_encoder.DEFAULT  # It finds the words of a topic.

    def run(self, records: Sequence[Record], kit: Kit) -> list[Trajectory]:
        texts = [record.text for record in records]
        edited = self._editor(kit, kit.attributes).edit(texts)
        return [Trajectory((Round(text), Round(new))) for text, new in zip(texts, edited, strict=True)]

    def _editor(self, kit: Kit, hide: Sequence[str]) -> Editor:
        reader = Reader(kit.model(self.attacker or self.model))
        topics = Topics(kit.encoder(self.encoder).embed)
        return Editor(kit.model(self.model), reader, topics, tuple(map(secrets.named, hide)), tradeoff=self)


@dataclasses.dataclass(frozen=True)
class Checked(Evidence):
    """All that `anonymize` does, with `model` as its checker."""

    rewriter: str = ""  # A model that first rewrites in one pass. Empty only edits.
    tagger: str = TAGGER

    def run(self, records: Sequence[Record], kit: Kit) -> list[Trajectory]:
        def rewrite(texts: Sequence[str]) -> list[str]:
            return [
                r.text for r in rewriter.rewrite(kit.model(self.rewriter), kit.style(self.rewriter), texts)
            ]

        texts, editor = [record.text for record in records], self._editor(kit, ATTRIBUTES)
        results = Guard(
            rewrite if self.rewriter else None, kit.encoder(self.tagger).entities, editor
        ).anonymize(texts)
        return [
            Trajectory.of(text, rewriter.Rewrite(result.text, result.status, result.reason))
            for text, result in zip(texts, results, strict=True)
        ]
