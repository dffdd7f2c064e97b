"""Our own corpus as records."""

import hashlib
import json
from typing import Any

from anon_jax.data import rounds
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.datasets.builders.base import Builder, File
from anon_jax.datasets.corpus import markup


class Builtin(Builder):
    """Model-written texts of ten genres, with model-labelled cues, replacements and identifiers."""

    FILES = ()
    FOLDER = "texts"

    @classmethod
    def identity(cls, local_files: dict[File, list[str]]) -> bytes:
        return "\0".join(markup.files(cls.FOLDER)).encode()

    def placed(self) -> list[tuple[str, Record]]:
        return [(_split(entry.persona), _record(entry)) for entry in markup.entries(self.FOLDER)]


class BuiltinHard(Builtin):
    """Texts of the kinds that a finder trained on `builtin` gets wrong: dialect, hints, and bare names."""

    FOLDER = "hard"


class BuiltinDrafts(Builtin):
    """Marked sentences, each with a rewriter's drafts, a model's verdicts on them, and the best rewrite."""

    FOLDER = "drafts"

    def placed(self) -> list[tuple[str, Record]]:
        rows = [json.loads(line) for content in markup.files(self.FOLDER) for line in content.splitlines()]
        return [(_split(row["author"]), Record(**row)) for row in rows]


class BuiltinTrajectories(Builtin):
    """Short comments that a frontier model wrote, attacked, rewrote and rated, round by round."""

    FOLDER = "trajectories"

    def placed(self) -> list[tuple[str, Record]]:
        rows = [json.loads(line) for content in markup.files(self.FOLDER) for line in content.splitlines()]
        return [(_split(row["author"], held_out=16, tested=4), _with_rounds(row)) for row in rows]


class BuiltinSamples(BuiltinTrajectories):
    """Some of those comments. The later rounds are a small model's samples, which a frontier model rated."""

    FOLDER = "samples"


def _with_rounds(row: dict[str, Any]) -> Record:
    versions = rounds.from_json(row["rounds"])
    leaks, rewrite = tuple(row["leaks"]), row.get("rewrite")
    return Record(versions[0].text, row["author"], row["profile"], leaks, rewrite, rounds=versions)


def _split(persona: str, held_out: int = 8, tested: int = 4) -> str:
    """Both shares are percentages."""
    percentile = int(hashlib.sha256(persona.encode()).hexdigest(), 16) % 100
    return "train" if percentile < 100 - held_out else "validation" if percentile < 100 - tested else "test"


def _record(entry: markup.Entry) -> Record:
    """The rewrite hides the eight attributes. Identifiers stay in it, since masking is a step of its own."""
    cues = [found for found in entry.annotations if not set(found.labels).isdisjoint(ATTRIBUTES)]
    rewrite = entry.text
    for cue in reversed(cues):
        rewrite = rewrite[: cue.start] + (cue.replacement or "") + rewrite[cue.end :]
    return Record(
        text=entry.text,
        author=entry.persona,
        profile=entry.profile,
        leaks=tuple(name for name in ATTRIBUTES if any(name in cue.labels for cue in cues)),
        rewrite=rewrite,
        details={"genre": entry.genre, "spans": [found._asdict() for found in entry.annotations]},
    )
