"""Replaces the exact copies of rewritten texts that a file holds outside its text columns."""

import contextlib
import re
import sqlite3
from collections.abc import Iterable, Iterator
from typing import Any

from anon_jax.files.inputs import LINE_END, whole

_OPENING = 20  # A shorter text counts as a copy only where it is a whole value.
_WORD_START = re.compile(r"(?<![^\W_])\S")
_TABLES = """
create table rewrites (original text primary key, rewrite text) without rowid;
create table openings (opening text, length integer, primary key (opening, length)) without rowid;
"""


class Copies:
    """The texts lie in a database file that has no name, so that memory stays flat."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self._database, self.count = database, 0

    @classmethod
    @contextlib.contextmanager
    def of(cls, rewrites: Iterable[tuple[str, str]]) -> Iterator["Copies"]:
        with contextlib.closing(sqlite3.connect("")) as database:
            database.executescript(_TABLES)
            for original, rewrite in rewrites:
                text = _normalized(original).strip()
                database.execute("insert or ignore into rewrites values (?, ?)", (text, rewrite.strip()))
                database.execute("insert or ignore into openings values (?, ?)", (text[:_OPENING], len(text)))
            yield cls(database)

    def replace(self, value: Any) -> Any:
        """A string, or the strings in nested lists and objects, with each copy replaced by its rewrite."""
        if not self._database.total_changes:
            return value
        if isinstance(value, dict):
            return dict(zip(value, map(self.replace, value.values()), strict=True))
        if isinstance(value, list | tuple):
            return type(value)(map(self.replace, value))
        if not isinstance(value, str):
            return value
        text, pieces, done = _normalized(value), [], 0
        if (rewrite := self._rewrite(text.strip())) is not None:
            return rewrite
        for word in _WORD_START.finditer(text, 0, len(text) - _OPENING + 1):
            if word.start() >= done and (found := self._longest_at(text, word.start())):
                pieces += [text[done : word.start()], found[0]]
                done = found[1]
        return "".join(pieces) + text[done:] if pieces else value

    def _longest_at(self, text: str, start: int) -> tuple[str, int] | None:
        """The rewrite of the longest copy that starts there, and the copy's end."""
        query = "select length from openings where opening = ? order by length desc"
        for (length,) in self._database.execute(query, (text[start : start + _OPENING],)):
            if (rewrite := self._rewrite(text[start : start + length])) is not None:
                return rewrite, start + length
        return None

    def _rewrite(self, text: str) -> str | None:
        found = self._database.execute("select rewrite from rewrites where original = ?", (text,)).fetchone()
        self.count += bool(found)
        return found[0] if found else None


def _normalized(text: str) -> str:
    return whole(LINE_END.sub("\n", text))
