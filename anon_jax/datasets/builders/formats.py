"""Reads the formats in which data sets are published: JSON Lines, a JSON array, CSV, Arrow and Parquet."""

import json

from anon_jax.errors import UserError
from anon_jax.files import user_files


def parse(name: str, data: bytes, text_column: str) -> user_files.Table:
    """The file's rows. CSV is known by its name, and has `text_column`; the rest are known by content."""
    if name.endswith(".csv"):
        return user_files.parse_table(name, "csv", data, text_column=text_column)
    try:
        if data.startswith((b"PAR1", b"ARROW1", b"\xff\xff\xff\xff")):
            rows = _columnar(data)
        elif data.lstrip().startswith(b"["):
            rows = json.loads(data)
        else:
            return user_files.parse_table(name, "jsonl", data)
    except (OSError, ValueError):
        raise UserError(f"{name}: cut short or damaged") from None
    return user_files.Table(
        name, "jsonl", [user_files.Row(number, row) for number, row in enumerate(rows, 1)]
    )


def _columnar(data: bytes) -> list[dict[str, object]]:
    import pyarrow.parquet  # Slow to import.

    source = pyarrow.BufferReader(data)
    if data.startswith(b"PAR1"):
        return pyarrow.parquet.ParquetFile(source).read().to_pylist()
    reader = pyarrow.ipc.open_file if data.startswith(b"ARROW1") else pyarrow.ipc.open_stream
    return reader(source).read_all().to_pylist()
