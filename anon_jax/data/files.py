"""Reads and writes a user's files as rows. Errors name the file, line and cause, and never quote the text."""

import contextlib
import dataclasses
import json
import os
import re
import secrets
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from anon_jax.errors import UserError, require, require_choice
from anon_jax.runtime import storage

MAX_BYTES = 256 * 2**20

# A new format is an entry here, in `_PARSERS` and in `_RENDERERS`.
_FORMATS = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "jsonl",
    ".txt": "text",
    ".text": "text",
    ".md": "text",
}
_LINE_END = re.compile(r"\r\n|\r|\n")
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclasses.dataclass(frozen=True)
class Row:
    line: int
    fields: dict[str, Any] = dataclasses.field(repr=False)


@dataclasses.dataclass(frozen=True)
class Table:
    """A file's rows. `name` is for messages; `format` is "jsonl" or "text"."""

    name: str
    format: str
    rows: list[Row] = dataclasses.field(repr=False)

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
        require(matches or not self.rows, f"{self.name}: no column {name!r}; found {_listed(columns)}")
        return matches[0] if matches else name

    def texts(self, name: str) -> list[str]:
        """Each row's text. Null is "", and half an emoji, which tokenizers refuse, becomes U+FFFD."""
        key = self.column(name)
        texts = []
        for row in self.rows:
            where = f"{self.name}, line {row.line}"
            require(key in row.fields, f"{where}: no column {key!r}")
            value = row.fields[key]
            require(isinstance(value, str | None), f"{where}: {key!r} must be a string or null")
            texts.append(_SURROGATE.sub("\ufffd", value or ""))
        return texts

    def _columns(self) -> list[str]:
        return list(dict.fromkeys(key for row in self.rows for key in row.fields))


def fold(name: str) -> str:
    """A name without its letter case and surrounding spaces."""
    return name.strip().casefold()


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:20]) + (", ..." if len(names) > 20 else "") or "none"


def read_table(path: str, *, text_column: str = "text") -> Table:
    """Reads a UTF-8 file, or standard input for "-". A plain-text line becomes `{text_column: line}`."""
    name = "standard input" if path == "-" else path
    data = read_bytes(path)
    suffix = Path(path).suffix.lower()
    require(
        not suffix or suffix in _FORMATS,
        f"{name}: {suffix} files are not supported; use JSON Lines (.jsonl) or plain text (.txt)",
    )
    format = _FORMATS[suffix] if suffix else _sniff(_lines(name, data))
    return parse_table(name, format, data, text_column=text_column)


def parse_table(name: str, format: str, data: bytes, *, text_column: str = "text") -> Table:
    return Table(name, format, list(_PARSERS[format](name, data, text_column)))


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


def _lines(name: str, data: bytes) -> list[str]:
    try:
        text = data.decode("utf-8-sig")
        before, nul, _ = text.partition("\0")
        cause = "holds a NUL byte, as UTF-16 and binary files do" if nul else ""
    except UnicodeDecodeError as error:
        before, cause = error.object[: error.start].decode(), "not valid UTF-8"
    if cause:
        raise UserError(f"{name}, line {len(_LINE_END.findall(before)) + 1}: {cause}; save the file as UTF-8")
    lines = _LINE_END.split(text)
    return lines if lines[-1] else lines[:-1]


def _json_object(line: str, where: str) -> dict[str, Any]:
    require(not line.lstrip().startswith("["), f"{where}: a JSON array; JSON Lines holds one object a line")
    try:
        value = json.loads(line, object_pairs_hook=_unique, parse_float=_Number)
        if isinstance(value, dict):
            return value
        cause = "not a JSON object"
    except json.JSONDecodeError as error:
        cause = f"invalid JSON at character {error.colno} ({error.msg.removesuffix(' at')})"
    except KeyError:
        cause = "an object has a duplicate key"
    except (ValueError, RecursionError):
        cause = "a number is too long or the nesting too deep"
    raise UserError(f"{where}: {cause}; JSON Lines holds one object a line")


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


def _parse_jsonl(name: str, data: bytes, text_column: str) -> Iterator[Row]:
    for number, line in enumerate(_lines(name, data), 1):
        if line.strip():
            yield Row(number, _json_object(line, f"{name}, line {number}"))


def _parse_text(name: str, data: bytes, text_column: str) -> Iterator[Row]:
    for number, line in enumerate(_lines(name, data), 1):
        yield Row(number, {text_column: line})


_PARSERS: dict[str, Callable[[str, bytes, str], Iterator[Row]]] = {"jsonl": _parse_jsonl, "text": _parse_text}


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


def write_table(path: str, format: str, rows: Iterable[dict[str, Any]], *, text_column: str = "text") -> None:
    """Writes UTF-8 to standard output for "-", or to a file that appears whole or not at all.

    In plain text a row is one line, so line breaks within its text become spaces.
    """
    require_choice("format", format, _RENDERERS)
    chunks = _RENDERERS[format](rows, text_column)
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


def _render_jsonl(rows: Iterable[dict[str, Any]], text_column: str) -> Iterator[bytes]:
    for row in rows:
        # UTF-8 has no lone surrogates. Python's escape for one is also JSON's.
        yield f"{_dump(row)}\n".encode(errors="backslashreplace")


def _render_text(rows: Iterable[dict[str, Any]], text_column: str) -> Iterator[bytes]:
    for row in rows:
        yield (_LINE_END.sub(" ", row[text_column] or "") + "\n").encode(errors="replace")


_RENDERERS = {"jsonl": _render_jsonl, "text": _render_text}
