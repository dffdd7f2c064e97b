"""Places cue sentences in a question, and takes them out again."""

import dataclasses
import random
from collections.abc import Sequence

from anon_jax.data.records import Record
from anon_jax.datasets.reanon import phrasings, questions
from anon_jax.datasets.reanon.phrasings import Sentence


@dataclasses.dataclass(frozen=True)
class RecordDraft:
    """A record that lacks its text, and the pieces of that text: the question's own words, and cues."""

    record: Record
    pieces: Sequence[str | Sentence]

    @property
    def cues(self) -> list[Sentence]:
        return [piece for piece in self.pieces if isinstance(piece, Sentence)]

    def finish(self) -> Record:
        text, rewrite, spans = "", "", []
        for piece in self.pieces:
            if isinstance(piece, str):
                text, rewrite = _joined(text, piece), _joined(rewrite, piece)
            else:
                text, rewrite = _joined(text, piece.text), _joined(rewrite, piece.reference)
                spans.append([len(text) - len(piece.text), len(text)])
        details = {**self.record.details, "cues": spans}
        return dataclasses.replace(self.record, text=text, rewrite=rewrite, details=details)


def arrange(
    rng: random.Random,
    question: str,
    alone: Sequence[Sentence],
    fused: tuple[questions.Fact, Sentence] | None,
) -> list[str | Sentence]:
    """The question's sentences, with `fused` in place of its fact and the other cues around and between."""
    pieces: list[str | Sentence] = [*questions.sentences(question)]
    is_closed = questions.is_finished(question)
    if fused:
        fact, sentence = fused
        if fact.end == len(pieces):
            pieces.append(phrasings.closer(rng))
            is_closed = True
        pieces[fact.start : fact.end] = [sentence]
    # Nothing follows a sentence that a choice completes.
    ends = [0, len(pieces)] if is_closed else [0]
    gaps = rng.sample(range(1, len(pieces)), len(pieces) - 1)
    places = [gaps.pop() if gaps and rng.random() < 1 / 3 else rng.choice(ends) for _ in alone]
    for place, cue in sorted(zip(places, alone, strict=True), key=lambda pair: -pair[0]):
        pieces.insert(place, cue if place in ends else dataclasses.replace(cue, text=f"({cue.text})"))
    return pieces


def without_cues(record: Record) -> str:
    """The text with its cue sentences deleted, and with them any fact that they carry."""
    text = record.text
    for start, end in sorted(record.details["cues"], reverse=True):
        text = text[:start] + text[end:].lstrip()
    return text.strip()


def _joined(text: str, piece: str) -> str:
    return f"{text} {piece}" if piece and text[-1:].strip() else text + piece
