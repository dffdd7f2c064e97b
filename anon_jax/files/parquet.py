"""Parquet, a batch of rows at a time. Columns that do not change stay in Arrow's arrays."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from anon_jax.errors import require
from anon_jax.files import inputs
from anon_jax.files.copies import Copies
from anon_jax.files.inputs import refusing
from anon_jax.files.tables import Added, Change, Row, Table

_BATCH_ROWS = 4096
_BATCH_BYTES = 8 * 2**20
_STRINGS = (pa.string(), pa.large_string(), pa.string_view())
_TYPES = {str: pa.string(), float: pa.float64()}
_CODECS = {"UNCOMPRESSED": "none", "GZIP": "gzip", "BROTLI": "brotli", "LZ4": "lz4", "ZSTD": "zstd"}
_TYPE_METADATA = (b"pandas", b"huggingface", b"geo")  # These describe the columns. Others may hold anything.


class Parquet(Table):
    format = "parquet"
    unit = "row"

    def __init__(self, content: inputs.Content, text_columns: Sequence[str]) -> None:
        super().__init__(content, text_columns)
        with refusing(f"{self.name}: not a Parquet file, or one that is cut short or encrypted"):
            file = self._open()
            self._schema, self._footer = file.schema_arrow, file.metadata
            sizes = [self._footer.row_group(n).total_byte_size for n in range(file.num_row_groups)]
        inputs.check_size(f"{self.name}, unpacked", sum(sizes), content.limit)
        self._batch_rows = min(max(1, _BATCH_BYTES * self._footer.num_rows // (sum(sizes) or 1)), _BATCH_ROWS)
        self.names = {name: name for name in self._schema.names}
        require(len(self.names) == len(self._schema), f"{self.name}: two columns have the same name")
        if set(self._schema.metadata or ()) - set(_TYPE_METADATA):
            self.remarks.append("the file's own metadata is dropped, as it may quote the texts")

    def __iter__(self) -> Iterator[Row]:
        number = 0
        for batch in self._batches():
            columns = []
            for name, column in zip(self.names, batch.columns, strict=True):
                with refusing(f"{self._from(number)}: column {name!r} holds invalid UTF-8 or a bad value"):
                    columns.append(_values(column))
            for values in zip(*columns, strict=True):
                number += 1
                yield Row(number, dict(zip(self.names, values, strict=True)))

    def _write(self, file: IO[bytes], changes: Iterable[Change], added: Added, copies: Copies) -> None:
        schema, changes = self._new_schema(added), iter(changes)
        with pq.ParquetWriter(file, schema, **self._options()) as writer:
            for batch in self._batches():
                some = list(itertools.islice(changes, batch.num_rows))
                columns = [
                    _changed(batch, field, some)
                    if field.name in (*self.text_keys, *added)
                    else _without_copies(batch[field.name], copies)
                    for field in schema
                ]
                writer.write_batch(pa.record_batch(columns, schema=schema))
        next(changes, None)  # It raises if there are too many.

    def _open(self) -> pq.ParquetFile:
        return pq.ParquetFile(self.content.stream(), buffer_size=inputs.CHUNK, pre_buffer=False)

    def _batches(self) -> Iterator[pa.RecordBatch]:
        file, number = self._open(), 0
        for group in range(file.num_row_groups):
            batches = file.iter_batches(self._batch_rows, row_groups=[group], use_threads=False)
            while True:
                with refusing(f"{self._from(number)}: the file is damaged"):
                    batch = next(batches, None)
                if batch is None:
                    break
                number += batch.num_rows
                yield batch

    def _from(self, number: int) -> str:
        return f"{self.name}, at or after row {number + 1}"

    def _new_schema(self, added: Added) -> pa.Schema:
        fields = {field.name: field for field in self._schema}
        for key in self.text_keys:
            if key in fields and fields[key].type not in _STRINGS:
                # A dictionary's indices may be too narrow for the new texts.
                fields[key] = pa.field(key, pa.string(), fields[key].nullable)
        fields |= {key: pa.field(key, _TYPES[kind]) for key, kind in added.items()}
        retyped = {f.name for f in self._schema if f.type != fields[f.name].type}
        metadata = {k: v for k, v in (self._schema.metadata or {}).items() if k in _TYPE_METADATA}
        if b"pandas" in metadata:
            metadata[b"pandas"] = _pandas_types(metadata[b"pandas"], retyped)
        return pa.schema(fields.values(), metadata or None)

    def _options(self) -> dict[str, Any]:
        """The input's compression, and its kind of timestamp, since Spark reads no other in nanoseconds."""
        footer = self._footer
        codec = footer.row_group(0).column(0).compression if footer.num_row_groups and self.names else ""
        return {
            "compression": _CODECS.get(codec, "snappy"),
            "use_deprecated_int96_timestamps": any(c.physical_type == "INT96" for c in footer.schema),
        }

    def check(self) -> None:
        super().check()
        with refusing(f"{self.name}: its schema cannot be written back; save it again with pyarrow"):
            pq.ParquetWriter(pa.BufferOutputStream(), self._new_schema({}), **self._options()).close()


def from_arrow(name: str, data: bytes) -> bytes:
    """An Arrow file or stream, in which Hugging Face saves data sets, as Parquet."""
    with refusing(f"{name}: not an Arrow file, or one that is cut short"):
        reader = pa.ipc.open_file(data) if data.startswith(b"ARROW1") else pa.ipc.open_stream(data)
        pq.write_table(reader.read_all(), file := pa.BufferOutputStream())
    return file.getvalue().to_pybytes()


def _values(column: pa.Array) -> list[Any]:
    if pa.types.is_temporal(column.type):  # Python's own types lack nanoseconds and years after 9999.
        return column.cast(pa.string()).to_pylist()
    if pa.types.is_map(column.type) and column.type.key_type in _STRINGS:
        return [None if pairs is None else dict(pairs) for pairs in column.to_pylist()]
    return column.to_pylist()


def _changed(batch: pa.RecordBatch, field: pa.Field, changes: list[Change]) -> pa.Array:
    is_whole = all(field.name in change for change in changes)
    old = [None] * len(changes) if is_whole else batch[field.name].to_pylist()
    values = [change.get(field.name, value) for change, value in zip(changes, old, strict=True)]
    if field.type in _STRINGS:
        missing = None if field.nullable else ""
        values = [value if isinstance(value, str) else missing for value in values]
    return pa.array(values, field.type)


def _without_copies(column: pa.Array, copies: Copies) -> pa.Array:
    if "string" not in str(column.type):
        return column
    if pa.types.is_dictionary(column.type):  # It is written whole, with the values of other batches.
        values = _without_copies(column.dictionary, copies)
        return column if values.equals(column.dictionary) else values.take(column.indices).cast(column.type)
    old = column.to_pylist()
    new = copies.replace(old)
    return column if new == old else pa.array(new, column.type)


def _pandas_types(metadata: bytes, retyped: set[str]) -> bytes:
    """What pandas needs to restore its index and types, without a frame's free-form attributes."""
    content = json.loads(metadata)
    content.pop("attributes", None)
    for column in content.get("columns", []):
        if column.get("field_name") in retyped:
            column.update(pandas_type="object", numpy_type="object", metadata=None)
    return json.dumps(content).encode()
