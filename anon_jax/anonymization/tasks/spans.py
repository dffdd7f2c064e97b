"""Privacy as the share of marked phrases that a rewrite no longer holds."""

from collections.abc import Sequence

import regex

from anon_jax.anonymization.tasks.base import Score

_MOST_QUOTED = 12


def holds(rewrite: str, phrases: Sequence[str]) -> list[bool]:
    """Whole words, in any letter case and with any punctuation between them."""
    text = _spaced(rewrite)
    return [_spaced(phrase) in text if _spaced(phrase).strip() else phrase in rewrite for phrase in phrases]


def share_gone(rewrite: str, phrases: Sequence[str]) -> Score:
    left = [phrase for phrase, is_there in zip(phrases, holds(rewrite, phrases), strict=True) if is_there]
    quoted = ", ".join(f'"{phrase}"' for phrase in list(dict.fromkeys(left))[:_MOST_QUOTED])
    return Score(
        1 - len(left) / max(1, len(phrases)),
        f"These identifying phrases remain: {quoted}." if left else "No identifying phrase remains.",
    )


def _spaced(text: str) -> str:
    words = regex.findall(r"\p{Han}|[^\W_\p{Han}]+", text.casefold())
    return f" {' '.join(words)} "
