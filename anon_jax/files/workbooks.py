"""Loads an Excel workbook within limits, and clears the copies of its cells that Excel keeps."""

import io
import re
import warnings
import zipfile
from collections.abc import Iterator
from typing import IO, Any

import openpyxl
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.descriptors import Strict
from openpyxl.descriptors.serialisable import Serialisable
from openpyxl.utils import range_boundaries
from openpyxl.worksheet.formula import ArrayFormula

from anon_jax.errors import require
from anon_jax.files import inputs
from anon_jax.files.copies import Copies
from anon_jax.files.inputs import refusing

MAX_UNPACKED = 128 * 2**20
MAX_CELLS = 1_000_000

_CELL = re.compile(rb"<(?:\w+:)?c[\s/>]")
_RANGE = re.compile(rb'<(?:\w+:)?(?:mergeCell|hyperlink)\s[^<>]*?\bref="([\w:$]+)"')
_SHAPE = re.compile(rb"<xdr:(?:sp|cxnSp)[\s>]|<(?:\w+:)?(?:slicer|oleObject|control)\s")
_CHART_CACHES = ("strCache", "numCache", "multiLvlStrCache")
# The attributes of openpyxl's objects that hold a user's words.
_FORMULAS = ("formula", "formula1", "formula2", "attr_text")
_TEXTS = (
    *("text", "content", "t", "v", "value", "filter", "val", "prompt", "error", "tooltip", "display"),
    *("title", "subject", "description", "keywords", "comment"),
)
_STRING = re.compile(r'"((?:[^"]|"")*)"')
_MAX_STRING = 255  # In a formula.


def _unreadable(content: inputs.Content) -> str:
    return f"{content.name}: not an Excel workbook, or a damaged one; open it and save it as .xlsx or .csv"


def survey(content: inputs.Content) -> bool:
    """Refuses a workbook that is too large, without parsing it. Returns whether it has shapes or controls."""
    count, has_shapes = 0, False
    with refusing(_unreadable(content)), zipfile.ZipFile(content.stream()) as archive:
        require(
            sum(part.file_size for part in archive.infolist()) <= MAX_UNPACKED,
            f"{content.name}: unpacks to more than Excel files' limit of {inputs.amount(MAX_UNPACKED)};"
            " save it as .csv, or split it",
        )
        for part in archive.infolist():
            if part.filename.endswith(".xml") and not part.filename.endswith("calcChain.xml"):
                xml = archive.open(part).read(part.file_size)
                # openpyxl makes a cell for each place in a merged or linked range.
                count += sum(1 for _ in _CELL.finditer(xml))
                count += sum(_area(found[1].decode()) - 1 for found in _RANGE.finditer(xml))
                has_shapes = has_shapes or bool(_SHAPE.search(xml))
    require(
        count <= MAX_CELLS,
        f"{content.name}: more than Excel files' limit of {MAX_CELLS:,} cells; save it as .csv, or split it",
    )
    return has_shapes


def _area(reference: str) -> int:
    left, top, right, bottom = range_boundaries(reference)
    return ((right or 2**14) - (left or 1) + 1) * ((bottom or 2**20) - (top or 1) + 1)


def load(content: inputs.Content, *, results: bool = False) -> tuple[Any, bool]:
    """The workbook with its formulas or their saved `results`, and whether openpyxl left something out."""
    with refusing(_unreadable(content)), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")  # They are recorded and not shown, since they quote cells.
        book = openpyxl.load_workbook(content.stream(), data_only=results, rich_text=not results)
    require(book.worksheets, _unreadable(content))
    return book, any("not supported" in str(w.message) or "lost" in str(w.message) for w in caught)


def cells(sheet: Any) -> dict[tuple[int, int], Any]:
    """By row and column. The public iterators would make a cell for every gap between these."""
    return sheet._cells


def clear_copies(book: Any) -> None:
    """Removes pivot tables, and whatever was computed from cells. openpyxl drops formulas' own results."""
    for sheet in book.worksheets:
        for cell in list(_computed(sheet)):
            cell.value = None
        sheet._pivots.clear()
    for sheet in (*book.worksheets, *book.chartsheets):
        for node in _nodes(sheet._charts, set()):
            for name in vars(node).keys() & _CHART_CACHES:
                setattr(node, name, None)
    for link in book._external_links:
        if link.externalBook:
            link.externalBook.sheetDataSet = None
    book.calculation = openpyxl.workbook.properties.CalcProperties(fullCalcOnLoad=True)


def computed_ranges(sheet: Any) -> list[str]:
    """The ranges that array formulas and pivot tables fill."""
    spilled = [cell.value.ref for cell in cells(sheet).values() if isinstance(cell.value, ArrayFormula)]
    return [*spilled, *(pivot.location.ref for pivot in sheet._pivots)]


def _computed(sheet: Any) -> Iterator[Any]:
    """The cells that a pivot table or an array formula filled, which are saved as plain values."""
    known = cells(sheet)
    for reference in computed_ranges(sheet):
        left, top, right, bottom = range_boundaries(reference)
        places = ((row, column) for row in range(top, bottom + 1) for column in range(left, right + 1))
        for row, column in known if _area(reference) > len(known) else places:
            cell = known.get((row, column)) if top <= row <= bottom and left <= column <= right else None
            if cell and cell.value is not None and cell.data_type != "f":
                yield cell


def _nodes(node: Any, seen: set[int]) -> Iterator[Any]:
    """openpyxl's objects, from this one down."""
    if isinstance(node, list | tuple):
        for item in node:
            yield from _nodes(item, seen)
    elif isinstance(node, Serialisable | Strict) and id(node) not in seen:
        seen.add(id(node))
        yield node
        yield from _nodes([*vars(node).values()], seen)


def replace_copies(book: Any, copies: Copies) -> None:
    """Replaces the texts that stand in formulas, comments, rules, names, charts and the like."""
    roots = [book.properties, book.custom_doc_props.props, *book.defined_names.values()]
    for sheet in book.worksheets:
        roots += [sheet.data_validations, sheet.auto_filter, sheet.HeaderFooter, *sheet.tables.values()]
        roots += [*sheet.conditional_formatting, *sheet.defined_names.values()]
        for cell in cells(sheet).values():
            roots.append(cell.hyperlink)
            if cell.comment:
                cell.comment.text = copies.replace(cell.comment.text)
            if isinstance(cell.value, ArrayFormula):
                cell.value.text = _in_formula(cell.value.text, copies)
            elif cell.data_type == "f":
                cell._value = _in_formula(cell.value, copies)
    roots += [sheet._charts for sheet in (*book.worksheets, *book.chartsheets)]
    for node in _nodes(roots, set()):
        for name in vars(node).keys() & {*_FORMULAS, *_TEXTS}:
            old = getattr(node, name)
            new = _in_formula(old, copies) if name in _FORMULAS else copies.replace(old)
            if new != old:
                setattr(node, name, new)


def _in_formula(formula: Any, copies: Copies) -> Any:
    """Replaces within the strings of a formula, or of a list of them, so that a rewrite stays a string."""

    def replaced(found: re.Match[str]) -> str:
        old = found[1].replace('""', '"')
        new = copies.replace(old)
        return found[0] if new == old else '"' + new[:_MAX_STRING].replace('"', '""') + '"'

    if isinstance(formula, list):
        return [_in_formula(item, copies) for item in formula]
    return _STRING.sub(replaced, formula) if isinstance(formula, str) else formula


def clear_filters(sheet: Any, column: int) -> None:
    """A filter on a column lists the values that it lets through."""
    for found in (sheet.auto_filter, *(table.autoFilter for table in sheet.tables.values())):
        if found is not None and found.ref:
            left = range_boundaries(found.ref)[0] or 1
            found.filterColumn = [rule for rule in found.filterColumn if left + rule.colId != column]


def save(book: Any, file: IO[bytes]) -> None:
    """Saves a workbook, which is of no use afterwards, around two of openpyxl's losses."""
    for sheet in book.worksheets:
        for cell in cells(sheet).values():
            if cell.data_type == "n" and cell.value is not None:
                # It writes 16 digits of a number, but a string as it is, and some numbers need more.
                cell.value = repr(cell.value)
                cell.data_type = "n"
            elif isinstance(cell.value, CellRichText):
                cell.value = _without_blank_runs(cell.value)
    # A zip file's writer seeks back, which an output that is opened for appending would ignore.
    book.save(saved := io.BytesIO())
    file.write(saved.getbuffer())


def _without_blank_runs(text: CellRichText) -> CellRichText:
    """openpyxl does not mark a run of only spaces as one to preserve, so each joins a neighbour."""
    runs, spaces = list[Any](), ""
    for run in text:
        if str(run).strip():
            runs.append(_with_text(run, spaces + str(run)))
        spaces = "" if str(run).strip() else spaces + str(run)
    return CellRichText([*runs[:-1], _with_text(runs[-1], str(runs[-1]) + spaces)] if runs else [])


def _with_text(run: TextBlock | str, text: str) -> TextBlock | str:
    return TextBlock(run.font, text) if isinstance(run, TextBlock) else text


def notices(book: Any, sheets_read: int, is_partial: bool) -> Iterator[str]:
    """What `clear_copies` and saving do to the parts of a workbook that are no table."""
    sheets = book.worksheets
    every = [cell for sheet in sheets for cell in cells(sheet).values()]
    copied = {
        "other sheets": len(book.sheetnames) > sheets_read,
        "cell comments": any(cell.comment for cell in every),
        "links": any(cell.hyperlink for cell in every) or book._external_links,
        "pictures": any(sheet._images for sheet in sheets),
        "charts": any(sheet._charts for sheet in (*sheets, *book.chartsheets)),
        "page headers and footers": any(sheet.HeaderFooter for sheet in sheets),
        "lists of allowed values": any(sheet.data_validations.count for sheet in sheets),
        "sheet names and document properties, such as the author": True,
    }
    yield "these are copied, not anonymized: " + "; ".join(what for what, found in copied.items() if found)
    if any(cell.data_type == "f" for cell in every):
        yield "formulas lose their saved results, which a spreadsheet computes again on opening the output"
    if any(sheet._pivots for sheet in sheets):
        yield "pivot tables are removed, as they hold a copy of their data"
    if is_partial:
        yield "shapes, text boxes, controls and newer extensions, such as sparklines, are lost"
