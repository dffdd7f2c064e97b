"""A labelled span of a text, as a tagger or a pattern finds it."""

from typing import NamedTuple


class Entity(NamedTuple):
    start: int  # In characters.
    end: int
    label: str
