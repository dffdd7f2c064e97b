"""The cue phrasings, which split owns each, and the sentences that they give."""

import dataclasses
import functools
import itertools
import random
import re
import tomllib
from collections.abc import Mapping
from importlib import resources
from typing import Any

from anon_jax.data.corpus import notation
from anon_jax.data.corpus.phrasings import Cue
from anon_jax.data.reanon.questions import Fact

_DEAL = ("train", "test", "train", "validation", "train", "test", "train")
_REPORTS = frozenset({"says", "read"})
_STARRED = re.compile(r"\*([^*]+)\*")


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
def load(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / f"{name}.toml").read_text(encoding="utf-8"))


@functools.cache
def cues(split: str) -> tuple[Cue, ...]:
    return tuple(
        Cue(
            template, (group["leaks"],), kind, notation.slot_names(template) - _REPORTS, group.get("when", {})
        )
        for group in load("cues")["group"]
        for kind in ("direct", "indirect", "fused")
        for template, owner in zip(group.get(kind, ()), itertools.cycle(_DEAL))
        if owner == split
    )


def fitting(split: str, attribute: str, slots: Mapping[str, str], *, fused: bool) -> list[Cue]:
    """The split's phrasings that give away this person's `attribute`."""
    return [cue for cue in _about(split, attribute, fused) if cue.fits(slots)]


@functools.cache
def _about(split: str, attribute: str, fused: bool) -> tuple[Cue, ...]:
    return tuple(cue for cue in cues(split) if cue.leaks == (attribute,) and (cue.kind == "fused") == fused)


def sentence(
    rng: random.Random, split: str, attribute: str, slots: Mapping[str, str], fact: Fact | None = None
) -> Sentence:
    """A cue that stands alone or, given a `fact`, carries it."""
    cue = rng.choice(fitting(split, attribute, slots, fused=fact is not None))
    template = cue.template.replace("*", "")
    keep = (*(slots[name] for name in sorted(cue.needs)), *_STARRED.findall(cue.template))
    if fact is None:
        return Sentence(notation.render(template, slots)[0], "", keep)
    forms = load("cues")["reports"][fact.form]
    reports = {name: rng.choice(choices).format(fact=fact.text) for name, choices in forms.items()}
    return Sentence(*notation.render(template, {**slots, **reports}), (*keep, fact.text))


def closer(rng: random.Random) -> str:
    return rng.choice(load("cues")["closers"]["sentences"])
