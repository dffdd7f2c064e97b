"""Turns one template into a sentence and its rewrite.

`[cue|generalisation]` is the only place where the two differ, and `{slot}` is a fact about the author.
An "a" directly before a slot becomes "an" where the value needs it.
"""

import re
from collections.abc import Mapping

_EDIT = re.compile(r"\[([^\[\]|]*)\|([^\[\]|]*)\]")
_SLOT = re.compile(r"(\b[Aa] )?\{(\w+)\}")
_VOWEL_SOUND = re.compile(r"(?!uni|uk|ug|uru|ux|eu)[aeiou]|hr\b|8|1[18](?!\d)", re.IGNORECASE)


def slot_names(template: str) -> frozenset[str]:
    return frozenset(name for _, name in _SLOT.findall(template))


def render(template: str, slots: Mapping[str, str]) -> tuple[str, str]:
    """Returns the sentence with its cues, and the sentence with their generalisations."""
    return _fill(_EDIT.sub(r"\1", template), slots), _fill(_EDIT.sub(r"\2", template), slots)


def _fill(template: str, slots: Mapping[str, str]) -> str:
    def substitute(match: re.Match[str]) -> str:
        article, value = match[1] or "", slots[match[2]]
        if article and _VOWEL_SOUND.match(value):
            article = f"{article[0]}n "
        return article + value

    sentence = _SLOT.sub(substitute, template)
    return sentence[:1].upper() + sentence[1:]
