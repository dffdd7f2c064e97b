"""What a format has to provide."""

import abc
import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import IO

from anon_jax.errors import UserError
from anon_jax.files.inputs import Content
from anon_jax.files.tables import Layout, Row

Cell = str | float | None
Change = dict[str, Cell]


class Reader(abc.ABC):
    """One file in one format.

    Attributes:
      layout: The header, where a row of the file is one.
      columns: The columns' names, where a schema gives them.
      has_columns: Whether a row can hold more than its text.
      notices: What `write` copies or drops, besides other columns and titles.
      doubts: Ways in which the rows may not be the ones that the user meant.
    """

    format: str
    layout: Layout | None = None
    columns: Sequence[str] = ()
    has_columns = True

    def __init__(self, content: Content, text_column: str) -> None:
        self.content, self.name, self.text_column = content, content.name, text_column
        self.notices: list[str] = []
        self.doubts: list[str] = []

    @abc.abstractmethod
    def rows(self) -> Iterator[Row]:
        """A new pass over the file, which raises `UserError` at a fault."""

    @abc.abstractmethod
    def write(self, file: IO[bytes], changes: Iterable[Change], text: str, added: list[str]) -> None:
        """Copies the file with each row's change, which holds every key in `added`, and perhaps `text`."""

    def rehearse(self) -> None:  # noqa: B027
        """Raises `UserError` for a fault that only `write` would meet."""


@contextlib.contextmanager
def refusing(message: str) -> Iterator[None]:
    """Reports a library's failure as `message`. Its errors share no class, and may quote the file."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception:
        raise UserError(message) from None
