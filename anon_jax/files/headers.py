"""Finds the header of a CSV file or a sheet, below any titles."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

from anon_jax.errors import require
from anon_jax.files.tables import fold

MAX_TITLES = 20


class Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]


def extent(cells: list[str]) -> int:
    """How many cells there are up to the last that is not blank."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def down_to_header(records: Iterable[Record], text_column: str) -> list[Record]:
    """The titles and the row that names the column, or nothing if no early row does."""
    head = []
    for record in itertools.islice(records, MAX_TITLES + 1):
        head.append(record)
        if fold(text_column) in map(fold, record.cells):
            return head
    return []


def missing(name: str, text_column: str) -> str:
    return (
        f"{name}: no column {text_column!r}; one of the first {MAX_TITLES + 1} rows must be a header that"
        " names it"
    )


def check_titles(
    name: str, unit: str, titles: list[Record], header: Record, first: Record | None, text_column: str
) -> None:
    """Refuses a header that may be a row of data with the column's name in a cell. `first` follows it."""
    if not titles:
        return
    where = f"{name}, {unit} {header.line}"
    require(first, f"{where}: this row names {text_column!r}, but is the last; a header goes above the rows")
    is_set_apart = header.line > titles[-1].last_line + 1 and first and first.line == header.last_line + 1
    for title in titles:
        filled = sum(bool(cell.strip()) for cell in title.cells)
        is_row = len(title.cells) == len(header.cells) and filled > max(1, extent(header.cells) // 2)
        require(
            is_set_apart or not is_row,
            f"{where}: this row names {text_column!r}, but {unit} {title.line} looks like the header or a"
            f" row; name the text column there, or if it is a title, put an empty {unit} above the header",
        )


def by_key(names: list[str]) -> dict[str, str]:
    """Each column's name by its key, which is the name, with its number if that is blank or repeated."""
    given, keys = set(names), dict[str, str]()
    for number, name in enumerate(names, 1):
        key = name
        if key in keys or not key.strip():
            key = f"{name} (column {number})".strip()
            while key in given or key in keys:
                key += "_"
        keys[key] = name
    return keys
