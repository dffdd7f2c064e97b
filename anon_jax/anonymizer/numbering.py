"""Numbers the placeholders through a whole file, so that each has one original."""

import collections
import contextlib
import dataclasses
import json
import sqlite3
from collections.abc import Iterable, Iterator, Sequence

from anon_jax.anonymization.pii import identifiers, restoring
from anon_jax.anonymizer.pipeline import Result

_TABLES = """
create table standing (placeholder text primary key) without rowid;
create table given (key text primary key, placeholder text, original text);
"""


class Numbering:
    """What it gave out lies in a database file that has no name, so that memory stays flat."""

    def __init__(self, database: sqlite3.Connection, scope: str):
        self._database, self._scope, self._counts = database, scope, collections.Counter[str]()

    @classmethod
    @contextlib.contextmanager
    def of(cls, texts: Iterable[str], scope: str) -> Iterator["Numbering"]:
        """A placeholder that stands in any of the original `texts` is never given out.

        `scope` is "row" or "file": where an identifier keeps its placeholder.
        """
        with contextlib.closing(sqlite3.connect("")) as database:
            database.executescript(_TABLES)
            standing = ((label,) for text in texts for label in restoring.placeholders(text))
            database.executemany("insert or ignore into standing values (?)", standing)
            yield cls(database, scope)

    def renumber(self, row: int, texts: Sequence[str], results: Sequence[Result]) -> list[Result]:
        """The results of one row's texts. Asked again, it gives the same."""
        mapping = {label: original for result in results for label, original in result.mapping.items()}
        written = (label for result in results for label in identifiers.PLACEHOLDER.findall(result.text))
        standing = {label for text in texts for label in identifiers.PLACEHOLDER.findall(text)}
        new, taken = dict[str, str](), set[str]()
        for label in dict.fromkeys([*mapping, *(label for label in written if label not in standing)]):
            kind, key = identifiers.kind_of(label), f"{row} {label}"
            if self._scope == "file" and label in mapping:
                signature = identifiers.signature(kind, mapping[label])
                key = key if signature in taken else signature  # Two that the row tells apart stay apart.
                taken.add(signature)
            new[label] = self._placeholder(kind, json.dumps(key), mapping.get(label))
        return [
            dataclasses.replace(
                result,
                text=identifiers.PLACEHOLDER.sub(lambda match: new.get(match[0], match[0]), result.text),
                spans=tuple(span._replace(label=new[span.label]) for span in result.spans),
                mapping={new[label]: original for label, original in result.mapping.items()},
            )
            for result in results
        ]

    def originals(self) -> Iterator[tuple[str, str]]:
        """An identifier that a model made up has none."""
        query = "select placeholder, original from given where original != 'null' order by rowid"
        return ((label, json.loads(original)) for label, original in self._database.execute(query))

    def _placeholder(self, kind: str, key: str, original: str | None) -> str:
        run = self._database.execute
        if found := run("select placeholder from given where key = ?", (key,)).fetchone():
            return found[0]
        while True:
            self._counts[kind] += 1
            label = f"[{kind}_{self._counts[kind]}]"
            if not run("select 1 from standing where placeholder = ?", (label,)).fetchone():
                run("insert into given values (?, ?, ?)", (key, label, json.dumps(original)))
                return label
