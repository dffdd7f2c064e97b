"""Plain text. Every line is a row, blank ones too, so that output lines align with input lines."""

from collections.abc import Iterable, Iterator
from typing import IO

from anon_jax.files.base import Cell, Change, Reader
from anon_jax.files.tables import LINE_END, Row


class Plain(Reader):
    format = "text"
    has_columns = False

    def rows(self) -> Iterator[Row]:
        for number, line in enumerate(self.content.lines(), 1):
            yield Row(number, {self.text_column: line.rstrip("\r\n")})

    def write(self, file: IO[bytes], changes: Iterable[Change], text: str, added: list[str]) -> None:
        file.write(self.content.mark().encode())
        end = "\n"
        for line, change in zip(self.content.lines(), changes, strict=True):
            old = line.rstrip("\r\n")
            new = one_line(change.get(text, old))
            # After a CR, an emptied line's LF would not be a line of its own.
            end = "\r" if end == "\r" and not new else line[len(old) :] or end
            file.write((new + end).encode())


def one_line(text: Cell) -> str:
    return LINE_END.sub(" ", str(text or ""))
