"""What there is to hide: the built-in attributes, and any that a user describes."""

import dataclasses
import functools
import importlib.resources
import tomllib
from collections.abc import Iterable, Sequence
from typing import Any

import regex

from anon_jax.anonymization import attributes, identifiers
from anon_jax.anonymization.pieces import Span
from anon_jax.data.records import ATTRIBUTES
from anon_jax.errors import require, require_choice

_TENS = "twenty|thirty|forty|fifty|sixty|seventy|eighty"
_ONES = "one|two|three|four|five|six|seven|eight|nine"
_SPACE = r"(?:[^\S\r\n]{1,3})"
_NUMBER = rf"(?:(?:{_TENS})(?:[- ](?:{_ONES}))?|(?:thir|four|fif|six|seven|eigh|nine)teen)"


@dataclasses.dataclass(frozen=True)
class Secret:
    name: str
    stem: str  # An answer completes it.
    answers: tuple[str, ...]
    fillers: tuple[str, ...]
    pattern: str  # Of outright statements.
    has_topics: bool = True  # Words that are like an answer are cues.

    def stated(self, text: str) -> list[Span]:
        return [
            found.span()
            for found in regex.finditer(self.pattern, without_placeholders(text), regex.I | regex.X)
        ]


def without_placeholders(text: str) -> str:
    """Every other character keeps its place."""
    return identifiers.PLACEHOLDER.sub(lambda found: "*" * len(found[0]), text)


def named(name: str) -> Secret:
    """An attribute's name, or one's own with some of its values: "religion: Catholic; Muslim; atheist"."""
    name, is_own, values = (part.strip() for part in name.partition(":"))
    if not is_own:
        require_choice("attribute", name := name.lower(), ATTRIBUTES)
        return _built_in()[name]
    answers = tuple(dict.fromkeys(filter(None, (value.strip() for value in regex.split("[;,]", values)))))
    require(
        name and len(answers) > 1,
        "give an attribute a name and two or more values, as in 'religion: Catholic; Muslim; atheist'",
    )
    return Secret(name, f"The author's {name} is", answers, tuple(_table()["common"]), _any(answers))


def all_but(kept: Sequence[Secret]) -> tuple[Secret, ...]:
    """The other built-in attributes. No word tells a home from a birthplace, so to keep one keeps both."""
    answers = {secret.answers for secret in kept}
    names = {secret.name for secret in kept}
    return tuple(s for s in _built_in().values() if s.name not in names and s.answers not in answers)


def _any(words: Iterable[str]) -> str:
    return rf"(?<!\w)(?:{'|'.join(map(regex.escape, sorted(words, key=len, reverse=True)))})s?(?!\w)"


@functools.cache
def _table() -> dict[str, Any]:
    return tomllib.loads(importlib.resources.files(__package__).joinpath("secrets.toml").read_text("utf-8"))


@functools.cache
def _built_in() -> dict[str, Secret]:
    table, found = _table(), {}
    for name in ATTRIBUTES:
        row = table[name]
        answers = tuple(answer.strip() for answer in row.get("answers", table["places"]).split(","))
        pattern = row.get("stated", "(?!)").replace("NUMBER", _NUMBER).replace("[ ]", _SPACE)
        fillers = (*row["fillers"], *table["common"])
        found[name] = Secret(name, attributes.STEMS[name], answers, fillers, pattern, row.get("topics", True))
    return found
