"""Excel: the table on each sheet that names a text column. The workbook is held in memory."""

import copy
import datetime
import itertools
import logging
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple

from openpyxl.cell import MergedCell
from openpyxl.utils import range_boundaries

from anon_jax.errors import UserError, require
from anon_jax.files import headers, workbooks
from anon_jax.files.copies import Copies
from anon_jax.files.headers import SourceRow
from anon_jax.files.inputs import Content, refusing
from anon_jax.files.tables import Added, Cell, Change, Row, Table, fold

MAX_CELL = 32_767  # Excel's own limit.

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_TO_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")

_Grid = dict[int, dict[int, str]]  # The cells that are not empty, by row and then by column.

_log = logging.getLogger(__name__)


class _Sheet(NamedTuple):
    number: int  # From 1.
    header: int  # Its row.
    columns: dict[str, int]  # By key.
    body: _Grid


class Excel(Table):
    """Every cell is read as a string, as in CSV."""

    format = "xlsx"
    unit = "row"
    has_header = True

    def __init__(self, content: Content, text_columns: Sequence[str]) -> None:
        super().__init__(content, text_columns)
        has_shapes = workbooks.survey(content)
        book, is_partial = workbooks.load(content)
        has_formulas = any(c.data_type == "f" for s in book.worksheets for c in workbooks.cells(s).values())
        results = workbooks.load(content, results=True)[0] if has_formulas else book
        grids = list(map(_grid, book.worksheets, results.worksheets))
        self._sheets: list[_Sheet] = []
        refusals = {}
        for number, grid in enumerate(grids, 1):
            try:
                header = self._header(grid)
            except UserError as error:
                refusals[number] = str(error)
                continue
            if header:
                self._sheets.append(self._sheet(number, header, grid))
                self._inspect(book.worksheets[number - 1], self._sheets[-1])
        require(self._sheets or not any(grids), next(iter(refusals.values()), headers.missing(self)))
        self.doubts += (
            f"sheet {n} names a text column in no sound header, and is not read" for n in refusals
        )
        self.remarks += workbooks.notices(book, len(self._sheets), has_shapes or is_partial)

    def __iter__(self) -> Iterator[Row]:
        for sheet in self._sheets:
            for line, found in sheet.body.items():
                fields = {key: found.get(column, "") for key, column in sheet.columns.items()}
                yield Row(line, fields, sheet.number if len(self._sheets) > 1 else 0)

    def check(self) -> None:
        super().check()
        with refusing(f"{self.name}: a part of the workbook cannot be written back; save the sheet as .csv"):
            self.write(os.devnull, (dict.fromkeys(self.text_keys) for _ in self), {})

    def _write(self, file: IO[bytes], changes: Iterable[Change], added: Added, copies: Copies) -> None:
        book, changes = workbooks.load(self.content)[0], iter(changes)
        workbooks.clear_copies(book)
        written = set()
        for sheet in self._sheets:
            written |= self._write_sheet(book.worksheets[sheet.number - 1], sheet, changes, added)
        next(changes, None)  # It raises if there are too many.
        for cell in (c for s in book.worksheets for c in workbooks.cells(s).values() if c not in written):
            old = "" if cell.data_type == "f" else _spelled(cell.value)
            if (new := copies.replace(old)) != old:
                self._set(cell, new)
        workbooks.replace_copies(book, copies)
        workbooks.save(book, file)

    def _write_sheet(self, cells: Any, sheet: _Sheet, changes: Iterator[Change], added: Added) -> set[Any]:
        """Returns the cells of the text columns and the added ones."""
        columns, written = dict(sheet.columns), set()
        texts = [key for key in self.text_keys if key in columns]
        for key in texts:
            workbooks.clear_filters(cells, columns[key])
        merged = [area.max_col for area in cells.merged_cells.ranges if area.max_row >= sheet.header]
        new = [key for key in added if key not in columns]
        for column, key in enumerate(new, max([*columns.values(), *merged]) + 1):
            columns[key] = column
            self._set(cell := cells.cell(sheet.header, column), key)
            cell._style = copy.copy(cells.cell(sheet.header, columns[texts[0]])._style)
        for line, found in sheet.body.items():
            change = next(changes)
            for key in (*texts, *added):
                cell, old = cells.cell(line, columns[key]), found.get(columns[key], "")
                if change.get(key, old) != old or cell.data_type == "f":
                    self._set(cell, change.get(key, old))
                written.add(cell)
        return written

    def _header(self, grid: _Grid) -> int | None:
        """The header's row, if the sheet has one."""
        filled = (number for number, row in grid.items() if "".join(row.values()).strip())
        records = _records(grid, [*itertools.islice(filled, headers.MAX_TITLES + 2)])
        if not (head := headers.down_to_header(self, records)):
            return None
        self.remarks += headers.check_titles(
            self, head[:-1], head[-1], next(iter(records[len(head) :]), None)
        )
        return head[-1].line

    def _sheet(self, number: int, header: int, grid: _Grid) -> _Sheet:
        names, body = grid[header], _Grid()
        for line, row in grid.items():
            is_filled = line > header and "".join(row.values()).strip()
            if is_filled and not headers.is_repeated(self, *_records(grid, [header, line])):
                body[line] = row
        used = sorted({*names, *(column for row in body.values() for column in row)})
        keyed = headers.by_key([names.get(column, "") for column in range(1, used[-1] + 1)])
        keys, earlier, columns = [*keyed], {fold(key): key for key in self.names}, {}
        for column in used:
            own = keys[column - 1]
            key = earlier.get(fold(own), own)  # A column has one key, however each sheet spells it.
            key = own if key in keyed or key in columns else key
            columns[key] = column
            self.names.setdefault(key, keyed[own])
        return _Sheet(number, header, columns, body)

    def _inspect(self, cells: Any, sheet: _Sheet) -> None:
        """Deals with the formulas in the text columns."""
        wanted = {*map(fold, self.text_columns)}
        for text in (column for key, column in sheet.columns.items() if fold(key) in wanted):
            for reference in workbooks.computed_ranges(cells):
                left, top, right, bottom = range_boundaries(reference)
                require(
                    not (left <= text <= right and bottom > max(top, sheet.header)),
                    f"{self.name}, row {top}: an array formula or a pivot table fills the text column;"
                    " paste its values in its place",
                )
            unsaved = []
            for line, row in sheet.body.items():
                formula = _formula(cells.cell(line, text))
                if formula and row.get(text) in (formula, "0"):  # XlsxWriter saves 0 as any result.
                    row[text] = formula
                    unsaved.append(line)
            if unsaved:
                self.doubts.append(
                    f"a formula with no saved result is read as text, first on row {unsaved[0]}"
                )

    def _set(self, cell: Any, value: Cell) -> None:
        if isinstance(cell, MergedCell):
            return
        cell.hyperlink = None
        if not isinstance(value, str) or not value:
            cell.value = None if value == "" else value
            return
        units = value.encode("utf-16-le", "surrogatepass")
        if len(units) > 2 * MAX_CELL:
            _log.warning(
                "%s, row %d: cut to the %d characters that a cell holds", self.name, cell.row, MAX_CELL
            )
            value = units[: 2 * MAX_CELL].decode("utf-16-le", "ignore")
        # The public setter would take "=..." for a formula, and count escapes towards the limit.
        cell._value, cell.data_type = _TO_ESCAPE.sub(lambda found: f"_x{ord(found[0]):04X}_", value), "s"
        if value.lstrip().startswith(("=", "+", "-", "@")):
            cell.quotePrefix = True  # It stays text when someone edits the cell.


def _grid(sheet: Any, results: Any) -> _Grid:
    """A formula stands for its saved result. Without one it stands for itself, as pandas saves "=)" so."""
    grid: _Grid = {}
    saved = workbooks.cells(results)
    for (row, column), cell in sorted(workbooks.cells(sheet).items()):
        value = cell.value
        if formula := _formula(cell):
            result = saved[row, column]
            # An empty string has no value, but the type "str".
            is_saved = result.data_type == "str" or (result.data_type != "e" and result.value is not None)
            value = result.value if is_saved else formula
        if spelling := _spelled(value):
            grid.setdefault(row, {})[column] = spelling
    return grid


def _records(grid: _Grid, lines: list[int]) -> list[SourceRow]:
    """These rows, in the columns that any of them fills."""
    columns = sorted({column for line in lines for column in grid[line]})
    return [SourceRow(line, line, [grid[line].get(column, "") for column in columns]) for line in lines]


def _formula(cell: Any) -> str | None:
    if cell.data_type != "f":
        return None
    return cell.value if isinstance(cell.value, str) else getattr(cell.value, "text", None) or "="


def _spelled(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime):
        return value.isoformat(" ").removesuffix(" 00:00:00")
    return "" if value is None else _ESCAPE.sub(lambda found: chr(int(found[1], 16)), str(value))
