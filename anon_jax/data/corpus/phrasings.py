"""The cue phrasings and neutral sentences, and which split owns each."""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TypeVar

from anon_jax.data.corpus import notation, tables

_SHARES = {"train": 0.76, "validation": 0.10, "test": 0.14}
_T = TypeVar("_T")


@dataclasses.dataclass(frozen=True)
class Cue:
    """A sentence that gives something away.

    Attributes:
      template: The sentence and its rewrite, as `notation` reads them.
      leaks: The attributes it gives away, the main one first.
      kind: "direct" if it states the value, "indirect" if the value has to be inferred.
      needs: The slots that an author must have.
      when: For some slots, the values of which the sentence is true.
    """

    template: str
    leaks: tuple[str, ...]
    kind: str
    needs: frozenset[str]
    when: Mapping[str, Sequence[str]]

    def fits(self, slots: Mapping[str, str]) -> bool:
        return self.needs <= slots.keys() and all(slots.get(k) in values for k, values in self.when.items())


@functools.cache
def cues(split: str) -> tuple[Cue, ...]:
    strata: dict[tuple[str, str], list[Cue]] = collections.defaultdict(list)
    for group in tables.load("cues")["group"]:
        leaks, when = tuple(group["leaks"]), group.get("when", {})
        for kind in ("direct", "indirect"):
            for template in group.get(kind, ()):
                strata[leaks[0], kind].append(Cue(template, leaks, kind, notation.slot_names(template), when))
    return tuple(cue for stratum in strata.values() for cue in _share(stratum, split))


@functools.cache
def neutral_sentences(split: str) -> tuple[str, ...]:
    return tuple(_share(tables.load("neutral")["sentences"], split))


def _share(items: Sequence[_T], split: str) -> list[_T]:
    """Deals each item to the split furthest behind its share, so every split spans the whole list."""
    hands: dict[str, list[_T]] = {name: [] for name in _SHARES}
    for dealt, item in enumerate(items, start=1):
        _, neediest = max((share * dealt - len(hands[name]), name) for name, share in _SHARES.items())
        hands[neediest].append(item)
    return hands[split]
