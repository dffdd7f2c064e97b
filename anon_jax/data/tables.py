"""A file's rows, and its columns by name."""

import dataclasses
import re
from typing import Any

from anon_jax.errors import require

LINE_END = re.compile(r"\r\n|\r|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclasses.dataclass(frozen=True)
class Row:
    line: int
    fields: dict[str, Any] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Layout:
    """What a CSV or TSV file holds besides its rows.

    Attributes:
      separator: What stands between cells.
      newline: What ends a row.
      preamble: All before the header, as written: a byte order mark, a `sep=` line, titles.
      titles: How many rows of the preamble are titles.
      line: The header's line.
      header: Each column's name, by its key in `Row.fields`. They differ where a name is blank or repeated.
    """

    separator: str
    newline: str = "\n"
    preamble: str = dataclasses.field(default="", repr=False)
    titles: int = 0
    line: int = 1
    header: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's rows. `name` is for messages; `format` is "jsonl", "text", or with a layout "csv" or "tsv"."""

    name: str
    format: str
    rows: list[Row] = dataclasses.field(repr=False)
    layout: Layout | None = None

    def has(self, name: str) -> bool:
        """Whether any row holds the column, in any letter case."""
        return any(fold(key) == fold(name) for key in self._columns())

    def column(self, name: str) -> str:
        """The file's own spelling of `name`, which may differ in letter case and surrounding spaces.

        Two spellings in one file are refused even if one is exact: a caller that rewrote "text" would pass
        the original through in "Text".
        """
        columns = self._columns()
        matches = [key for key in columns if fold(key) == fold(name)]
        require(len(matches) < 2, f"{self.name}: column {name!r} is ambiguous: {_listed(matches)}; keep one")
        # A header may be a row of private text that was taken for one, so it is not listed.
        found = f" in the header on line {self.layout.line}" if self.layout else f"; found {_listed(columns)}"
        require(matches or not self.rows, f"{self.name}: no column {name!r}{found}")
        return matches[0] if matches else name

    def texts(self, name: str) -> list[str]:
        """Each row's text. Null is "", and half an emoji, which tokenizers refuse, becomes U+FFFD.

        A line break in a cell is LF, however the file's lines end.
        """
        key = self.column(name)
        texts = []
        for row in self.rows:
            where = f"{self.name}, line {row.line}"
            require(key in row.fields, f"{where}: no column {key!r}")
            value = row.fields[key]
            require(isinstance(value, str | None), f"{where}: {key!r} must be a string or null")
            texts.append(_SURROGATE.sub("\ufffd", value or ""))
        return [LINE_END.sub("\n", text) for text in texts] if self.layout else texts

    def _columns(self) -> list[str]:
        if self.layout:
            return list(self.layout.header.values())
        return list(dict.fromkeys(key for row in self.rows for key in row.fields))


def fold(name: str) -> str:
    """A name without its letter case and surrounding spaces."""
    return name.strip().casefold()


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "") or "none"
