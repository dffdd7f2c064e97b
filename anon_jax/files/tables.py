"""A file as rows with named columns. Each format is a subclass of `Table`, and streams its rows."""

import abc
import collections
import dataclasses
import functools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import IO, Any

from anon_jax.errors import UserError, require
from anon_jax.files import outputs
from anon_jax.files.copies import Copies
from anon_jax.files.inputs import LINE_END, Content, whole

Cell = str | float | None
Change = dict[str, Cell]
Added = Mapping[str, type]  # Each new column's name, and `str` or `float`.

_FIELD_NAME = re.compile(r"[a-z_][A-Za-z_]{0,39}")


@dataclasses.dataclass(frozen=True)
class Row:
    """`line` is the line on which the row starts, or its number in a sheet, Parquet file or JSON array.

    `sheet` counts from 1, and is 0 unless several sheets are read.
    """

    line: int
    fields: dict[str, Any] = dataclasses.field(repr=False)
    sheet: int = 0


class Table(abc.ABC):
    """One file in one format. Each iteration is a new pass over it, which raises `UserError` at a fault.

    Attributes:
      unit: What `Row.line` counts.
      has_columns: Whether a row can hold more than its text. If not, `write` adds no column.
      has_header: Whether a row of the file names the columns. Every cell is then a string.
      names: Each column's name, by its key in `Row.fields`. They differ where a name is blank or repeated.
      count: How many rows there are.
      remarks: What `write` copies or drops, besides other columns.
      doubts: Ways in which the rows may not be the ones that the user meant.
    """

    format: str
    unit = "line"
    has_columns = True
    has_header = False

    def __init__(self, content: Content, text_columns: Sequence[str]) -> None:
        self.content, self.name, self.text_columns = content, content.name, text_columns
        self.names: dict[str, str] = {}
        self.remarks: list[str] = []
        self.doubts: list[str] = []
        self.count, self._private_keys = 0, set[str]()

    @abc.abstractmethod
    def __iter__(self) -> Iterator[Row]: ...

    @abc.abstractmethod
    def _write(self, file: IO[bytes], changes: Iterable[Change], added: Added, copies: Copies) -> None:
        """Copies the file with each row's change, which holds every key in `added`, and perhaps its texts."""

    @functools.cached_property
    def rows(self) -> list[Row]:
        """All the rows, held in memory."""
        return list(self)

    @functools.cached_property
    def text_keys(self) -> list[str]:
        return [self.column(name) for name in self.text_columns]

    def survey(self, rows: Iterable[Row]) -> None:
        """Counts the rows, and finds the columns of a format that has neither a header nor a schema."""
        seen = collections.Counter[str]()
        for row in rows:
            self.count += 1
            seen.update(() if self.names else row.fields.keys())
        self.names = self.names or {key: key for key in seen}
        self._private_keys = private_keys(key for key, count in seen.items() if count < max(2, self.count))

    def check(self) -> None:
        """Meets, before any work is done, the faults that reading the texts or writing them back would."""
        keys = self.text_keys
        require(len({*keys}) == len(keys), f"{self.name}: a text column is named twice")
        for row in self:
            for key in keys:
                self.text(row, key)

    def has(self, name: str) -> bool:
        """Whether any row holds the column, in any letter case."""
        return bool(self._spellings(name))

    def column(self, name: str) -> str:
        """The file's own spelling of `name`, which is the same under `fold`.

        Two spellings in one file are refused even if one is exact: a caller that rewrote "text" would pass
        the original through in "Text".
        """
        keys = self._spellings(name)
        require(len(keys) < 2, f"{self.name}: column {name!r} is ambiguous: {listed(keys)}; keep one")
        # A header may be a row of private text that was taken for one, so it is not listed.
        found = " in the header" if self.has_header else f"; found {listed(self.names, self._private_keys)}"
        require(keys or not self.count, f"{self.name}: no column {name!r}{found}")
        return keys[0] if keys else name

    def place(self, row: Row) -> str:
        sheet = f"sheet {row.sheet}, " if row.sheet else ""
        return f"{self.name}, {sheet}{self.unit} {row.line}"

    def text(self, row: Row, key: str) -> str:
        """A missing, null or NaN text is "". A line break in a cell is LF, however the file's lines end."""
        value = row.fields.get(key)
        if value is None or value != value:
            return ""
        if not isinstance(value, str):
            raise UserError(f"{self.place(row)}: {key!r} must be a string or null")
        return whole(LINE_END.sub("\n", value) if self.has_header else value)

    def texts(self, name: str) -> list[str]:
        key = self.column(name)
        return [self.text(row, key) for row in self.rows]

    def notices(self, added: Iterable[str] = ()) -> list[str]:
        """What `write` copies without a change, or drops. Columns in `added` are not counted as copied."""
        written = {*map(fold, added), *map(fold, self.text_columns)}
        notices = [*self.remarks, *self.doubts]
        if others := [key for key, name in self.names.items() if fold(name) not in written]:
            notices.insert(
                0, f"the other columns are copied, not anonymized: {listed(others, self._private_keys)}"
            )
        return [f"{self.name}: {notice}" for notice in notices]

    def write(
        self,
        output: str,
        changes: Iterable[Mapping[str, Cell]],
        added: Added,
        rewrites: Iterable[tuple[str, str]] = (),
    ) -> int:
        """Writes the file again with some cells set, and returns how many copies of texts it replaced.

        Args:
          output: A path, or "-" for standard output.
          changes: For each row in order, the cells to set. A text that is left out stays as it is.
          added: Columns to append, or to overwrite if the file has them. A cell that is left out is null.
          rewrites: Texts that must not stay outside the text columns, each with what takes its place.
        """
        keys = {name: self._spellings(name) or [name] for name in (*added, *self.text_keys)}
        types = {key: kind for name, kind in added.items() for key in keys[name]}
        resolved = (
            dict.fromkeys(types) | {key: _cell(value) for name, value in change.items() for key in keys[name]}
            for change, _ in zip(changes, range(self.count), strict=True)
        )
        with Copies.of(rewrites) as copies, outputs.created(output) as file:
            self._write(file, resolved, types, copies)
            return copies.count

    def _updated(self, fields: dict[str, Any], change: Change, copies: Copies) -> dict[str, Any]:
        """A row's fields as they are to be written."""
        others = (key for key in fields if key not in change and key not in self.text_keys)
        return fields | {key: copies.replace(fields[key]) for key in others} | change

    def _spellings(self, name: str) -> list[str]:
        return [key for key, known in self.names.items() if fold(known) == fold(name)]


def fold(name: str) -> str:
    """A name without letter case or surrounding spaces, and with a space for an underscore between words."""
    return re.sub(r"(?<=[^\W_])_(?=[^\W_])", " ", name.strip().casefold())


def listed(names: Iterable[str], private: Iterable[str] = ()) -> str:
    """The first few names for a message, and how many more there are."""
    names, private = list(names), set(private)
    shown = [repr(name[:100]) for name in names if name not in private][:20]
    more = [f"{len(names) - len(shown)} not shown"] if len(shown) < len(names) else []
    return ", ".join(shown + more) or "none"


def private_keys(keys: Iterable[str]) -> set[str]:
    """The keys of JSON objects that may be data, such as people's names, rather than names of fields."""
    return {key for key in keys if not _FIELD_NAME.fullmatch(key)}


def _cell(value: Cell) -> Cell:
    """A value that every format can hold."""
    if isinstance(value, str):
        return whole(value)
    return float(value) if value is not None and math.isfinite(value) else None
