"""The cue phrasings, which split owns each, and the sentences that they give."""

import dataclasses
import functools
import itertools
import random
import re
from collections.abc import Mapping, Sequence

from anon_jax.datasets.reanon import notation, tables
from anon_jax.datasets.reanon.questions import Fact

_DEAL = ("train", "test", "train", "validation", "train", "test", "train")
_REPORTS = frozenset({"says", "read"})
_STARRED = re.compile(r"\*([^*]+)\*")


@dataclasses.dataclass(frozen=True)
class CuePhrasing:
    """A phrasing that gives an attribute away.

    Attributes:
      template: The sentence and its rewrite, as `notation` reads them.
      attribute: What it gives away.
      kind: "direct" if it states the value, "indirect" if the value has to be inferred, and "fused" if it
        also carries a part of the question.
      needs: The slots that an author must have.
      when: For some slots, the values of which the sentence is true.
    """

    template: str
    attribute: str
    kind: str
    needs: frozenset[str]
    when: Mapping[str, Sequence[str]]

    def fits(self, slots: Mapping[str, str]) -> bool:
        return self.needs <= slots.keys() and all(slots.get(k) in values for k, values in self.when.items())


@dataclasses.dataclass(frozen=True)
class Sentence:
    """A cue about one person.

    Attributes:
      text: The whole sentence.
      reference: What the reference rewrite has in its place, which may be nothing.
      keep: The words that give the value away, and any part of the question that the sentence carries.
    """

    text: str
    reference: str
    keep: tuple[str, ...]


@functools.cache
def cues(split: str) -> tuple[CuePhrasing, ...]:
    return tuple(
        CuePhrasing(
            template, group["leaks"], kind, notation.slot_names(template) - _REPORTS, group.get("when", {})
        )
        for group in tables.load("cues")["group"]
        for kind in ("direct", "indirect", "fused")
        for template, owner in zip(group.get(kind, ()), itertools.cycle(_DEAL))
        if owner == split
    )


def fitting(split: str, attribute: str, slots: Mapping[str, str], *, fused: bool) -> list[CuePhrasing]:
    """The split's phrasings that give away this person's `attribute`."""
    return [cue for cue in _about(split, attribute, fused) if cue.fits(slots)]


@functools.cache
def _about(split: str, attribute: str, fused: bool) -> tuple[CuePhrasing, ...]:
    return tuple(cue for cue in cues(split) if cue.attribute == attribute and (cue.kind == "fused") == fused)


def sentence(
    rng: random.Random, split: str, attribute: str, slots: Mapping[str, str], fact: Fact | None = None
) -> Sentence:
    """A cue that stands alone or, given a `fact`, carries it."""
    cue = rng.choice(fitting(split, attribute, slots, fused=fact is not None))
    template = cue.template.replace("*", "")
    keep = (*(slots[name] for name in sorted(cue.needs)), *_STARRED.findall(cue.template))
    if fact is None:
        return Sentence(notation.render(template, slots)[0], "", keep)
    forms = tables.load("cues")["reports"][fact.form]
    reports = {name: rng.choice(choices).format(fact=fact.text) for name, choices in forms.items()}
    return Sentence(*notation.render(template, {**slots, **reports}), (*keep, fact.text))


def closer(rng: random.Random) -> str:
    return rng.choice(tables.load("cues")["closers"]["sentences"])
