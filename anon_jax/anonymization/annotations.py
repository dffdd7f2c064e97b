"""Texts with annotated spans, and what the finder and the rewriter learn from them."""

import random
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from anon_jax.anonymization import marks, pieces
from anon_jax.anonymization.labels import CUE_ATTRIBUTES, IDENTIFIER_KINDS, LABELS, SENSITIVE
from anon_jax.anonymization.pieces import Span
from anon_jax.data.records import Record
from anon_jax.datasets.corpus.markup import Annotation
from anon_jax.errors import UserError, require
from anon_jax.training import tagging

_MOST_NEW_WORDS = 2  # In a replacement. A freer one teaches a small model to make things up.
_FALSE_MARKS = 0.1  # The share of examples with a mark on a harmless word, which stays.
_DETAIL_WEIGHT = 0.15  # Of each label that says of what, beside 1 for those that say whether.


def of(record: Record) -> list[Annotation]:
    """The record's `details["spans"]`, in order."""
    where = record.origin or "training data"
    require("spans" in record.details, f"{where}: no 'spans' in its details to learn from")
    try:
        found = [
            Annotation(int(span["start"]), int(span["end"]), tuple(span["labels"]), span.get("replacement"))
            for span in record.details["spans"]
        ]
    except (AttributeError, KeyError, TypeError, ValueError):
        raise UserError(f"{where}: each of its spans needs a start, an end and labels") from None
    done = 0
    for span in (found := sorted(found, key=lambda span: span.start)):
        require(
            done <= span.start < span.end <= len(record.text), f"{where}: spans overlap or leave the text"
        )
        is_cue = isinstance(span.replacement, str)
        require(
            span.labels and set(span.labels) <= set(CUE_ATTRIBUTES if is_cue else IDENTIFIER_KINDS),
            f"{where}: a span needs attributes and a replacement, or a kind of identifier and none",
        )
        done = span.end
    return found


def telling_words(text: str, cue: Annotation) -> list[Span]:
    """The cue's words that its replacement does not keep."""
    words = marks.words(text)
    inside = [words[i] for i in marks.overlapping(words, cue.start, cue.end)]
    kept = set(marks.folded(cue.replacement or ""))
    return [span for span in inside if not kept.issuperset(marks.folded(text[slice(*span)]))] or inside


def tagging_example(text: str, annotations: Sequence[Annotation]) -> tagging.TaggedText:
    targets, weights = np.zeros((2, len(text), len(LABELS)), np.float32)
    weights[:, [LABELS.index("cue"), LABELS.index("identifier")]] = 1
    for found in annotations:
        if found.replacement is None:
            gate, details, spans = "identifier", tuple(IDENTIFIER_KINDS), [(found.start, found.end)]
        else:
            gate, details, spans = "cue", CUE_ATTRIBUTES, telling_words(text, found)
        for start, end in spans:
            targets[start:end, [LABELS.index(name) for name in (gate, *found.labels)]] = 1
            weights[start:end, [LABELS.index(name) for name in details]] = _DETAIL_WEIGHT
    return tagging.TaggedText(text, targets, weights)


def augmented(
    text: str, annotations: Sequence[Annotation], rng: random.Random
) -> tuple[str, list[Annotation]]:
    """The text as the finder may also meet it: masked, partly rewritten, or in another letter case."""
    is_masked, is_rewritten, is_lower = rng.random() < 0.25, rng.random() < 0.25, rng.random() < 0.08
    cases: list[Callable[[str], str]] = [str, str, str, str, str.lower, str.upper]
    name_case = rng.choice(cases)
    result, kept, done = "", [], 0
    for found in annotations:
        result += text[done : found.start]
        words, done = text[found.start : found.end], found.end
        if found.replacement is None and is_masked:
            result += _placeholder(found, rng)
        elif found.replacement is not None and is_rewritten and rng.random() < 0.7:
            result += found.replacement
        else:
            words = name_case(words) if found.labels[0] in ("person", "organisation") else words
            kept.append(found._replace(start=len(result), end=len(result) + len(words)))
            result += words
    result += text[done:]
    return (result.lower() if is_lower and len(result.lower()) == len(result) else result), kept


def rewrites(text: str, annotations: Sequence[Annotation], rng: random.Random) -> Iterator[tuple[str, str]]:
    """Each sentence that has a cue: masked, with its telling words in braces; and its rewrite."""
    spans = [(found.start, found.end) for found in annotations]
    for start, end in marks.sentences(text):
        inside = [annotations[i] for i in marks.overlapping(spans, start, end)]
        if any(text[found.start : start].strip() or text[end : found.end].strip() for found in inside):
            continue  # A span crosses the sentence's end.
        sentence, cues = _masked(text, start, end, inside, rng)
        if any(_new_words(sentence, cue) > _MOST_NEW_WORDS for cue in cues):
            continue
        # Some cues go unmarked and stay, as they do when a user keeps an attribute.
        cues = [cue for cue in cues if rng.random() > (0.5 if cue.labels[0] in SENSITIVE else 0.04)]
        marked = [span for cue in cues for span in _jittered(sentence, cue, rng)]
        if marked and rng.random() < _FALSE_MARKS:
            marked += _false_mark(sentence, cues, rng)
        edits = [(cue.start, cue.end) for cue in cues], [cue.replacement or "" for cue in cues]
        if marked and marks.words(rewrite := pieces.join(sentence, *edits).strip()):
            yield marks.braced(sentence, marked), rewrite


def _new_words(text: str, cue: Annotation) -> int:
    new = set(marks.folded(cue.replacement or "")) - set(marks.folded(text))
    return sum(not marks.is_function_word(word) for word in new)


def _placeholder(identifier: Annotation, rng: random.Random) -> str:
    return f"[{IDENTIFIER_KINDS[identifier.labels[0]]}_{rng.choice([1, 1, 2, 3])}]"


def _masked(
    text: str, start: int, end: int, annotations: Sequence[Annotation], rng: random.Random
) -> tuple[str, list[Annotation]]:
    """A part of the text with placeholders for its identifiers, and the cues in it."""
    result, cues, done = "", [], start
    for found in annotations:
        result += text[done : max(start, found.start)]
        words, done = text[max(start, found.start) : min(end, found.end)], min(end, found.end)
        if found.replacement is None:
            words = _placeholder(found, rng)
        else:
            cues.append(found._replace(start=len(result), end=len(result) + len(words)))
        result += words
    return result + text[done:end], cues


def _false_mark(text: str, cues: Sequence[Annotation], rng: random.Random) -> list[Span]:
    """One common word outside the cues, if there is any."""
    spans = [(cue.start, cue.end) for cue in cues]
    harmless = [
        (start, end)
        for start, end in marks.words(text)
        if text[start:end].islower()
        and not marks.is_function_word(text[start:end])
        and not marks.overlapping(spans, start, end)
    ]
    return rng.sample(harmless, min(1, len(harmless)))


def _jittered(text: str, cue: Annotation, rng: random.Random) -> list[Span]:
    """The telling words as the finder marks them: it misses some, and takes in some neighbours."""
    telling = telling_words(text, cue)
    content = [span for span in telling if not marks.is_function_word(text[slice(*span)])] or telling
    draw = rng.random()
    if not telling or draw < 0.3:
        return telling
    if draw < 0.55:
        return content
    if draw < 0.7:
        rarest = max(content, key=lambda span: (text[span[0]].isupper(), span[1] - span[0]))
        return [span for span in content if span == rarest or rng.random() < 0.6]
    words = marks.words(text)
    inside = marks.overlapping(words, cue.start, cue.end)
    wider = words[max(0, inside.start - (rng.random() < 0.3)) : inside.stop + (rng.random() < 0.2)]
    return [(s, e) for s, e in wider if text[s - 1 : s] != "["]
