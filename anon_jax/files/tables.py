"""A file's rows, and its columns by name."""

import abc
import dataclasses
import re
from collections.abc import Collection
from typing import Any

from anon_jax.errors import UserError, require

LINE_END = re.compile(r"\r\n|\r|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNITS = {"xlsx": "row", "parquet": "row", "json": "item"}


@dataclasses.dataclass(frozen=True)
class Row:
    """`line` is the line on which the row starts, or its number in a sheet, Parquet file or JSON array."""

    line: int
    fields: dict[str, Any] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Layout:
    """What a CSV, TSV or Excel table holds besides its rows, whose cells are all strings.

    Attributes:
      separator: What stands between cells.
      newline: What ends a row.
      preamble: All before the header, as written: a byte order mark, a `sep=` line, titles.
      titles: How many rows above the header are titles.
      line: The header's line.
      header: Each column's name, by its key in `Row.fields`. They differ where a name is blank or repeated.
    """

    separator: str = ""
    newline: str = "\n"
    preamble: str = dataclasses.field(default="", repr=False)
    titles: int = 0
    line: int = 1
    header: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)


class Columns(abc.ABC):
    """What is common to a file that is held in memory and one that is streamed. `name` is for messages."""

    name: str
    format: str
    layout: Layout | None

    @abc.abstractmethod
    def _keys(self) -> Collection[str]:
        """Every key that some row holds."""

    @abc.abstractmethod
    def _is_empty(self) -> bool:
        """Whether there are no rows."""

    def has(self, name: str) -> bool:
        """Whether any row holds the column, in any letter case."""
        return any(fold(known) == fold(name) for known in self._names().values())

    def column(self, name: str) -> str:
        """The file's own spelling of `name`, which is the same under `fold`.

        Two spellings in one file are refused even if one is exact: a caller that rewrote "text" would pass
        the original through in "Text".
        """
        columns = list(self._names().values())
        matches = [known for known in columns if fold(known) == fold(name)]
        require(len(matches) < 2, f"{self.name}: column {name!r} is ambiguous: {listed(matches)}; keep one")
        # A header may be a row of private text that was taken for one, so it is not listed.
        found = f"; found {listed(columns)}"
        if self.layout:
            found = f" in the header on {unit(self.format)} {self.layout.line}"
        require(matches or self._is_empty(), f"{self.name}: no column {name!r}{found}")
        return matches[0] if matches else name

    def place(self, row: Row) -> str:
        return f"{self.name}, {unit(self.format)} {row.line}"

    def _names(self) -> dict[str, str]:
        """Each column's name, by its key."""
        return self.layout.header if self.layout else {key: key for key in self._keys()}

    def _text(self, row: Row, key: str) -> str:
        if key not in row.fields:
            raise UserError(f"{self.place(row)}: no column {key!r}")
        if not isinstance(value := row.fields[key], str | None):
            raise UserError(f"{self.place(row)}: {key!r} must be a string or null")
        text = whole(value or "")
        return LINE_END.sub("\n", text) if self.layout else text


@dataclasses.dataclass(frozen=True)
class Table(Columns):
    """All of a file's rows."""

    name: str
    format: str
    rows: list[Row] = dataclasses.field(repr=False)
    layout: Layout | None = None

    def texts(self, name: str) -> list[str]:
        """Each row's text. Null is "", and half an emoji, which tokenizers refuse, becomes U+FFFD.

        A line break in a cell is LF, however the file's lines end.
        """
        key = self.column(name)
        return [self._text(row, key) for row in self.rows]

    def _keys(self) -> Collection[str]:
        return dict.fromkeys(key for row in self.rows for key in row.fields)

    def _is_empty(self) -> bool:
        return not self.rows


def fold(name: str) -> str:
    """A name without letter case or surrounding spaces, and with a space for an underscore between words."""
    return re.sub(r"(?<=[^\W_])_(?=[^\W_])", " ", name.strip().casefold())


def unit(format: str) -> str:
    """What `Row.line` counts."""
    return _UNITS.get(format, "line")


def whole(text: str) -> str:
    """The text with U+FFFD for each half of a surrogate pair."""
    return _SURROGATE.sub("\ufffd", text)


def listed(names: list[str]) -> str:
    """The first few names for a message, without any that is long enough to be someone's text."""
    shown = [
        repr(name) if len(name) <= 40 and len(name.split()) <= 3 else "(a long name)" for name in names[:20]
    ]
    return ", ".join(shown) + (", ..." if len(names) > 20 else "") or "none"
