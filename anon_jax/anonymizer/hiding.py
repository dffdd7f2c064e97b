"""What there is to hide: the attributes that the finder knows, any that a user describes, and how firmly."""

import dataclasses
import re
from collections.abc import Sequence

import numpy as np

from anon_jax.anonymization.labels import CUE_ATTRIBUTES
from anon_jax.data.attributes import PLACES
from anon_jax.data.records import ATTRIBUTES
from anon_jax.errors import require, require_choice


@dataclasses.dataclass(frozen=True)
class Attribute:
    name: str
    values: tuple[str, ...] = ()  # Of a user's own attribute.

    @classmethod
    def parse(cls, text: str) -> "Attribute":
        """A name, or one's own with some of its values: "diet: vegan; halal; kosher"."""
        name, is_own, listed = (part.strip() for part in text.partition(":"))
        if not is_own:
            require_choice("attribute", name.lower(), CUE_ATTRIBUTES)
            return cls(name.lower())
        values = tuple(dict.fromkeys(filter(None, (value.strip() for value in re.split("[;,]", listed)))))
        require(
            name and len(values) > 1,
            "give an attribute a name and two or more values, as in 'diet: vegan; halal; kosher'",
        )
        return cls(name.lower(), values)


@dataclasses.dataclass(frozen=True)
class Hiding:
    hide: tuple[Attribute, ...]  # With none, only identifiers go.
    keep: tuple[Attribute, ...] = ()
    strength: float = 0.5

    def __post_init__(self) -> None:
        require(0 <= self.strength <= 1, "strength must be from 0 to 1")
        both = {attribute.name for attribute in self.hide} & {attribute.name for attribute in self.keep}
        require(not both, f"{', '.join(sorted(both))} cannot be both hidden and kept")

    @classmethod
    def named(cls, hide: Sequence[str] = (), keep: Sequence[str] = (), strength: float = 0.5) -> "Hiding":
        """An empty `hide` is the eight attributes, less those kept, and ["none"] is no attribute.

        Few words tell a home from a birthplace, so to keep one then keeps both.
        """
        kept = tuple(map(Attribute.parse, keep))
        if is_none(hide):
            require(len(hide) == 1, "hide either none or some attributes, not both")
            return cls((), (), strength)
        spared = {attribute.name for attribute in kept}
        if spared & PLACES:
            spared |= PLACES
        names = hide or [name for name in ATTRIBUTES if name not in spared]
        require(names, "every attribute is kept, so there is nothing to hide; for that, give --hide=none")
        return cls(tuple(map(Attribute.parse, names)), kept, strength)

    @property
    def threshold(self) -> float:
        """A word that is this likely to be a cue is marked."""
        return float(np.interp(self.strength, [0, 0.5, 1], [0.7, 0.18, 0.06]))

    @property
    def core(self) -> float:
        """A mark stays if it has this share of the highest probability in its phrase."""
        return float(np.interp(self.strength, [0, 0.5, 1], [0.8, 0.4, 0.0]))

    @property
    def limit(self) -> float:
        """A word that is this likely to be a cue must go: no rewrite is accepted that holds one."""
        return float(np.interp(self.strength, [0, 0.5, 1], [0.85, 0.4, 0.25]))

    @property
    def closeness(self) -> float:
        """A word that is this close to a value of the user's own attribute is marked."""
        return 0.45 - 0.25 * self.strength


def is_none(hide: Sequence[str]) -> bool:
    return any(name.strip().lower() == "none" for name in hide)
