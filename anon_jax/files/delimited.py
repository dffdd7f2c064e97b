"""CSV and TSV. A row that may have been cut or shifted is refused, since its text would pass unrewritten."""

import csv
import functools
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import IO, Any

from anon_jax.errors import UserError, require
from anon_jax.files import headers, inputs, json_values
from anon_jax.files.base import Change, Reader
from anon_jax.files.headers import Record, extent
from anon_jax.files.tables import LINE_END, Layout, Row, fold

SEPARATORS = {"csv": ",", "tsv": "\t"}

_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "'|'"}
_DECLARATION = re.compile(r'"?sep=([,;\t|])"?[,;|\s]*', re.IGNORECASE)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")


class Delimited(Reader):
    """The rows below the one that names the text column."""

    layout: Layout

    def __init__(self, content: inputs.Content, text_column: str, format: str) -> None:
        super().__init__(content, text_column)
        self.format = format
        declared = _DECLARATION.fullmatch(next(content.lines(), ""))
        separators = [declared[1]] if declared else list(dict.fromkeys([SEPARATORS[format], *_NAMES]))
        start = 1 if declared else 0
        self.layout = Layout(separators[0])
        if not any(self._records(start, separators[0])):
            return
        separator, (*titles, found) = self._find_header(start, separators)
        self._padded = self._is_padded(found, separator)
        records = self._records(found.line - 1, separator, padded=self._padded, strict=True)
        self._header = header = next(records)
        headers.check_titles(self.name, "line", titles, header, next(records, None), text_column)
        lines = list(itertools.islice(content.lines(), header.last_line))
        end = LINE_END.search(lines[-1])
        preamble = content.mark() + "".join(lines[: header.line - 1])
        columns = headers.by_key(header.cells[: extent(header.cells)])
        self.layout = Layout(separator, end[0] if end else "\n", preamble, len(titles), header.line, columns)

    def rows(self) -> Iterator[Row]:
        keys = list(self.layout.header)
        for record in self._body() if keys else ():
            if len(record.cells) != len(keys):
                self._check_width(record)
            yield Row(record.line, dict(zip(keys, record.cells, strict=False)))

    def write(self, file: IO[bytes], changes: Iterable[Change], text: str, added: list[str]) -> None:
        pairs = zip(self.rows(), changes, strict=True)
        rows = (row.fields | cells(change, row.fields) for row, change in pairs)
        for line in render(self.layout, added if self.layout.header else [], rows):
            file.write(line.encode())

    def _body(self) -> Iterator[Record]:
        header, is_single = self._header, len(self.layout.header) == 1
        records = self._records(header.last_line, self.layout.separator, padded=self._padded, strict=True)
        # Joined files repeat their header.
        return (record for record in records if is_single or record.cells != header.cells)

    def _records(
        self, start: int, separator: str, *, padded: bool = False, strict: bool = False
    ) -> Iterator[Record]:
        """The rows after the first `start` lines, but for empty ones."""
        rest = itertools.islice(self.content.lines(), start, None)
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=padded, strict=strict)
        line = start + 1
        try:
            while (found := _next(reader)) is not None:
                if extent(found):
                    yield Record(line, start + reader.line_num, found)
                line = start + reader.line_num + 1
            return
        except csv.Error as error:
            cause = "text follows a closing quote"
            if "field limit" in str(error):
                cause = f"{inputs.too_long()}, or a quote in it is not closed"
            elif "end of data" in str(error) or start + reader.line_num > line:
                cause = "a quote in this row is not closed at its cell's end"
        raise UserError(
            f"{self.name}, line {line}: {cause}; put the cell in quotes, and double each quote inside it"
        )

    def _find_header(self, start: int, separators: list[str]) -> tuple[str, list[Record]]:
        """The separator under which a row names the column soonest, and the rows down to that one."""
        found = [
            (separator, head)
            for separator in separators
            if (
                head := headers.down_to_header(self._records(start, separator, padded=True), self.text_column)
            )
        ]
        between = " or ".join(_NAMES[separator] for separator in separators)
        require(found, f"{headers.missing(self.name, self.text_column)}, with a {between} between names")
        return min(found, key=lambda pair: (pair[1][-1].line, -len(pair[1][-1].cells)))

    def _is_padded(self, header: Record, separator: str) -> bool:
        """Whether the file is typed as `1, "a, b"`, so that the spaces before a cell are no part of it."""
        head = itertools.islice(self._records(header.line - 1, separator), 20)
        names, *rows = ([cell.startswith(" ") for cell in record.cells] for record in head)
        opening = re.compile(f'(?:^|{re.escape(separator)}) +"(?!")')
        is_regular = len(names) > 1 and all(names[1:]) and any(map(any, rows))
        return is_regular or (any(names) and any(map(opening.search, self.content.lines())))

    @functools.cached_property
    def _after_text(self) -> int:
        names = enumerate(self._header.cells, 1)
        return max((n for n, name in names if fold(name) == fold(self.text_column)), default=0)

    @functools.cached_property
    def _even_rows(self) -> int:
        """How many rows there are if all have as many cells as the first, and 0 otherwise."""
        runs = itertools.groupby(len(record.cells) for record in self._body())
        count = sum(1 for _ in next(runs)[1])
        return 0 if next(runs, None) else count

    def _check_width(self, record: Record) -> None:
        """Refuses a row that an unquoted separator or line break may have split."""
        where, found = f"{self.name}, line {record.line}", record.cells
        named, separator = len(self.layout.header), _NAMES[self.layout.separator]
        require(
            len(found) >= named,
            f"{where}: only {len(found)} of the header's {named} cells; add a {separator} for each"
            " empty cell, and put a text that holds a line break in quotes",
        )
        # A split text can push an empty last cell out of the row, so spare cells need another explanation.
        is_explained = (
            self._after_text == named
            or (len(found) == len(self._header.cells) and self._even_rows)
            or (not found[self._after_text].startswith(" ") and self._even_rows > 1)
        )
        require(
            is_explained and extent(found) <= named,
            f"{where}: {len(found)} cells, but the header names {named}; put a text that holds a"
            f" {separator} in quotes, or name every column",
        )


def _next(reader: Iterator[list[str]]) -> list[str] | None:
    """The limit on a cell's length is the whole process's, so it is raised for one row at a time."""
    previous = csv.field_size_limit(inputs.MAX_ROW)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(previous)


def guarded(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def cells(row: Mapping[str, Any], old: Mapping[str, Any]) -> dict[str, str]:
    """The row's values as cells. A string that differs from `old` is guarded."""

    def cell(key: str, value: Any) -> str:
        if isinstance(value, str):
            return value if value == old.get(key) else guarded(value)
        return "" if value is None else json_values.dump(value)

    return {str(key): cell(key, value) for key, value in row.items()}


def render(layout: Layout, added: Iterable[str], rows: Iterable[dict[str, str]]) -> Iterator[str]:
    """The file in pieces. Keys in `added` that the layout's header lacks become its last columns."""
    keys = list(dict.fromkeys(itertools.chain(layout.header, added)))
    if keys:
        yield layout.preamble + _line(layout, (layout.header.get(key, guarded(key)) for key in keys))
        yield from (_line(layout, (row.get(key, "") for key in keys)) for row in rows)


def _line(layout: Layout, cells: Iterable[str]) -> str:
    out = io.StringIO()
    # The writer quotes only the line breaks that are part of its terminator.
    csv.writer(out, delimiter=layout.separator, lineterminator="\r\n").writerow(cells)
    return out.getvalue()[:-2] + layout.newline
