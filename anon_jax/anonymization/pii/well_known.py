"""Tells public figures and eponyms from the private people that a name tagger also finds."""

import functools
import importlib.resources
import re
import tomllib

from anon_jax.anonymization import spelling
from anon_jax.data.entities import Entity

_POSSESSIVE = r"['’]s?"


def is_public(text: str, name: Entity) -> bool:
    written, after = text[name.start : name.end], text[name.end : name.end + 40]
    key = spelling.key(spelling.View(re.sub(f"{_POSSESSIVE}$", "", written)).text)
    if key in _keys("figures") or (key in _keys("conditions") and re.match(rf"{_POSSESSIVE}(?!\w)", after)):
        return True
    names_a_thing = re.match(
        rf"(?:{_POSSESSIVE})? (?:{'|'.join(_list('named_things'))})\b", after, re.IGNORECASE
    )
    return bool(names_a_thing) and key in _keys("eponyms") | _keys("conditions")


@functools.cache
def _list(name: str) -> list[str]:
    source = importlib.resources.files(__package__).joinpath("well_known.toml").read_text(encoding="utf-8")
    return [" ".join(item.split()) for item in tomllib.loads(source)[name].split(",")]


@functools.cache
def _keys(name: str) -> frozenset[str]:
    return frozenset(map(spelling.key, _list(name)))
