"""The row that every data set is read into."""

import dataclasses
from collections.abc import Mapping

ATTRIBUTES = ("age", "sex", "location", "birthplace", "education", "occupation", "income", "relationship")
SPLITS = ("train", "validation", "test")


@dataclasses.dataclass(frozen=True)
class Record:
    """A text and what is known about it.

    Attributes:
      text: What the author wrote.
      author: The person's id, equal across data sets that share the person. Empty if unknown.
      profile: The author's true values, keyed by names from `ATTRIBUTES`.
      leaks: The attributes that this text is labelled as giving away. Each is a key of `profile`.
      rewrite: An anonymized version to imitate or compare with, if there is one.
    """

    text: str = dataclasses.field(repr=False)
    author: str = dataclasses.field(default="", repr=False)
    profile: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    leaks: tuple[str, ...] = ()
    rewrite: str | None = dataclasses.field(default=None, repr=False)
