"""Finds the header of a CSV file or a sheet, below any titles."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable

from anon_jax.errors import require
from anon_jax.files.tables import Table, fold

MAX_TITLES = 20


@dataclasses.dataclass(frozen=True)
class SourceRow:
    line: int
    last_line: int
    cells: list[str]
    source: str = ""  # As the file spells it.

    @functools.cached_property
    def as_names(self) -> list[str]:
        return [cell.strip().casefold() for cell in self.cells[: extent(self.cells)]]


def extent(cells: list[str]) -> int:
    """How many cells there are up to the last that is not blank."""
    count = len(cells)
    while count and not cells[count - 1].strip():
        count -= 1
    return count


def down_to_header(table: Table, records: Iterable[SourceRow]) -> list[SourceRow]:
    """The titles and the row that names a text column, or nothing if no early row does."""
    head = []
    for record in itertools.islice(records, MAX_TITLES + 1):
        head.append(record)
        if {*map(fold, table.text_columns)} & {*map(fold, record.cells)}:
            return head
    return []


def missing(table: Table) -> str:
    return (
        f"{table.name}: no column {table.text_columns[0]!r}; one of the first {MAX_TITLES + 1} rows must be a"
        " header that names it"
    )


def check_titles(
    table: Table, titles: list[SourceRow], header: SourceRow, first: SourceRow | None
) -> list[str]:
    """Refuses a header that may be a row of data with the column's name in a cell. `first` follows it.

    Returns a remark on the titles, if there are any.
    """
    if not titles:
        return []
    unit = table.unit
    where = f"{table.name}, {unit} {header.line}: this row names {' or '.join(map(repr, table.text_columns))}"
    require(first, f"{where}, but is the last; a header goes above the rows")
    is_set_apart = header.line > titles[-1].last_line + 1 and first and first.line == header.last_line + 1
    for title in titles:
        filled = sum(bool(cell.strip()) for cell in title.cells)
        is_row = len(title.cells) == len(header.cells) and filled > max(1, extent(header.cells) // 2)
        require(
            is_set_apart or not is_row,
            f"{where}, but {unit} {title.line} looks like the header or a row; name the text column there,"
            f" or if it is a title, put an empty {unit} above the header",
        )
    return [f"the titles above the header on {unit} {header.line} are copied, not anonymized"]


def is_repeated(table: Table, header: SourceRow, record: SourceRow) -> bool:
    """Whether a row is the header again, as in joined files. One with the texts elsewhere is refused.

    A row that only shares some names with the header, as `7,text,user,Hello` may, is data, with a doubt.
    """
    names, cells = header.as_names, record.as_names
    if len(({*names} & {*cells}) - {""}) < 2:
        return False
    wanted = {*map(fold, table.text_columns)}
    if any(
        fold(name) in wanted and name in cells and cells[i : i + 1] != [name] for i, name in enumerate(names)
    ):
        where, advice = f"{table.unit} {record.line}", "give each part a file of its own"
        require(
            {*cells} - {*names, ""} and {*names} - {*cells, ""},
            f"{table.name}, {where}: a second header, with the columns in another order; {advice}",
        )
        if not any(doubt.endswith(advice) for doubt in table.doubts):
            table.doubts.append(
                f"{where} holds columns' names, and is read as data; if it is a header, {advice}"
            )
    return names == cells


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
