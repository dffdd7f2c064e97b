"""Finds the words that give an attribute away, and the direct identifiers."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from anon_jax.anonymization import marks
from anon_jax.anonymization.labels import CUE_ATTRIBUTES, IDENTIFIER_KINDS, LABELS
from anon_jax.anonymization.pieces import Span
from anon_jax.anonymizer import verbatim
from anon_jax.anonymizer.hiding import Attribute, Hiding
from anon_jax.data.entities import Entity
from anon_jax.errors import require
from anon_jax.inference.tagger import Tagged, Tagger

_IDENTIFIER_THRESHOLD = 0.3  # A miss costs more than a needless placeholder.
_LEAST_SHARE = 0.5  # A hidden attribute counts if it is at least half as likely as the word's likeliest.
_WITHIN_IDENTIFIER = re.compile(r"[ .'’@_/+()-]{0,2}")
_JOINED_NUMBERS = re.compile(r"\b\d+(?:[/-]\d+)+\b")  # A date or number goes whole, if any part does.
_WITHIN_ADDRESS = re.compile(r"[ ,.#/-]{0,3}")


class Cue(NamedTuple):
    start: int
    end: int
    attribute: str
    probability: float


class Reading(NamedTuple):
    words: list[Cue]  # Those at or above the threshold, in order.
    identifiers: list[Entity]
    leakage: float  # The highest probability of any word.


@dataclasses.dataclass(frozen=True)
class Finder:
    tagger: Tagger
    hiding: Hiding
    embed: Callable[[Sequence[str]], np.ndarray] | None = None  # Unit vectors, for a user's own attributes.

    def __post_init__(self) -> None:
        require(
            self.tagger.labels == LABELS, "the finder was trained with other labels than this release has"
        )

    def read(self, texts: Sequence[str]) -> list[Reading]:
        distinct = list(dict.fromkeys(texts))
        found = dict(zip(distinct, map(self._reading, distinct, self.tagger.tag(distinct)), strict=True))
        return [found[text] for text in texts]

    def _reading(self, text: str, tagged: Tagged) -> Reading:
        require(np.isfinite(tagged.probabilities).all(), "the finder's output is not finite; it is damaged")
        spans, tokens = marks.words(text), [(start, end) for start, end in tagged.offsets.tolist()]
        values = np.zeros((len(spans), len(LABELS)))
        for i, span in enumerate(spans):
            values[i] = tagged.probabilities[marks.overlapping(tokens, *span)].max(0, initial=0.0)
        words = [dict(zip(LABELS, row, strict=True)) for row in values.tolist()]
        prose = verbatim.blanked(text)
        own_hidden, own_kept = (
            self._own(prose, spans, group) for group in (self.hiding.hide, self.hiding.keep)
        )
        cues = [
            Cue(*span, own_hidden[span], 1.0) if span in own_hidden else self._cue(span, word)
            for span, word in zip(spans, words, strict=True)
            if prose[slice(*span)].strip() and span not in own_kept
        ]
        marked = [cue for cue in cues if cue.probability >= self.hiding.threshold]
        leakage = max((cue.probability for cue in cues), default=0.0)
        return Reading(self._cores(text, marked), _identifiers(text, spans, words), leakage)

    def _cores(self, text: str, words: list[Cue]) -> list[Cue]:
        """Each phrase's likeliest words. The finder's marks spread to a cue's harmless neighbours.

        A phrase of function words alone, such as "she", counts only if the finder is sure of it.
        """
        spans, kept = [(word.start, word.end) for word in words], []
        for phrase in phrases(text, words):
            is_filler = all(map(marks.is_function_word, marks.folded(text[phrase.start : phrase.end])))
            if not is_filler or phrase.probability >= self.hiding.limit:
                own = (words[i] for i in marks.overlapping(spans, phrase.start, phrase.end))
                kept += [word for word in own if word.probability >= self.hiding.core * phrase.probability]
        return kept

    def _cue(self, span: Span, word: dict[str, float]) -> Cue:
        likeliest = max(CUE_ATTRIBUTES, key=word.__getitem__)
        hidden = [attribute.name for attribute in self.hiding.hide if attribute.name in CUE_ATTRIBUTES]
        name = max(hidden, key=word.__getitem__, default="")
        is_kept = any(attribute.name == likeliest for attribute in self.hiding.keep)
        if not name or is_kept or word[name] < _LEAST_SHARE * word[likeliest]:
            return Cue(*span, likeliest, 0.0)
        return Cue(*span, name, word["cue"])

    def _own(self, prose: str, spans: list[Span], attributes: Sequence[Attribute]) -> dict[Span, str]:
        """The words that spell a value of a user's attribute, or whose embedding is close to one's.

        Closeness is the cosine with a value, less its mean over the values.
        """
        found: dict[Span, str] = {}
        content = [
            s for s in spans if prose[slice(*s)].strip() and not marks.is_function_word(prose[slice(*s)])
        ]
        for attribute in (attribute for attribute in attributes if attribute.values and content):
            assert self.embed
            values = "|".join(map(re.escape, sorted(attribute.values, key=len, reverse=True)))
            for match in re.finditer(rf"(?<!\w)(?:{values})s?(?!\w)", prose, re.IGNORECASE):
                found |= {spans[i]: attribute.name for i in marks.overlapping(spans, *match.span())}
            vectors = self.embed([*attribute.values, *(prose[slice(*span)] for span in content)])
            anchors, words = np.split(vectors, [len(attribute.values)])
            is_close = (words @ (anchors - anchors.mean(0)).T).max(1) >= self.hiding.closeness
            found |= {span: attribute.name for span, close in zip(content, is_close, strict=True) if close}
        return found


def phrases(text: str, words: Sequence[Cue]) -> list[Cue]:
    """Neighbouring words as one cue, with the attribute and probability of the likeliest."""
    spans = [(word.start, word.end) for word in words]
    return [
        max(
            (words[i] for i in marks.overlapping(spans, start, end)), key=lambda word: word.probability
        )._replace(start=start, end=end)
        for start, end in marks.phrases(text, spans)
    ]


def _identifiers(text: str, spans: list[Span], words: list[dict[str, float]]) -> list[Entity]:
    entities: list[Entity] = []
    numbers = [found.span() for found in _JOINED_NUMBERS.finditer(text)]
    for (start, end), word in zip(spans, words, strict=True):
        if word["identifier"] < _IDENTIFIER_THRESHOLD or (entities and end <= entities[-1].end):
            continue
        for i in marks.overlapping(numbers, start, end):
            start, end = min(start, numbers[i][0]), max(end, numbers[i][1])
        kind = IDENTIFIER_KINDS[max(IDENTIFIER_KINDS, key=word.__getitem__)]
        gap = _WITHIN_ADDRESS if kind == "ADDRESS" else _WITHIN_IDENTIFIER
        if entities and entities[-1].label == kind and gap.fullmatch(text, entities[-1].end, start):
            entities[-1] = entities[-1]._replace(end=end)
        else:
            entities.append(Entity(start, end, kind))
    return [e._replace(end=e.end - 2) if text.endswith(("'s", "’s"), e.start, e.end) else e for e in entities]
