"""Words, sentences, and the braces that show a rewriter what to generalize: "I take {the Luas} to work."."""

import bisect
import re
from collections.abc import Iterable, Sequence

import regex

from anon_jax.anonymization import pieces, spelling
from anon_jax.anonymization.pieces import Span

_WORD = regex.compile(r"\w+(?:['’]\w+|(?<=\d)[.,:]\d\w*)*|\p{RI}{2}|[\p{So}\p{Sc}]")
_SENTENCE_WORDS = 50  # A longer one is cut at its clauses, since a small model loses its place.
_STOP = re.compile(r"[a-z]{3}[.!?…][\"'”’)\]]*$")  # Within a quotation, sentencex does not cut at one.
_CLAUSE_END = re.compile(r"[,;:.!?…–—-]$")


def words(text: str) -> list[Span]:
    """An emoji or a currency sign is a word too, as either can give a country away."""
    return [found.span() for found in _WORD.finditer(text)]


def folded(text: str) -> list[str]:
    """The words in one spelling."""
    return [word.casefold().replace("’", "'") for word in _WORD.findall(text)]


def is_function_word(word: str) -> bool:
    return word.casefold().replace("’", "'").partition("'")[0] in spelling.words("function")


def sentences(text: str) -> list[Span]:
    """A long one is cut at its clauses."""
    return [clause for span in pieces.sentences(text) for clause in _clauses(text, *span)]


def phrases(text: str, marked: Iterable[Span]) -> list[Span]:
    """Joins marked words that only a function word, or punctuation within a phrase, keeps apart."""
    joined: list[Span] = []
    for start, end in sorted(marked):
        if joined and _is_bridge(text[joined[-1][1] : start]):
            joined[-1] = joined[-1][0], max(end, joined[-1][1])
        else:
            joined.append((start, end))
    return joined


def braced(text: str, marked: Iterable[Span]) -> str:
    spans = phrases(text, marked)
    return pieces.join(text, spans, [f"{{{text[start:end]}}}" for start, end in spans])


def overlapping(spans: Sequence[Span], start: int, end: int) -> range:
    """Which of these spans, in order and apart, share a character with the one from `start` to `end`."""
    first = bisect.bisect_right(spans, start, key=lambda span: span[1])
    return range(first, bisect.bisect_left(spans, end, key=lambda span: span[0]))


def _is_bridge(gap: str) -> bool:
    between = re.fullmatch(r"[ /&'’-]*(\w*)[ -]*", gap)
    return between is not None and (not between[1] or is_function_word(between[1]))


def _clauses(text: str, start: int, end: int) -> list[Span]:
    """One span, unless the sentence is long."""
    tokens, spans, first = list(re.compile(r"\S+").finditer(text, start, end)), [], 0
    while first < len(tokens):
        last = min(first + _SENTENCE_WORDS, len(tokens)) - 1
        if last < len(tokens) - 1:
            ends = (i for i in range(last - 5, first + 10, -1) if _CLAUSE_END.search(tokens[i][0][-1]))
            stops = (i for i in range(first + 5, last) if _STOP.search(tokens[i][0]))
            last = next(stops, next(ends, last))
        spans.append((tokens[first].start(), tokens[last].end()))
        first = last + 1
    return spans
