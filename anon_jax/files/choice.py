"""Which format a file is in. A new format is a module, and an entry in `SUFFIXES` and in `table`."""

import re
from collections.abc import Sequence
from pathlib import Path

from anon_jax.errors import UserError, require, require_choice
from anon_jax.files import delimited, json_array, json_lines, plain
from anon_jax.files.inputs import CHUNK, Content
from anon_jax.files.tables import Table, fold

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


def named(path: str, format: str = "") -> str:
    """The format that the user or the suffix names, or "" if neither does. ".txt" may be text or TSV."""
    if format:
        format = SUFFIXES.get("." + fold(format).lstrip("."), fold(format))
        require_choice("format", format, FORMATS)
        return format
    suffix = Path(path).suffix.lower()
    advice = _ADVICE.get(suffix, "use .txt, .csv, .tsv, .xlsx, .parquet, .json or .jsonl")
    require(not suffix or suffix in SUFFIXES, f"{path}: {suffix} files are not supported; {advice}")
    return suffix if suffix == ".txt" else SUFFIXES.get(suffix, "")


def check_name(output: str, format: str) -> None:
    """Refuses an output whose suffix stands for another format."""
    suffix = Path(output).suffix.lower()
    other = suffix[1:] if suffix in _ADVICE else SUFFIXES.get(suffix, format)
    require(
        other == format or (other, format) in (("json", "jsonl"), ("text", "csv"), ("text", "tsv")),
        f"output {output} is named as {other}, but keeps the input's format, {format}; rename it",
    )


def table(content: Content, format: str, text_columns: Sequence[str]) -> Table:
    """The file as `format`, or if that is empty, as what the first bytes show."""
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

            return excel.Excel(content, text_columns)
        case "parquet":
            from anon_jax.files import parquet

            return parquet.Parquet(content, text_columns)
        case "csv" | "tsv":
            return delimited.Delimited(content, text_columns, format)
        case "json":
            return json_array.find(content, text_columns) or json_lines.JsonLines(content, text_columns)
        case "jsonl":
            return json_lines.JsonLines(content, text_columns)
        case "text":
            return plain.Plain(content, text_columns)
    opening = content.decoded().read(CHUNK)
    if not format and (_OBJECT.match(opening) or _ARRAY.match(opening)):
        return table(content, "json", text_columns)
    first, wanted = next(content.lines(), ""), {*map(fold, text_columns)}
    if "\t" in first and wanted & {fold(name).strip('"') for name in first.split("\t")}:
        return table(content, "tsv", text_columns)  # As Excel saves "Text".
    lines = plain.Plain(content, text_columns)
    if wanted & {fold(name).strip('"') for name in re.split("[,;|]", first)}:
        lines.doubts.append(
            "read as plain text, though its first line looks like a CSV header; name its format"
        )
    return lines
