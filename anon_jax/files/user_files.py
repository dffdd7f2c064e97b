"""Reads and writes a user's files as rows. Errors name the file, line and cause, and never quote the text."""

import contextlib
import io
import logging
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from anon_jax.errors import require, require_choice
from anon_jax.files import choice, delimited, inputs, json_values, outputs, plain
from anon_jax.files.outputs import check_output as check_output
from anon_jax.files.outputs import check_suffix as check_suffix
from anon_jax.files.tables import Row, Table
from anon_jax.files.tables import fold as fold

MAX_BYTES = 256 * 2**20  # Of a file that is held in memory.
MAX_STREAMED_BYTES = 16 * 2**30

_NEW_FORMATS = ("jsonl", "csv", "tsv", "text")

_log = logging.getLogger(__name__)


@contextlib.contextmanager
def opened(
    path: str, text_columns: Sequence[str] = ("text",), *, format: str = "", encoding: str = ""
) -> Iterator[Table]:
    """Checks every row of a file, a pipe or "-", and gives it as a stream. `format` overrules the suffix.

    A plain-text line, or a string in a JSON array, is a row of one text column.
    """
    format = choice.named(path, format)
    with inputs.opened(path, MAX_STREAMED_BYTES, encoding) as content:
        table = choice.table(content, format, text_columns)
        table.survey(table)
        table.check()
        yield table


def read_table(path: str, *, text_column: str = "text") -> Table:
    """As `opened`, but held in memory, and the file need not have the text column unless it has a header."""
    format = choice.named(path)
    return parse_table(inputs.name_of(path), format, read_bytes(path), text_column)


def parse_table(name: str, format: str, data: bytes, text_column: str) -> Table:
    table = choice.table(inputs.Content(name, lambda: io.BytesIO(data), MAX_BYTES), format, [text_column])
    table.survey(table.rows)
    for doubt in table.doubts:
        _log.warning("%s: %s", table.name, doubt)
    return table


def field(table: Table, row: Row, key: str, *, nested: bool = False) -> Any:
    """A row's value, or None if it has none. A blank cell is None, and a `nested` one may hold JSON."""
    value = row.fields.get(key)
    if not isinstance(value, str) or not (table.has_header or table.format == "parquet"):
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


def read_text(path: str, encoding: str = "") -> str:
    with inputs.opened(path, inputs.MAX_ROW, encoding) as content:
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


def write_private(path: str, data: bytes) -> None:
    """Writes a file that only its owner can read, whole or not at all."""
    with outputs.created(path, private=True) as file:
        file.write(data)


def write_table(path: str, format: str, rows: Iterable[dict[str, Any]], *, text_column: str = "text") -> None:
    """Writes new rows in UTF-8, to standard output for "-", or to a file that appears whole or not at all."""
    require_choice("format", format, _NEW_FORMATS)
    if format == "jsonl":
        lines = (json_values.encoded(json_values.dump(row) + "\n") for row in rows)
    elif format == "text":
        lines = (f"{plain.one_line(row[text_column])}\n".encode(errors="replace") for row in rows)
    else:
        lines = (line.encode(errors="replace") for line in delimited.render(format, [*rows], text_column))
    with outputs.created(path) as file:
        for line in lines:
            file.write(line)
            if path == "-":
                file.flush()
