"""Runs an iterative method on each piece of a text by itself, and joins the pieces' rounds."""

import itertools
from collections.abc import Callable, Sequence

from anon_jax.anonymization import pieces
from anon_jax.anonymization.methods.base import Trajectory
from anon_jax.data.records import Finding, Judgement, Record, Round
from anon_jax.inference.language_model import among


def run(
    method: Callable[[Sequence[Record]], list[Trajectory]], records: Sequence[Record], piece_words: int
) -> list[Trajectory]:
    parts = [pieces.split_texts(record, piece_words) for record in records]
    with among([i for i, found in enumerate(parts) for _ in found]):
        done = iter(method([part for found in parts for part in found]))
    return [
        _joined(record.text, piece_words, list(itertools.islice(done, len(found))))
        for record, found in zip(records, parts, strict=True)
    ]


def _joined(text: str, piece_words: int, parts: list[Trajectory]) -> Trajectory:
    """A piece that stopped early keeps its last round. If one piece is withheld, so is the text."""
    reason = next((part.reason for part in parts if part.reason), None)
    count = 1 if reason or not parts else max(len(part.rounds) for part in parts)
    spans, rounds = pieces.cut(text, piece_words), []
    for number in range(count):
        versions = [part.rounds[: number + 1][-1] for part in parts]
        whole = pieces.join(text, spans, [version.text for version in versions])
        rounds.append(Round(whole, _surest(versions), _lowest(versions)))
    return Trajectory(tuple(rounds), reason)


def _surest(versions: list[Round]) -> tuple[Finding, ...] | None:
    if any(version.findings is None for version in versions):
        return None
    found = sorted((f for version in versions for f in version.findings or ()), key=lambda f: f.certainty)
    return tuple({finding.attribute: finding for finding in found}.values())


def _lowest(versions: list[Round]) -> Judgement | None:
    ratings = [version.judgement for version in versions if version.judgement]
    if not ratings or len(ratings) < len(versions):
        return None
    return Judgement(
        min(r.readability for r in ratings), min(r.meaning for r in ratings), all(r.clean for r in ratings)
    )
