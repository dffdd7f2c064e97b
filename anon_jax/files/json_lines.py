"""JSON Lines: one object a line."""

from collections.abc import Iterable, Iterator
from typing import IO

from anon_jax.errors import require
from anon_jax.files import json_values
from anon_jax.files.copies import Copies
from anon_jax.files.tables import Added, Change, Row, Table

_HINT = "JSON Lines holds one object a line"


class JsonLines(Table):
    format = "jsonl"

    def __iter__(self) -> Iterator[Row]:
        for number, line in enumerate(self.content.lines(), 1):
            if start := line.lstrip()[:1]:
                where = f"{self.name}, line {number}"
                require(start != "[", f"{where}: a JSON array; {_HINT}, and one array goes in a .json file")
                value = json_values.load(line.rstrip("\r\n"), where, _HINT)
                require(isinstance(value, dict), f"{where}: not a JSON object; {_HINT}")
                yield Row(number, value)

    def _write(self, file: IO[bytes], changes: Iterable[Change], added: Added, copies: Copies) -> None:
        for row, change in zip(self, changes, strict=True):
            fields = self._updated(row.fields, change, copies)
            file.write(json_values.encoded(json_values.dump(fields) + "\n"))
