"""Reads and writes a user's files as rows. Errors name the file, line and cause, and never quote the text."""

import codecs
import contextlib
import json
import os
import re
import secrets
import shutil
import sys
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from anon_jax.data import delimited
from anon_jax.data.tables import LINE_END, Layout, Row, Table
from anon_jax.data.tables import fold as fold
from anon_jax.errors import UserError, require, require_choice
from anon_jax.runtime import storage

MAX_BYTES = 256 * 2**20

# A new format is an entry here, and a case in `parse_table` and in `_render`.
_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".csv": "csv",
    ".tsv": "tsv",
    ".txt": "text",
    ".text": "text",
    ".md": "text",
}


def format_of(path: str) -> str:
    """The format that the suffix names, or "jsonl" if there is none, as for "-"."""
    suffix = Path(path).suffix.lower()
    require(
        not suffix or suffix in _FORMATS,
        f"{path}: {suffix} files are not supported; use .jsonl, .csv, .tsv or plain text (.txt)",
    )
    return _FORMATS.get(suffix, "jsonl")


def result_format(path: str) -> str:
    """The format for rows of results: CSV or TSV if the suffix says so, and JSON Lines under any other."""
    format = _FORMATS.get(Path(path).suffix.lower(), "")
    return format if format in delimited.SEPARATORS else "jsonl"


def read_table(path: str, *, text_column: str = "text") -> Table:
    """Reads a UTF-8 file, or standard input for "-".

    A plain-text line becomes `{text_column: line}`. In CSV and TSV, the header is the row that names it.
    """
    name = "standard input" if path == "-" else path
    data = read_bytes(path)
    format = format_of(path) if Path(path).suffix else _sniff(_lines(name, data))
    return parse_table(name, format, data, text_column=text_column)


def parse_table(name: str, format: str, data: bytes, *, text_column: str = "text") -> Table:
    if format in delimited.SEPARATORS:
        mark = "\ufeff" if data.startswith(codecs.BOM_UTF8) else ""
        return delimited.parse(name, format, mark, _decode(name, data), text_column)
    rows = _parse_jsonl(name, data) if format == "jsonl" else _parse_text(name, data, text_column)
    return Table(name, format, list(rows))


def field(table: Table, row: Row, key: str, *, nested: bool = False) -> Any:
    """A row's value, or None if it has none. A blank cell is None, and a `nested` one may hold JSON."""
    value = row.fields.get(key)
    if value is None or not table.layout:
        return value
    if nested and value.lstrip().startswith(("[", "{")):
        return _json(value, f"{table.name}, line {row.line}", f"a {fold(key)!r} cell holds JSON")
    return value if value.strip() else None


def text_key(text: str) -> str:
    """What stays of a text through other tools, which may change its spaces, accents' form and guard."""
    return " ".join(unicodedata.normalize("NFC", delimited.unguarded(text)).split())


def read_bytes(path: str) -> bytes:
    """The content of a file of at most `MAX_BYTES`, or of standard input for "-"."""
    name = "standard input" if path == "-" else path
    require(path, "the input path is empty")
    too_large = f"{name}: larger than the limit of {MAX_BYTES // 2**20} MB; split it into smaller files"
    try:
        source = storage.resolve(path) if storage.is_remote(path) else Path(path)
        require(path == "-" or storage.size(source) <= MAX_BYTES, too_large)
        with contextlib.nullcontext(sys.stdin.buffer) if path == "-" else source.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror or type(error).__name__}") from None
    require(len(data) <= MAX_BYTES, too_large)
    return data


# Decoding errors hold the whole input. The next functions raise outside their `except` blocks, since
# `raise ... from None` would still keep the original in `__context__`.


def _decode(name: str, data: bytes) -> str:
    try:
        text = data.decode("utf-8-sig")
        before, nul, _ = text.partition("\0")
        cause = "holds a NUL byte, as UTF-16 and binary files do" if nul else ""
    except UnicodeDecodeError as error:
        before, cause = error.object[: error.start].decode(), "not valid UTF-8"
    if cause:
        raise UserError(f"{name}, line {len(LINE_END.findall(before)) + 1}: {cause}; save the file as UTF-8")
    return text


def _lines(name: str, data: bytes) -> list[str]:
    lines = LINE_END.split(_decode(name, data))
    return lines if lines[-1] else lines[:-1]


def _json_object(line: str, where: str) -> dict[str, Any]:
    hint = "JSON Lines holds one object a line"
    require(not line.lstrip().startswith("["), f"{where}: a JSON array; {hint}")
    value = _json(line, where, hint)
    require(isinstance(value, dict), f"{where}: not a JSON object; {hint}")
    return value


def _json(text: str, where: str, hint: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=_unique, parse_float=_Number)
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at character {error.colno} ({error.msg.removesuffix(' at')})"
    except KeyError:
        cause = "an object has a duplicate key"
    except (ValueError, RecursionError):
        cause = "a number is too long or the nesting too deep"
    raise UserError(f"{where}: {cause}; {hint}")


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise KeyError
    return fields


class _Number(float):
    """A float that keeps its spelling, so that 0.10000000000000000001 and 1e999 are written back as read."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def _sniff(lines: list[str]) -> str:
    """JSON Lines if the first row opens as an object, so that a broken one is refused, not read as text."""
    first = next((line for line in lines if line.strip()), "")
    return "jsonl" if re.match(r'\s*\{\s*("[^"]*"\s*:|\}\s*$|$)', first) else "text"


def _parse_jsonl(name: str, data: bytes) -> Iterator[Row]:
    for number, line in enumerate(_lines(name, data), 1):
        if line.strip():
            yield Row(number, _json_object(line, f"{name}, line {number}"))


def _parse_text(name: str, data: bytes, text_column: str) -> Iterator[Row]:
    for number, line in enumerate(_lines(name, data), 1):
        yield Row(number, {text_column: line})


def check_output(output: str, input: str) -> None:
    """Refuses, before any work is done, an output that cannot be written or that would replace the input."""
    if output == "-":
        return
    require(output, "the output path is empty")
    require(not os.path.isdir(output) and not output.endswith(os.sep), f"output {output} is a directory")
    if _is_stream(output):
        return
    with contextlib.suppress(OSError):  # One of the two does not exist.
        source = os.fstat(sys.stdin.fileno()) if input == "-" else os.stat(input)
        require(not os.path.samestat(source, os.stat(output)), f"output {output} is the input file")
    folder = os.path.dirname(os.path.realpath(output))
    require(os.path.isdir(folder), f"cannot write {output}: the folder {folder} does not exist")
    require(os.access(folder, os.W_OK | os.X_OK), f"cannot write {output}: the folder is not writable")


def check_same_format(output: str, source: Table) -> None:
    """Refuses to write CSV or TSV under another format's suffix, or another format under theirs."""
    named = _FORMATS.get(Path(output).suffix.lower(), source.format)
    require(
        named == source.format or not {named, source.format} & delimited.SEPARATORS.keys(),
        f"output {output} is named as {named}, but keeps the input's format, {source.format}; rename it",
    )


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
    require_choice("format", format, dict.fromkeys(_FORMATS.values()))
    chunks = _render(format, rows, text_column, source if source and source.format == format else None)
    if path == "-":
        sys.stdout.flush()
        for chunk in chunks:
            sys.stdout.buffer.write(chunk)
            sys.stdout.buffer.flush()
        return
    data = b"".join(chunks)
    try:
        if _is_stream(path):
            Path(path).write_bytes(data)
        else:
            _replace(Path(os.path.realpath(path)), data)
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}") from None


def _is_stream(path: str) -> bool:
    """Whether `path` is a pipe or a device such as /dev/null, which a rename would destroy."""
    return os.path.exists(path) and not os.path.isfile(path)


def _replace(target: Path, data: bytes) -> None:
    temporary = target.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                shutil.copymode(target, temporary)
            file.write(data)
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def _dump(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_dump(str(key))}: {_dump(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(_dump, value)) + "]"
    return value.spelling if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)


def _render(
    format: str, rows: Iterable[dict[str, Any]], text_column: str, source: Table | None
) -> Iterator[bytes]:
    if format == "jsonl":
        # UTF-8 has no lone surrogates. Python's escape for one is also JSON's.
        return (f"{_dump(row)}\n".encode(errors="backslashreplace") for row in rows)
    if format == "text":
        lines: Iterable[str] = (LINE_END.sub(" ", row[text_column] or "") + "\n" for row in rows)
    elif source and source.layout:
        cells = [_cells(row, old.fields) for row, old in zip(rows, source.rows, strict=True)]
        lines = delimited.render(source.layout, cells)
    else:
        cells = [_cells(row, {}) for row in rows]
        header = {} if cells else {text_column: delimited.guarded(text_column)}
        lines = delimited.render(Layout(delimited.SEPARATORS[format], header=header), cells)
    return (line.encode(errors="replace") for line in lines)


def _cells(row: dict[str, Any], old: dict[str, Any]) -> dict[str, str]:
    def cell(key: str, value: Any) -> str:
        if isinstance(value, str):
            return value if value == old.get(key) else delimited.guarded(value)
        return "" if value is None else _dump(value)

    return {str(key): cell(key, value) for key, value in row.items()}
