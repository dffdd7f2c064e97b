"""Whether the rewrite of a marked sentence says what the rest of that sentence said, and no more."""

import collections
import itertools
import re
from collections.abc import Sequence

from anon_jax.anonymization import checks, marks, pieces
from anon_jax.anonymization.pieces import Span
from anon_jax.anonymizer import verbatim

_NEGATION = re.compile(
    r"\w+n't|not?|never|n(?:or|one|obody|othing|owhere|either)|cannot|without|hardly|barely|stopped|quit"
    r"|(?:do|does|did|is|are|was|were|ca|wo|has|have|had|could|would|should|ai)nt"
)
_MOST_NEW = 3  # Content words, for each marked phrase.
_MOST_LOST = 1  # Unmarked content words, for each marked phrase.


def fault(original: str, marked: Sequence[Span], rewrite: str) -> str | None:
    """What is wrong with the rewrite, in a word."""
    phrases = marks.phrases(original, marked)
    before, after = marks.folded(original), marks.folded(rewrite)
    unmarked = marks.folded(pieces.join(original, phrases, [" "] * len(phrases)))
    if not after or len(rewrite.splitlines()) > 1 or not verbatim.is_intact(original, rewrite):
        return "markup"
    if not _negations(unmarked) <= _negations(after) <= _negations(before):
        return "negation"
    if any(word not in after for word in unmarked if re.search(r"\d", word)):
        return "number"
    if checks.invents(original, rewrite) or len(_content(rewrite) - _content(original)) > _MOST_NEW * len(
        phrases
    ):
        return "invented"
    if len(_content(" ".join(unmarked)) - _content(rewrite)) > _MOST_LOST * len(phrases):
        return "lost"
    if _stutters(after) - _stutters(before):
        return "repeats"
    return None


def _content(text: str) -> set[str]:
    return {word for word in marks.folded(text) if not marks.is_function_word(word)}


def _negations(words: list[str]) -> int:
    return sum(bool(_NEGATION.fullmatch(word)) for word in words)


def _stutters(words: list[str]) -> set[tuple[str, ...]]:
    """Words that stand twice in a row, and runs of three that stand twice anywhere."""
    doubled: set[tuple[str, ...]] = {(a,) for a, b in itertools.pairwise(words) if a == b}
    runs = collections.Counter(zip(words, words[1:], words[2:], strict=False))
    return doubled | {run for run, count in runs.items() if count > 1}
