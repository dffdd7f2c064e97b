"""Which format a file is in. A new format is a module, and an entry in `SUFFIXES` and in `reader`."""

import re
from pathlib import Path

from anon_jax.errors import UserError, require, require_choice
from anon_jax.files import delimited, json_array, json_lines, plain
from anon_jax.files.base import Reader
from anon_jax.files.inputs import CHUNK, Content
from anon_jax.files.tables import fold

SUFFIXES = {
    ".txt": "text",
    ".text": "text",
    ".md": "text",
    ".csv": "csv",
    ".tsv": "tsv",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".json": "json",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
}
FORMATS = tuple(dict.fromkeys(SUFFIXES.values()))
BINARY = {"xlsx": b"PK\x03\x04", "parquet": b"PAR1\x15"}

_AS_TEXT = "save it as plain text (.txt), with one text a line"
_ADVICE = {
    **dict.fromkeys((".xls", ".xlsb", ".xlsm", ".ods", ".numbers"), "save it as .xlsx or .csv"),
    **dict.fromkeys((".doc", ".docx", ".odt", ".rtf", ".pages", ".pdf"), _AS_TEXT),
    **dict.fromkeys((".gz", ".bz2", ".xz", ".zst", ".zip"), "unpack it first"),
}
_FOREIGN = {
    b"\xd0\xcf\x11\xe0": "an old Office file, or one with a password; save it as .xlsx without a password",
    b"%PDF-": f"a PDF; {_AS_TEXT}",
    b"\x1f\x8b": "compressed with gzip; unpack it first",
}
# These match the opening alone, so that broken JSON is refused, and not read as text.
_OBJECT = re.compile(r'\s*\{\s*("[^"]*"\s*:|\}[ \t]*([\r\n]|$)|$)')
_ARRAY = re.compile(r'\s*\[\s*([{"]|\]\s*$|null\s*,)')


def named(path: str, format: str | None) -> str:
    """The format that the user or the suffix names, or "" if neither does."""
    if format:
        format = SUFFIXES.get("." + fold(format).lstrip("."), fold(format))
        require_choice("format", format, FORMATS)
        return format
    suffix = Path(path).suffix.lower()
    advice = _ADVICE.get(suffix, "use .txt, .csv, .tsv, .xlsx, .parquet, .json or .jsonl")
    require(not suffix or suffix in SUFFIXES, f"{path}: {suffix} files are not supported; {advice}")
    return SUFFIXES.get(suffix, "")


def check_name(output: str, format: str) -> None:
    """Refuses an output whose suffix stands for another format."""
    suffix = Path(output).suffix.lower()
    other = suffix[1:] if suffix in _ADVICE else SUFFIXES.get(suffix, format)
    require(
        other == format or (other, format) == ("json", "jsonl"),
        f"output {output} is named as {other}, but keeps the input's format, {format}; rename it",
    )


def reader(content: Content, format: str, text_column: str) -> Reader:
    """The reader for `format`, or if that is empty, for what the first bytes show."""
    head = content.head(8)
    for start, what in _FOREIGN.items():
        require(not head.startswith(start), f"{content.name}: this is {what}")
    found = next((name for name, start in BINARY.items() if head.startswith(start)), "")
    if found and format and found != format:
        what = "a zip archive, as .xlsx files are" if found == "xlsx" else "a Parquet file"
        raise UserError(f"{content.name}: this is not {format} but {what}; give it the right extension")
    match found or format:
        case "xlsx":
            from anon_jax.files import excel

            return excel.Excel(content, text_column)
        case "parquet":
            from anon_jax.files import parquet

            return parquet.Parquet(content, text_column)
        case "csv" | "tsv":
            return delimited.Delimited(content, text_column, format)
        case "json":
            return _json(content, text_column)
        case "jsonl":
            return json_lines.JsonLines(content, text_column)
        case "text":
            return plain.Plain(content, text_column)
    return _unnamed(content, text_column)


def _json(content: Content, text_column: str) -> Reader:
    return json_array.find(content, text_column) or json_lines.JsonLines(content, text_column)


def _unnamed(content: Content, text_column: str) -> Reader:
    start = content.decoded().read(CHUNK)
    if _OBJECT.match(start) or _ARRAY.match(start):
        return _json(content, text_column)
    lines = plain.Plain(content, text_column)
    names = [fold(name).strip('"') for name in re.split("[,;\t|]", next(content.lines(), ""))]
    if fold(text_column) in names:
        lines.doubts.append(
            "read as plain text, though its first line looks like a CSV header; name its format"
        )
    return lines
