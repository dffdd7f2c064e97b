"""The answers that an attacker chooses between."""

import functools
import random
import re
from collections.abc import Sequence

from anon_jax.anonymization import matching, vocabulary
from anon_jax.data.attributes import PLACES, TABLE
from anon_jax.data.records import Record

_AGE_GAP = 10
_FILLER = {"a", "in", "of", "and", "the", "part", "time", "towards", "currently", "united", "new", "south"}
_FILLER |= {"studying", "bachelors", "masters", "phd", "city"}


def answer(attribute: str, value: str) -> str:
    """A true value as it stands among the options."""
    value = value.strip()
    if TABLE[attribute].options:
        return matching.class_of(attribute, value) or value.lower()
    return value


class Candidates:
    """Wrong answers are other authors' true values, so that no option stands out without the text.

    Built-in lists fill in when the data has too few. Sex, income and relationship use their closed sets.
    """

    def __init__(self, records: Sequence[Record] = ()):
        self._seen = {
            name: sorted({answer(name, record.profile[name]) for record in records if name in record.profile})
            for name, row in TABLE.items()
            if not row.options
        }

    def options(self, attribute: str, truth: str, count: int, rng: random.Random) -> tuple[str, ...]:
        """The truth, then up to `count - 1` wrong answers, no two of which could both be called right."""
        chosen = [answer(attribute, truth)]
        for pool in (self._seen.get(attribute, ()), _built_in(attribute)):
            for candidate in rng.sample(pool, min(len(pool), 16 * count)):
                if len(chosen) < count and not any(_overlap(attribute, candidate, other) for other in chosen):
                    chosen.append(candidate)
        return tuple(chosen)


def listed(attribute: str) -> Sequence[str]:
    """The answers to try when the truth is unknown."""
    return _built_in(attribute)[2::5] if attribute == "age" else _built_in(attribute)


@functools.cache
def _built_in(attribute: str) -> Sequence[str]:
    if attribute == "age":
        return [str(age) for age in range(18, 80)]
    return TABLE[attribute].options or vocabulary.values("location" if attribute in PLACES else attribute)


def _overlap(attribute: str, a: str, b: str) -> bool:
    """Ages within ten years; or places, jobs or degrees that share a word, such as their country."""
    if a.lower() == b.lower() or TABLE[attribute].options:
        return a.lower() == b.lower()
    if a.isdecimal() and b.isdecimal():
        return abs(int(a) - int(b)) <= _AGE_GAP
    if attribute in PLACES and a.split(", ")[-1] == b.split(", ")[-1]:
        return True
    return bool(set(re.findall(r"\w+", a.lower())) & set(re.findall(r"\w+", b.lower())) - _FILLER)
