"""A file that is read and rewritten a row at a time."""

import hashlib
import math
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from anon_jax.errors import UserError, require
from anon_jax.files import choice, outputs
from anon_jax.files.base import Cell, Change, Reader
from anon_jax.files.inputs import CHUNK
from anon_jax.files.tables import Columns, Row, fold, listed, unit, whole


class Source(Columns):
    """An open input, every row of which has been checked.

    Attributes:
      digest: The SHA-256 of its bytes, in hex.
      count: How many rows it has.
      has_columns: False for plain text and an array of strings, where `write` leaves out the added columns.
    """

    def __init__(self, path: str, reader: Reader) -> None:
        self._path, self._reader = path, reader
        self.name, self.format, self.layout = reader.name, reader.format, reader.layout
        self.count, self._seen = 0, dict[str, None]()
        digest, stream = hashlib.sha256(), reader.content.stream()
        while chunk := stream.read(CHUNK):
            digest.update(chunk)
        self.digest = digest.hexdigest()
        self._key = self._survey()
        self.has_columns = reader.has_columns
        reader.rehearse()

    def _survey(self) -> str:
        """Goes through the rows, and returns the text column's key."""
        wanted, key, faulty = fold(self._reader.text_column), None, None
        for row in self.rows():
            self.count += 1
            self._seen.update(dict.fromkeys(row.fields))
            if self.count == 1:
                key = next((known for known in row.fields if fold(known) == wanted), None)
            if not faulty and not (key in row.fields and isinstance(row.fields[key], str | None)):
                faulty = row
        key = self.column(self._reader.text_column)
        if faulty:
            self._text(faulty, key)
        return key

    def rows(self) -> Iterator[Row]:
        """Reads the file again. Passes may overlap with each other and with `write`."""
        return self._reader.rows()

    def text(self, row: Row) -> str:
        """The row's text, as `Table.texts` gives it."""
        return self._text(row, self._key)

    def notices(self, added: Sequence[str] = ()) -> list[str]:
        """What `write` copies without a change, or drops. Columns in `added` are not counted as copied."""
        written = {*map(fold, added), fold(self._key)}
        notices = []
        if others := [key for key, name in self._names().items() if fold(name) not in written]:
            notices.append(f"the other columns are copied, not anonymized: {listed(others)}")
        if self.layout and self.layout.titles:
            header = f"{unit(self.format)} {self.layout.line}"
            notices.append(f"the titles above the header on {header} are copied, not anonymized")
        return [f"{self.name}: {n}" for n in (*notices, *self._reader.notices, *self._reader.doubts)]

    def check_output(self, output: str) -> None:
        """Refuses an output that cannot be written, is the input, or is named as another format."""
        outputs.check_output(output, self._path)
        choice.check_name(output, self.format)
        if output == "-" and self.format in choice.BINARY and sys.stdout.isatty():
            raise UserError(f"{self.format} cannot be shown in a terminal; name an output file")

    def write(self, output: str, changes: Iterable[Mapping[str, Cell]], added: Sequence[str] = ()) -> None:
        """Writes the file again with some cells set.

        Args:
          output: A path, or "-" for standard output.
          changes: For each row in order, the cells to set. A text that is left out stays as it is.
          added: Columns to append, or to overwrite if the file has them. A cell that is left out is null.
        """
        self.check_output(output)
        keys = {fold(name): self._spellings(name) for name in added}
        require(fold(self._key) not in keys, f"{self.name}: the text cannot be in {self._key!r}; rename it")
        blank: Change = dict.fromkeys(key for spellings in keys.values() for key in spellings)
        keys[fold(self._key)] = [self._key]
        resolved = (
            blank | {key: _cell(value) for name, value in change.items() for key in keys[fold(name)]}
            for change, _ in zip(changes, range(self.count), strict=True)
        )
        with outputs.created(output) as file:
            self._reader.write(file, resolved, self._key, list(blank))

    def _spellings(self, name: str) -> list[str]:
        return [key for key, known in self._names().items() if fold(known) == fold(name)] or [name]

    def _keys(self) -> Collection[str]:
        return self._reader.columns or self._seen

    def _is_empty(self) -> bool:
        return not self.count


def _cell(value: Cell) -> Cell:
    """A value that every format can hold."""
    if isinstance(value, str):
        return whole(value)
    return float(value) if value is not None and math.isfinite(value) else None
