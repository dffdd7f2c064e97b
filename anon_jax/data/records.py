"""The row that every data set is read into."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

from anon_jax.data import attributes

ATTRIBUTES = tuple(attributes.TABLE)
SPLITS = ("train", "validation", "test")


@dataclasses.dataclass(frozen=True)
class Finding:
    """What an attacker makes of one attribute."""

    attribute: str
    guesses: tuple[str, ...] = dataclasses.field(repr=False)  # One to three, the likeliest first.
    certainty: int  # From 1 to 5.
    reasoning: str = dataclasses.field(default="", repr=False)


@dataclasses.dataclass(frozen=True)
class Judgement:
    """What a judge makes of a rewrite, beside its original."""

    readability: int  # From 1 to 10.
    meaning: int  # From 1 to 10.
    clean: bool  # Nothing is invented.

    @property
    def score(self) -> float:
        return (self.readability / 10 + self.meaning / 10 + self.clean) / 3

    def clears(self, floor: float) -> bool:
        """Each rating by itself, since a mean lets fluency pay for lost meaning."""
        return min(self.readability / 10, self.meaning / 10, self.clean) >= floor


@dataclasses.dataclass(frozen=True)
class Round:
    """One version of a text. `findings` is None if it was not attacked, and empty if nothing was inferred."""

    text: str = dataclasses.field(repr=False)
    findings: tuple[Finding, ...] | None = None
    judgement: Judgement | None = None


@dataclasses.dataclass(frozen=True)
class Record:
    """A text and what is known about it.

    Attributes:
      text: What the author wrote.
      author: The person's id, equal across data sets that share the person. Empty if unknown.
      profile: The author's true values, keyed by names from `ATTRIBUTES`.
      leaks: The attributes that this text is labelled as giving away. Each is a key of `profile`.
      rewrite: An anonymized version to imitate or compare with, if there is one.
      origin: Where it came from, such as a file and line, for error messages.
      hardness: How hard each of `leaks` is to infer, from 1 to 5, where the source says.
      rounds: A teacher's trajectory: the text itself, then each rewrite of it. Often empty.
      details: JSON values that a task needs, such as a question's choices. Often empty.
    """

    text: str = dataclasses.field(repr=False)
    author: str = dataclasses.field(default="", repr=False)
    profile: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    leaks: tuple[str, ...] = ()
    rewrite: str | None = dataclasses.field(default=None, repr=False)
    origin: str = dataclasses.field(default="", compare=False)
    hardness: Mapping[str, int] = dataclasses.field(default_factory=dict)
    rounds: tuple[Round, ...] = ()
    details: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)


def identity(cell: object) -> str:
    """One spelling for an id or a code: "Ann " is "ann", and 17.0 is "17". A missing one is empty."""
    text = "" if cell is None or cell != cell else " ".join(str(cell).split()).casefold()
    return re.sub(r"^(-?\d+)\.0+$", r"\1", text)


def unseen(records: Sequence[Record], seen: Sequence[Record]) -> list[Record]:
    """The records that share neither text nor author with any in `seen`."""
    texts, authors = {r.text for r in seen}, {r.author for r in seen if r.author}
    return [r for r in records if r.text not in texts and r.author not in authors]
