"""The editing loop: reword the topics, blame words for what still leaks, reword those, and repeat."""

import dataclasses
import math
import operator
from collections.abc import Sequence

import regex

from anon_jax.anonymization import pieces, utility
from anon_jax.anonymization.evidence import wording
from anon_jax.anonymization.evidence.reader import Cue, Leak, Reader, apart, statements
from anon_jax.anonymization.evidence.secrets import Secret
from anon_jax.anonymization.evidence.topics import Topics
from anon_jax.errors import require
from anon_jax.inference.language_model import LanguageModel

PIECE_WORDS = 24  # Attribution takes quadratic time in a piece's length.
_ROUNDS = 4
_MOST_CUES = 3  # In one round.


@dataclasses.dataclass(frozen=True)
class Tradeoff:
    """What one number, `strength`, sets. At 0 it keeps the most wording, and at 1 it hides the most."""

    strength: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.strength <= 1, "strength must be from 0 to 1")

    @property
    def closeness(self) -> float:
        """A word that is closer to an answer is reworded."""
        return 0.45 - 0.25 * self.strength

    @property
    def aim(self) -> float:
        """A piece is edited while it leaks more."""
        return 0.9 - 0.3 * self.strength

    @property
    def limit(self) -> float:
        """A text that leaks more is not released."""
        return 0.95 - 0.2 * self.strength

    @property
    def floor(self) -> float:
        """The least ROUGE-1 of a piece, unless it takes more to come under the limit."""
        return 0.9 - 0.4 * self.strength


@dataclasses.dataclass(frozen=True)
class Editor:
    model: LanguageModel  # It finds the wording.
    reader: Reader
    topics: Topics
    hide: tuple[Secret, ...]
    keep: tuple[Secret, ...] = ()
    tradeoff: Tradeoff = dataclasses.field(default_factory=Tradeoff)

    def edit(self, texts: Sequence[str], lightly: Sequence[bool] = ()) -> list[str]:
        """One that is edited `lightly` loses its topics, and beyond them only what bars its release."""
        spans = [pieces.cut(text, PIECE_WORDS) for text in texts]
        parts = [text[start:end] for text, found in zip(texts, spans, strict=True) for start, end in found]
        light = [flag for flag, own in zip(lightly or [False] * len(texts), spans, strict=True) for _ in own]
        starts = self._off_topic(parts, self.reader.read(parts, [self.hide] * len(parts)))
        aims = [self.tradeoff.limit if flag else self.tradeoff.aim for flag in light]
        edited = iter(self._edit(parts, starts, aims))
        return [
            pieces.join(t, found, [next(edited) for _ in found])
            for t, found in zip(texts, spans, strict=True)
        ]

    def against(
        self, parts: Sequence[str], leaks: Sequence[Sequence[Leak]], proposing: bool = False
    ) -> list[str]:
        """One round, with no check of its result."""
        chosen = map(_strongest, self.reader.cues(parts, leaks), self.protected(parts))
        return self._reworded(parts, list(chosen), proposing)

    def protected(self, parts: Sequence[str]) -> list[list[Cue]]:
        """The words that show what is to be kept."""
        leaks = self.reader.read(parts, [self.keep] * len(parts))
        return self.reader.cues(parts, [[k for k in own if k.leakage > self.tradeoff.limit] for own in leaks])

    def topical(self, parts: Sequence[str], leaks: Sequence[Sequence[Leak]]) -> list[list[Cue]]:
        """Statements, and the closest words up to a share of 1 - floor, rounded up. Spares what is kept."""
        least, results = self.tradeoff.closeness, []
        kept = self.reader.read(parts, [self.keep] * len(parts))
        hidden, like_kept = (self.topics.cues(parts, own, least) for own in (leaks, kept))
        spared = map(operator.add, like_kept, self.protected(parts))
        for part, own, cues, others in zip(parts, leaks, hidden, spared, strict=True):
            close = [cue for cue in cues if not any(map(cue.overlaps, others))]
            most = math.ceil(round((1 - self.tradeoff.floor) * len(part.split()), 6))
            results.append(apart([*statements(part, own), *close[:most]]))
        return results

    def _off_topic(self, parts: Sequence[str], leaks: Sequence[Sequence[Leak]]) -> list[str]:
        edited = self._reworded(parts, self.topical(parts, leaks), proposing=False)
        return [new if utility.words(new) else old for old, new in zip(parts, edited, strict=True)]

    def _reworded(self, parts: Sequence[str], cues: Sequence[list[Cue]], proposing: bool) -> list[str]:
        chosen = list(map(_joined, parts, cues))
        places = [(part, cue) for part, own in zip(parts, chosen, strict=True) for cue in own]
        fillers, results = iter(wording.fill(self.model, places, proposing)), []
        for part, own in zip(parts, chosen, strict=True):
            for cue, filler in reversed([(cue, next(fillers)) for cue in own]):
                part = wording.put(part, cue, filler)
            results.append(part)
        return results

    def _edit(self, originals: list[str], starts: list[str], aims: list[float]) -> list[str]:
        parts = list(starts)
        leaks = dict(enumerate(self.reader.read(parts, [self.hide] * len(parts))))
        for turn in range(_ROUNDS):
            leaks = {i: left for i, own in leaks.items() if (left := [k for k in own if k.leakage > aims[i]])}
            # A proposal can hint at what it replaced, so only the first round takes any.
            edited = self.against([parts[i] for i in leaks], [*leaks.values()], proposing=not turn)
            tried = {
                i: new for i, new in zip(leaks, edited, strict=True) if new != parts[i] and utility.words(new)
            }
            readings = self.reader.read([*tried.values()], [[k.secret for k in leaks[i]] for i in tried])
            before, leaks = leaks, {}
            for (i, new), after in zip(tried.items(), readings, strict=True):
                is_needed = max(leak.leakage for leak in before[i]) > self.tradeoff.limit
                helps = sum(k.leakage for k in after) < sum(k.leakage for k in before[i])
                if is_needed or (helps and utility.rouge1(originals[i], new) >= self.tradeoff.floor):
                    parts[i], leaks[i] = new, after
                elif not turn:
                    leaks[i] = before[i]
        return parts


def _strongest(cues: list[Cue], protected: list[Cue]) -> list[Cue]:
    """Every outright statement, and the words that weigh at least half as much as their secret's heaviest."""
    free = [cue for cue in cues if not any(cue.overlaps(p) and p.weight > cue.weight for p in protected)]
    heaviest = {cue.secret: cue.weight for cue in reversed(free)}
    strong = [cue for cue in free if cue.weight >= heaviest[cue.secret] / 2]
    return [cue for rank, cue in enumerate(strong) if rank < _MOST_CUES or cue.weight == float("inf")]


def _joined(text: str, cues: list[Cue]) -> list[Cue]:
    """In order. Neighbours become one cue, and a name takes in the capitalised words beside it."""
    joined: list[Cue] = []
    for cue in sorted((_whole_name(text, cue) for cue in cues), key=lambda cue: cue.start):
        if joined and not text[joined[-1].end : cue.start].strip():
            joined[-1] = joined[-1]._replace(end=max(cue.end, joined[-1].end))
        else:
            joined.append(cue)
    return joined


def _whole_name(text: str, cue: Cue) -> Cue:
    if not text[cue.start].isupper():
        return cue
    before = regex.search(r"(?<=[a-z,] )(?:\p{Lu}\p{Ll}+ )+$", text[: cue.start])
    after = regex.match(r"(?: \p{Lu}\p{Ll}+)*", text[cue.end :])
    return cue._replace(start=before.start() if before else cue.start, end=cue.end + after.end())
