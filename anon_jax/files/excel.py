"""Excel: the table on the first sheet that names the text column. The workbook is held in memory."""

import copy
import datetime
import io
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any

from openpyxl.cell import MergedCell
from openpyxl.utils import range_boundaries

from anon_jax.errors import UserError, require
from anon_jax.files import headers, workbooks
from anon_jax.files.base import Cell, Change, Reader, refusing
from anon_jax.files.headers import Record
from anon_jax.files.inputs import Content
from anon_jax.files.tables import Layout, Row, fold

MAX_CELL = 32_767  # Excel's own limit.

_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")
_TO_ESCAPE = re.compile("[\0-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4})")

_Grid = dict[int, dict[int, str]]  # The cells that are not empty, by row and then by column.

_log = logging.getLogger(__name__)


class Excel(Reader):
    """Every cell is read as a string, as in CSV."""

    format = "xlsx"
    layout: Layout

    def __init__(self, content: Content, text_column: str) -> None:
        super().__init__(content, text_column)
        has_shapes = workbooks.survey(content)
        book, is_partial = workbooks.load(content)
        self.notices += workbooks.notices(book)
        if has_shapes or is_partial:
            self.notices.append(
                "shapes, text boxes, controls and newer extensions, such as sparklines, are lost"
            )
        has_formulas = any(c.data_type == "f" for s in book.worksheets for c in workbooks.cells(s).values())
        results = workbooks.load(content, results=True)[0] if has_formulas else book
        grids = list(map(_grid, book.worksheets, results.worksheets))
        self.layout, self._sheet, self._columns, self._grid = Layout(), 0, dict[str, int](), _Grid()
        if any(grids):
            self._choose_sheet(book, grids)
            self._inspect(book.worksheets[self._sheet], grids)

    def rows(self) -> Iterator[Row]:
        for number, found in self._grid.items():
            yield Row(number, {key: found.get(column, "") for key, column in self._columns.items()})

    def write(self, file: IO[bytes], changes: Iterable[Change], text: str, added: list[str]) -> None:
        book, _ = workbooks.load(self.content)
        sheet, columns = book.worksheets[self._sheet], dict(self._columns)
        workbooks.clear_copies(book)
        if columns:
            workbooks.clear_filters(sheet, columns[text])
            for column, key in enumerate((key for key in added if key not in self._columns), self._free):
                columns[key] = column
                self._set(sheet, self.layout.line, column, key)
                template = sheet.cell(self.layout.line, columns[text])._style
                sheet.cell(self.layout.line, column)._style = copy.copy(template)
        for (number, found), change in zip(self._grid.items(), changes, strict=True):
            old = found.get(columns[text], "")
            if change.get(text, old) != old or sheet.cell(number, columns[text]).data_type == "f":
                self._set(sheet, number, columns[text], change.get(text, old))
            for key in added:
                self._set(sheet, number, columns[key], change[key])
        workbooks.save(book, file)

    def rehearse(self) -> None:
        text = next((key for key in self._columns if fold(key) == fold(self.text_column)), "")
        with refusing(f"{self.name}: a part of the workbook cannot be written back; save the sheet as .csv"):
            self.write(io.BytesIO(), ({text: None} for _ in self._grid), text, [])

    def _choose_sheet(self, book: Any, grids: list[_Grid]) -> None:
        """Takes the first sheet with a sound header, and a hidden one only if there is no other."""
        found, refusals = [], []
        for index in sorted(range(len(grids)), key=lambda n: book.worksheets[n].sheet_state != "visible"):
            try:
                if head := self._head(grids[index]):
                    found.append((index, head))
            except UserError as error:
                refusals.append((index, str(error)))
        require(found, refusals[0][1] if refusals else headers.missing(self.name, self.text_column))
        self._sheet, (*titles, header) = found[0]
        if others := sorted(index + 1 for index, _ in (*found[1:], *refusals)):
            self.doubts.append(
                f"only sheet {self._sheet + 1} is read, though {self.text_column!r} is also named on"
                f" sheet {', '.join(map(str, others))}; give each sheet a file of its own"
            )
        grid = grids[self._sheet]
        names = grid[header.line]
        self._grid = {
            number: row
            for number, row in grid.items()
            if number > header.line and "".join(row.values()).strip() and (len(names) == 1 or row != names)
        }
        used = sorted({*names, *(column for row in self._grid.values() for column in row)})
        keyed = list(headers.by_key([names.get(column, "") for column in range(1, used[-1] + 1)]).items())
        self._columns = {keyed[column - 1][0]: column for column in used}
        self.layout = Layout(titles=len(titles), line=header.line, header=dict(keyed[c - 1] for c in used))

    def _head(self, grid: _Grid) -> list[Record]:
        filled = (number for number, row in grid.items() if "".join(row.values()).strip())
        early = list(itertools.islice(filled, headers.MAX_TITLES + 2))
        columns = sorted({column for number in early for column in grid[number]})
        records = [Record(n, n, [grid[n].get(column, "") for column in columns]) for n in early]
        if head := headers.down_to_header(records, self.text_column):
            first = next(iter(records[len(head) :]), None)
            headers.check_titles(self.name, "row", head[:-1], head[-1], first, self.text_column)
        return head

    def _inspect(self, sheet: Any, grids: list[_Grid]) -> None:
        """Finds where columns can be added, and what else bears on the texts."""
        text = next(c for key, c in self._columns.items() if fold(key) == fold(self.text_column))
        merged = [area.max_col for area in sheet.merged_cells.ranges if area.max_row >= self.layout.line]
        self._free = max([*self._columns.values(), *merged]) + 1
        for reference in (*workbooks.spilled(sheet), *(pivot.location.ref for pivot in sheet._pivots)):
            left, top, right, bottom = range_boundaries(reference)
            require(
                not (left <= text <= right and bottom > max(top, self.layout.line)),
                f"{self.name}, row {top}: an array formula or a pivot table fills the text column;"
                " paste its values in its place",
            )
        for number, row in self._grid.items():
            if row.get(text) == "0":  # XlsxWriter saves this as the result of any formula.
                row[text] = _formula(sheet.cell(number, text)) or "0"
        texts = {number: row[text] for number, row in self._grid.items() if text in row}
        if formulas := [n for n in texts if texts[n] == _formula(sheet.cell(n, text))]:
            self.doubts.append(f"a formula with no saved result is read as text, first on row {formulas[0]}")
        long = {value for value in texts.values() if len(value.split()) > 1}
        repeats = sum(
            value in long and _formula(other.cell(number, column)) is None
            for other, grid in zip(sheet.parent.worksheets, grids, strict=True)
            for number, row in grid.items()
            for column, value in row.items()
            if other is not sheet or column != text
        )
        if repeats:
            self.notices.append(f"cells outside the text column that repeat one of its texts: {repeats}")

    def _set(self, sheet: Any, row: int, column: int, value: Cell) -> None:
        cell = sheet.cell(row, column)
        if isinstance(cell, MergedCell):
            return
        cell.hyperlink = None
        if not isinstance(value, str) or not value:
            cell.value = None if value == "" else value
            return
        units = value.encode("utf-16-le", "surrogatepass")
        if len(units) > 2 * MAX_CELL:
            _log.warning("%s, row %d: cut to the %d characters that a cell holds", self.name, row, MAX_CELL)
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
