"""Reads and writes a user's files as rows. Errors name the file, line and cause, and never quote the text."""

import contextlib
import io
import logging
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from anon_jax.errors import require, require_choice
from anon_jax.files import choice, delimited, inputs, json_values, outputs, plain
from anon_jax.files.base import Reader
from anon_jax.files.outputs import check_output as check_output
from anon_jax.files.outputs import check_suffix as check_suffix
from anon_jax.files.streaming import Source as Source
from anon_jax.files.tables import Layout, Row, Table
from anon_jax.files.tables import fold as fold

MAX_BYTES = 256 * 2**20  # Of a file that is held in memory.
MAX_STREAMED_BYTES = 16 * 2**30
FORMATS = choice.FORMATS

_NEW_FORMATS = ("jsonl", "csv", "tsv", "text")

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def opened(path: str, *, text_column: str = "text", format: str | None = None) -> Iterator[Source]:
    """Checks every row of a file, a pipe or "-", and gives it as a stream. `format` overrules the suffix."""
    named = choice.named(path, format)
    with inputs.opened(path, MAX_STREAMED_BYTES) as content:
        yield Source(path, choice.reader(content, named, text_column))


def read_table(path: str, *, text_column: str = "text", format: str | None = None) -> Table:
    """All the rows of a file, a pipe or "-". `format` overrules the suffix.

    A plain-text line, or a string in a JSON array, becomes `{text_column: line}`. In CSV, TSV and Excel, the
    header is the row that names that column.
    """
    named = choice.named(path, format)
    with inputs.opened(path, MAX_BYTES) as content:
        return _table(choice.reader(content, named, text_column))


def parse_table(name: str, format: str, data: bytes, *, text_column: str = "text") -> Table:
    return _table(
        choice.reader(inputs.Content(name, lambda: io.BytesIO(data), MAX_BYTES), format, text_column)
    )


def _table(reader: Reader) -> Table:
    table = Table(reader.name, reader.format, list(reader.rows()), reader.layout)
    for doubt in reader.doubts:
        _log.warning("%s: %s", table.name, doubt)
    return table


def field(table: Table, row: Row, key: str, *, nested: bool = False) -> Any:
    """A row's value, or None if it has none. A blank cell is None, and a `nested` one may hold JSON."""
    value = row.fields.get(key)
    if not isinstance(value, str) or not (table.layout or table.format == "parquet"):
        return value
    if nested and value.lstrip().startswith(("[", "{")):
        return json_values.load(value, table.place(row), f"a {fold(key)!r} cell holds JSON")
    return value if value.strip() else None


def text_key(text: str) -> str:
    """What stays of a text through other tools, which may change its spaces, accents' form and guard."""
    return " ".join(unicodedata.normalize("NFC", delimited.unguarded(text)).split())


def read_bytes(path: str) -> bytes:
    """The content of a file of at most `MAX_BYTES`, or of standard input for "-"."""
    with inputs.opened(path, MAX_BYTES) as content:
        return content.stream().read()


def read_text(path: str) -> str:
    with inputs.opened(path, inputs.MAX_ROW) as content:
        return "".join(content.lines())


def format_of(path: str) -> str:
    """The format in which `write_table` should write `path`: "jsonl" if it has no suffix, as for "-"."""
    suffix = Path(path).suffix.lower()
    format = "jsonl" if suffix in ("", ".json") else choice.SUFFIXES.get(suffix, "")
    require(
        format in _NEW_FORMATS,
        f"{path}: {suffix} files are not supported here; use .jsonl, .csv, .tsv or plain text (.txt)",
    )
    return format


def result_format(path: str) -> str:
    """The format for rows of results: CSV or TSV if the suffix says so, and otherwise JSON Lines."""
    suffixes = (".jsonl", ".ndjson", ".json", ".txt", ".text", ".csv", ".tsv")
    check_suffix(path, "JSON Lines, CSV or TSV", suffixes)
    format = choice.SUFFIXES.get(Path(path).suffix.lower(), "")
    return format if format in delimited.SEPARATORS else "jsonl"


def check_same_format(output: str, source: Table) -> None:
    """Refuses an output to which `write_table` cannot write `source` in its own format."""
    require_choice("format", source.format, _NEW_FORMATS)
    choice.check_name(output, source.format)


def write_private(path: str, data: bytes) -> None:
    """Writes a file that only its owner can read, whole or not at all."""
    with outputs.created(path, private=True) as file:
        file.write(data)


def write_table(
    path: str,
    format: str,
    rows: Iterable[dict[str, Any]],
    *,
    text_column: str = "text",
    source: Table | None = None,
) -> None:
    """Writes UTF-8 to standard output for "-", or to a file that appears whole or not at all.

    In plain text a row is one line, so line breaks within its text become spaces. In CSV and TSV, None is an
    empty cell, any other value but a string is JSON, and a string is guarded against being run as a formula.
    If `rows` stand one for one for those of a `source` in the same format, its layout is kept, and so is
    each cell that did not change.
    """
    require_choice("format", format, _NEW_FORMATS)
    with outputs.created(path) as file:
        for chunk in _render(
            format, rows, text_column, source if source and source.format == format else None
        ):
            file.write(chunk)
            if path == "-":
                file.flush()


def _render(
    format: str, rows: Iterable[dict[str, Any]], text_column: str, source: Table | None
) -> Iterator[bytes]:
    if format == "jsonl":
        return (json_values.encoded(json_values.dump(row) + "\n") for row in rows)
    if format == "text":
        lines: Iterable[str] = (plain.one_line(row[text_column]) + "\n" for row in rows)
    else:
        if source and source.layout:
            cells = [delimited.cells(row, old.fields) for row, old in zip(rows, source.rows, strict=True)]
            layout = source.layout
        else:
            cells = [delimited.cells(row, {}) for row in rows]
            header = {} if cells else {text_column: delimited.guarded(text_column)}
            layout = Layout(delimited.SEPARATORS[format], header=header)
        lines = delimited.render(layout, (key for row in cells for key in row), cells)
    return (line.encode(errors="replace") for line in lines)
