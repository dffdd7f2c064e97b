"""CSV and TSV. A row that may have been cut or shifted is refused, since its text would pass unrewritten."""

import contextlib
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from anon_jax.data.tables import LINE_END, Layout, Row, Table, fold
from anon_jax.errors import UserError, require

SEPARATORS = {"csv": ",", "tsv": "\t"}
MAX_TITLES = 20

_NAMES = {",": "comma", ";": "semicolon", "\t": "tab", "|": "'|'"}
_DECLARATION = re.compile(r'"?sep=([,;\t|])"?[,;|\s]*', re.IGNORECASE)
_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@]")


class _Record(NamedTuple):
    line: int
    last_line: int
    cells: list[str]


def parse(name: str, format: str, mark: str, text: str, text_column: str) -> Table:
    """The rows below the one that names `text_column`. `mark` is the file's byte order mark, or empty."""
    lines = io.StringIO(text, newline="").readlines()
    declared = _DECLARATION.fullmatch(lines[0]) if lines else None
    separators = [declared[1]] if declared else list(dict.fromkeys([SEPARATORS[format], *_NAMES]))
    start = 1 if declared else 0
    with _cells_up_to(len(text)):
        if not any(_records(name, lines, start, separators[0])):
            return Table(name, format, [], Layout(separators[0]))
        separator, (*titles, found) = _find_header(name, lines, start, separators, text_column)
        padded = _is_padded(name, lines, found, separator)
        header, *body = _records(name, lines, found.line - 1, separator, padded=padded, strict=True)
    _check_titles(name, titles, header, body, text_column)
    names = header.cells[: _extent(header.cells)]
    # Joined files repeat their header.
    body = [record for record in body if len(names) == 1 or record.cells != header.cells]
    _check_widths(name, header, body, separator, text_column)
    keys = _keys(names)
    end = LINE_END.search(lines[header.last_line - 1])
    preamble = mark + "".join(lines[: header.line - 1])
    columns = dict(zip(keys, names, strict=True))
    layout = Layout(separator, end[0] if end else "\n", preamble, len(titles), header.line, columns)
    return Table(name, format, [Row(r.line, dict(zip(keys, r.cells, strict=False))) for r in body], layout)


@contextlib.contextmanager
def _cells_up_to(length: int) -> Iterator[None]:
    previous = csv.field_size_limit(max(length, csv.field_size_limit()))
    try:
        yield
    finally:
        csv.field_size_limit(previous)


def _records(
    name: str, lines: list[str], start: int, separator: str, *, padded: bool = False, strict: bool = False
) -> Iterator[_Record]:
    """The rows after the first `start` lines, but for empty ones."""
    rest = itertools.islice(lines, start, None)
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=padded, strict=strict)
    line = start + 1
    try:
        for cells in reader:
            if _extent(cells):
                yield _Record(line, start + reader.line_num, cells)
            line = start + reader.line_num + 1
        return
    except csv.Error as error:
        is_open = "end of data" in str(error) or start + reader.line_num > line
    cause = (
        "a quote in this row is not closed at its cell's end" if is_open else "text follows a closing quote"
    )
    raise UserError(f"{name}, line {line}: {cause}; put the cell in quotes, and double each quote inside it")


def _extent(cells: list[str]) -> int:
    """How many cells there are up to the last that is not blank."""
    return next((n for n in range(len(cells), 0, -1) if cells[n - 1].strip()), 0)


def _find_header(
    name: str, lines: list[str], start: int, separators: list[str], text_column: str
) -> tuple[str, list[_Record]]:
    """The separator under which a row names the column soonest, and the rows down to that one."""
    found = []
    for separator in separators:
        head = []
        for record in itertools.islice(_records(name, lines, start, separator, padded=True), MAX_TITLES + 1):
            head.append(record)
            if fold(text_column) in map(fold, record.cells):
                found.append((separator, head))
                break
    require(
        found,
        f"{name}: no column {text_column!r}; one of the first {MAX_TITLES + 1} rows must be a header that"
        f" names it, with a {' or '.join(_NAMES[separator] for separator in separators)} between names",
    )
    return min(found, key=lambda pair: (pair[1][-1].line, -len(pair[1][-1].cells)))


def _is_padded(name: str, lines: list[str], header: _Record, separator: str) -> bool:
    """Whether the file is typed as `1, "a, b"`, so that the spaces before a cell are no part of it."""
    head = itertools.islice(_records(name, lines, header.line - 1, separator), 20)
    names, *rows = ([cell.startswith(" ") for cell in record.cells] for record in head)
    opening = re.compile(f'(?:^|{re.escape(separator)}) +"(?!")')
    is_regular = len(names) > 1 and all(names[1:]) and any(map(any, rows))
    return is_regular or (any(names) and any(map(opening.search, lines)))


def _check_titles(
    name: str, titles: list[_Record], header: _Record, body: list[_Record], text_column: str
) -> None:
    """Refuses a header that may be a row of data with the column's name in a cell."""
    if not titles:
        return
    where = f"{name}, line {header.line}"
    require(body, f"{where}: this row names {text_column!r}, but is the last; a header goes above the rows")
    is_set_apart = header.line > titles[-1].last_line + 1 and body[0].line == header.last_line + 1
    for title in titles:
        filled = sum(bool(cell.strip()) for cell in title.cells)
        is_row = len(title.cells) == len(header.cells) and filled > max(1, _extent(header.cells) // 2)
        require(
            is_set_apart or not is_row,
            f"{where}: this row names {text_column!r}, but line {title.line} looks like the header or a row;"
            " name the text column there, or if it is a title, put an empty line above the header",
        )


def _check_widths(name: str, header: _Record, body: list[_Record], separator: str, text_column: str) -> None:
    """Refuses a row that an unquoted separator or line break may have split."""
    named = _extent(header.cells)
    after = max((n for n, cell in enumerate(header.cells, 1) if fold(cell) == fold(text_column)), default=0)
    is_even = len({len(record.cells) for record in body}) == 1
    for line, _, cells in body:
        where = f"{name}, line {line}"
        require(
            len(cells) >= named,
            f"{where}: only {len(cells)} of the header's {named} cells; add a {_NAMES[separator]} for each"
            " empty cell, and put a text that holds a line break in quotes",
        )
        # A split text can push an empty last cell out of the row, so spare cells need another explanation.
        is_explained = (
            after == named
            or len(cells) == named
            or (is_even and len(cells) == len(header.cells))
            or (is_even and len(body) > 1 and not cells[after].startswith(" "))
        )
        require(
            is_explained and _extent(cells) <= named,
            f"{where}: {len(cells)} cells, but the header names {named}; put a text that holds a"
            f" {_NAMES[separator]} in quotes, or name every column",
        )


def _keys(names: list[str]) -> list[str]:
    """A key for each column: its name, with its number if that is blank or repeated."""
    given, keys = set(names), dict[str, None]()
    for number, name in enumerate(names, 1):
        key = name
        if key in keys or not key.strip():
            key = f"{name} (column {number})".strip()
            while key in given or key in keys:
                key += "_"
        keys[key] = None
    return list(keys)


def guarded(text: str) -> str:
    """The text, behind an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text, 1) else text


def render(layout: Layout, rows: Sequence[dict[str, str]]) -> Iterator[str]:
    """The file in pieces. Keys that the layout's header lacks become its last columns."""
    keys = list(dict.fromkeys(itertools.chain(layout.header, *rows)))
    if keys:
        yield layout.preamble + _line(layout, (layout.header.get(key, guarded(key)) for key in keys))
        yield from (_line(layout, (row.get(key, "") for key in keys)) for row in rows)


def _line(layout: Layout, cells: Iterable[str]) -> str:
    out = io.StringIO()
    # The writer quotes only the line breaks that are part of its terminator.
    csv.writer(out, delimiter=layout.separator, lineterminator="\r\n").writerow(cells)
    return out.getvalue()[:-2] + layout.newline
