"""The row that every data set is read into."""

import dataclasses
from collections.abc import Mapping, Sequence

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
      origin: Where it came from, such as a file and line, for error messages.
    """

    text: str = dataclasses.field(repr=False)
    author: str = dataclasses.field(default="", repr=False)
    profile: Mapping[str, str] = dataclasses.field(default_factory=dict, repr=False)
    leaks: tuple[str, ...] = ()
    rewrite: str | None = dataclasses.field(default=None, repr=False)
    origin: str = dataclasses.field(default="", compare=False)


def unseen(records: Sequence[Record], seen: Sequence[Record]) -> list[Record]:
    """The records that share neither text nor author with any in `seen`."""
    texts, authors = {r.text for r in seen}, {r.author for r in seen if r.author}
    return [r for r in records if r.text not in texts and r.author not in authors]
