"""Reads the benchmark's data files."""

import functools
import tomllib
from importlib import resources
from typing import Any


@functools.cache
def load(name: str) -> dict[str, Any]:
    return tomllib.loads((resources.files(__package__) / f"{name}.toml").read_text(encoding="utf-8"))


@functools.cache
def rows(name: str) -> tuple[dict[str, str], ...]:
    """The file's `|`-separated rows, keyed by its `columns`. Empty cells are left out."""
    table = load(name)
    return tuple(
        {column: cell for column, cell in zip(table["columns"], row.split("|"), strict=True) if cell}
        for row in table["rows"]
    )
