"""Reads the corpus. In a text, {{words|attributes|replacement}} is a cue and {{words|kind}} an identifier."""

import importlib.resources
import re
import tomllib
from collections.abc import Iterator
from typing import NamedTuple

_MARK = re.compile(r"\{\{([^|\n]+?)\|([a-z, ]+)(?:\|([^|\n]*?))?\}\}")


class Annotation(NamedTuple):
    start: int
    end: int
    labels: tuple[str, ...]  # A cue's attributes, or an identifier's one kind.
    replacement: str | None  # None for an identifier.


class Entry(NamedTuple):
    persona: str
    profile: dict[str, str]
    genre: str
    text: str
    annotations: list[Annotation]


def files(folder: str) -> list[str]:
    """The content of each file, in the order of their names."""
    paths = (importlib.resources.files(__package__) / folder).iterdir()
    return [path.read_text(encoding="utf-8") for path in sorted(paths, key=lambda path: path.name)]


def entries(folder: str = "texts") -> Iterator[Entry]:
    for content in files(folder):
        for persona in tomllib.loads(content)["persona"]:
            for genre, marked in persona["texts"]:
                yield Entry(persona["id"], persona.get("profile", {}), genre, *parse(marked))


def parse(marked: str) -> tuple[str, list[Annotation]]:
    """The text as its author wrote it, and what is marked in it."""
    text, annotations, done = "", [], 0
    for mark in _MARK.finditer(marked):
        text += marked[done : mark.start()]
        labels = tuple(label.strip() for label in mark[2].split(","))
        annotations.append(Annotation(len(text), len(text) + len(mark[1]), labels, mark[3]))
        text += mark[1]
        done = mark.end()
    return text + marked[done:], annotations
