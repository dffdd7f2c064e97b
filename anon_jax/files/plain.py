"""Plain text. Every line is a row, blank ones too, so that output lines align with input lines."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import IO

from anon_jax.files.copies import Copies
from anon_jax.files.inputs import LINE_END
from anon_jax.files.tables import Added, Cell, Change, Row, Table

_WRAPPED_NUMBER = re.compile(r"\d[ )-]*\n *\d")


class Plain(Table):
    format = "text"
    has_columns = False

    def __iter__(self) -> Iterator[Row]:
        for number, line in enumerate(self.content.lines(), 1):
            yield Row(number, {self.text_columns[0]: line.rstrip("\r\n")})

    def check(self) -> None:
        super().check()
        for row, following in itertools.pairwise(self):
            if _WRAPPED_NUMBER.search("\n".join([*row.fields.values(), *following.fields.values()])):
                self.doubts.append(
                    f"a number may go on from line {row.line} to the next, and its parts may stay, as each"
                    " line is a text; --document reads the file as one"
                )
                return

    def _write(self, file: IO[bytes], changes: Iterable[Change], added: Added, copies: Copies) -> None:
        end, encode = "\n", self.content.encoder()
        for line, change in zip(self.content.lines(), changes, strict=True):
            old = line.rstrip("\r\n")
            new = one_line(change.get(self.text_columns[0], old))
            # After a CR, an emptied line's LF would not be a line of its own.
            end = "\r" if end == "\r" and not new else line[len(old) :] or end
            file.write(encode(new + end))


def one_line(text: Cell) -> str:
    return LINE_END.sub(" ", str(text or ""))
