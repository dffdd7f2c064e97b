"""CSV and TSV. A row that may have been cut or shifted is refused, since its text would pass unrewritten."""

import csv
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from anon_jax.errors import UserError, require
from anon_jax.files import headers, inputs, json_values
from anon_jax.files.copies import Copies
from anon_jax.files.headers import SourceRow, extent
from anon_jax.files.inputs import LINE_END
from anon_jax.files.tables import Added, Change, Row, Table, fold

SEPARATORS = {"csv": ",", "tsv": "\t"}

_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "'|'"}
_DECLARATION = re.compile(r'"?sep=([,;\t|])"?[,;|\s]*', re.IGNORECASE)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")
_INNER_FORMULA = re.compile(r"[,;\t|]\s*[=+\-@]")  # It runs in a spreadsheet that takes another separator.


class _Dialect(NamedTuple):
    """Arguments of `csv.reader`."""

    delimiter: str
    skipinitialspace: bool = False
    quoting: Any = csv.QUOTE_MINIMAL
    strict: bool = True


class Delimited(Table):
    """The rows below the one that names a text column."""

    has_header = True

    def __init__(self, content: inputs.Content, text_columns: Sequence[str], format: str) -> None:
        super().__init__(content, text_columns)
        self.format = format
        declared = _DECLARATION.fullmatch(next(content.lines(), ""))
        separators = [declared[1]] if declared else list(dict.fromkeys([SEPARATORS[format], *_NAMES]))
        start = 1 if declared else 0
        if not any(self._records(start, _Dialect(separators[0], strict=False))):
            return
        separator, (*titles, found) = self._find_header(start, separators)
        self._dialect = self._find_dialect(found, separator, separators)
        records = self._records(found.line - 1, self._dialect)
        self._header = header = next(records)
        self.remarks += headers.check_titles(self, titles, header, next(records, None))
        self.names = headers.by_key(header.cells[: extent(header.cells)])

    def __iter__(self) -> Iterator[Row]:
        for record in self._body():
            if len(record.cells) != len(self.names):
                self._check_width(record)
            yield Row(record.line, dict(zip(self.names, record.cells, strict=False)))

    def _write(self, file: IO[bytes], changes: Iterable[Change], added: Added, copies: Copies) -> None:
        if not self.names:
            return
        keys, encode = [*dict.fromkeys([*self.names, *added])], self.content.encoder()
        *above, last = itertools.islice(self.content.lines(), self._header.last_line)
        end = last[len(last.rstrip("\r\n")) :] or "\n"
        names = self._line(self._header, [self.names.get(key, key) for key in keys])
        file.write(encode("".join(above[: self._header.line - 1]) + names + end))
        for record, change in zip(self._body(), changes, strict=True):
            fields = self._updated(dict(zip(self.names, record.cells, strict=False)), change, copies)
            file.write(encode(self._line(record, [fields[key] for key in keys]) + end))

    def _line(self, old: SourceRow, values: list[Any]) -> str:
        """A cell keeps its quotes, and one that did not change is not guarded."""
        separator, cells, position = self._dialect.delimiter, [], 0
        for value, cell in itertools.zip_longest(values, old.cells[: len(self.names)]):
            text = cell if value == cell and cell is not None else _new_cell(value)
            if self._dialect.quoting == csv.QUOTE_NONE:
                cells.append(LINE_END.sub(" ", text).replace(separator, " "))
                continue
            while self._dialect.skipinitialspace and old.source.startswith(" ", position):
                position += 1
            had_quotes = cell is not None and old.source.startswith('"', position)
            position += len(_quoted(cell) if had_quotes else cell or "") + 1
            cells.append(_quoted(text) if had_quotes else text if text == cell else _bare(text, separator))
        return separator.join(cells)

    def _body(self) -> Iterator[SourceRow]:
        for record in self._records(self._header.last_line, self._dialect) if self.names else ():
            if not headers.is_repeated(self, self._header, record):
                yield record

    def _records(self, start: int, dialect: _Dialect) -> Iterator[SourceRow]:
        """The rows after the first `start` lines, but for empty ones."""
        lines, sources = itertools.tee(itertools.islice(self.content.lines(), start, None))
        reader, line = csv.reader(lines, **dialect._asdict()), start + 1
        try:
            while (found := _next(reader)) is not None:
                last = start + reader.line_num
                source = "".join(itertools.islice(sources, last - line + 1))
                if extent(found):
                    yield SourceRow(line, last, found, source)
                line = last + 1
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

    def _find_header(self, start: int, separators: list[str]) -> tuple[str, list[SourceRow]]:
        """The separator under which a row names a text column soonest, and the rows down to that one."""
        lenient = (_Dialect(separator, skipinitialspace=True, strict=False) for separator in separators)
        heads = {d.delimiter: headers.down_to_header(self, self._records(start, d)) for d in lenient}
        found = [(separator, head) for separator, head in heads.items() if head]
        between = " or ".join(_NAMES[separator] for separator in separators)
        require(found, f"{headers.missing(self)}, with a {between} between names")
        return min(found, key=lambda pair: (pair[1][-1].line, -len(pair[1][-1].cells)))

    def _find_dialect(self, header: SourceRow, separator: str, separators: list[str]) -> _Dialect:
        """The first that fits the whole file, where the header leaves a choice."""
        dialects = [_Dialect(separator, self._is_padded(header, separator))]
        if len(header.cells) == 1:  # It shows no separator.
            dialects += [_Dialect(other) for other in separators if other != separator]
        if separator == "\t" and '"' not in header.source:  # Many programs write TSV without quoting.
            dialects.append(_Dialect(separator, quoting=csv.QUOTE_NONE))
        fitting = (d for d in dialects if len(dialects) > 1 and self._fits(header, d))
        chosen = next(fitting, dialects[0])
        if extent(header.cells) > 1 and next(fitting, None):  # It reads with quoting, and without.
            for row in self._records(header.last_line, chosen):
                require(
                    row.line == row.last_line,
                    f"{self.name}, line {row.line}: quotes may make one row of the lines down to"
                    f" {row.last_line}, or be ordinary characters; if it is one row, put a name of the header"
                    " in quotes; otherwise put those cells in quotes, and double each quote inside them",
                )
        return chosen

    def _fits(self, header: SourceRow, dialect: _Dialect) -> bool:
        """Whether every row has the header's cells."""
        width = extent(header.cells)
        try:
            return all(
                extent(row.cells) <= width <= len(row.cells)
                for row in self._records(header.last_line, dialect)
            )
        except UserError:
            return False

    def _is_padded(self, header: SourceRow, separator: str) -> bool:
        """Whether the file is typed as `1, "a, b"`, so that the spaces before a cell are no part of it."""
        head = itertools.islice(self._records(header.line - 1, _Dialect(separator, strict=False)), 20)
        names, *rows = ([cell.startswith(" ") for cell in record.cells] for record in head)
        opening = re.compile(f'(?:^|{re.escape(separator)}) +"(?!")')
        is_regular = len(names) > 1 and all(names[1:]) and any(map(any, rows))
        return is_regular or (any(names) and any(map(opening.search, self.content.lines())))

    @functools.cached_property
    def _after_text(self) -> int:
        """The index of the cell after the first text."""
        wanted = {*map(fold, self.text_columns)}
        return min((n for n, name in enumerate(self._header.cells, 1) if fold(name) in wanted), default=0)

    @functools.cached_property
    def _even_rows(self) -> int:
        """How many rows there are if all have as many cells as the first, and 0 otherwise."""
        runs = itertools.groupby(len(record.cells) for record in self._body())
        count = sum(1 for _ in next(runs)[1])
        return 0 if next(runs, None) else count

    def _check_width(self, record: SourceRow) -> None:
        """Refuses a row that an unquoted separator or line break may have split."""
        where, found = f"{self.name}, line {record.line}", record.cells
        named, separator = len(self.names), _NAMES[self._dialect.delimiter]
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


def render(format: str, rows: list[dict[str, Any]], text_column: str) -> Iterator[str]:
    """The lines of a new file."""
    separator = SEPARATORS[format]
    keys = [*dict.fromkeys(key for row in rows for key in row)] or [text_column]
    lines: list[list[Any]] = [keys, *([row.get(key) for key in keys] for row in rows)]
    for values in lines:
        yield (separator.join(_bare(_new_cell(value), separator) for value in values) or '""') + "\n"


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def _new_cell(value: Any) -> str:
    """A string that a spreadsheet would run as a formula goes behind an apostrophe. The rest is JSON."""
    if isinstance(value, str):
        return f"'{value}" if _FORMULA.match(value) else value
    return "" if value is None else json_values.dump(value)


def _bare(cell: str, separator: str) -> str:
    """The cell, in quotes only if it needs them."""
    is_safe = not any(mark in cell for mark in (separator, *'"\r\n')) and not _INNER_FORMULA.search(cell)
    return cell if is_safe else _quoted(cell)


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
