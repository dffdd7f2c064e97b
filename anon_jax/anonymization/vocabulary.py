"""Common places, jobs and degrees: an attacker's fallback options, and facts that a rewrite may not add."""

import functools
import tomllib
from importlib import resources

_DEGREES = ("Bachelors", "Masters", "PhD", "studying towards a Bachelors")


@functools.cache
def values(attribute: str) -> tuple[str, ...]:
    """`attribute` is "location", "occupation" or "education"."""
    lists = tomllib.loads((resources.files(__package__) / "vocabulary.toml").read_text(encoding="utf-8"))
    if attribute == "education":
        degrees = (f"{degree} in {subject}" for degree in _DEGREES for subject in lists["subjects"])
        return ("High School Diploma", "no high school diploma", *degrees)
    return tuple(lists[{"location": "places", "occupation": "jobs"}[attribute]])
