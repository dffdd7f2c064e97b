"""The finished results of an `anonymize` job, on disk, so that memory stays flat and the job can resume.

It lies beside the output until the job ends. It holds rewrites, and no original that is not also released.
"""

import contextlib
import hashlib
import json
import os
import sqlite3
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from anon_jax.anonymizer.pipeline import Result
from anon_jax.data.entities import Entity
from anon_jax.errors import Busy, UserError, require

FORMAT = 2
# Replaced results stay neither in the file's free pages nor in its journal.
_SETTINGS = """
pragma locking_mode = exclusive; pragma secure_delete = on; pragma journal_size_limit = 0;
begin exclusive; commit;
"""
_TABLES = """
create table if not exists job (identity text);
create table if not exists results (row integer primary key, author text, together integer, result text);
create index if not exists waiting on results (together, author, row);
"""


class Progress:
    def __init__(self, database: sqlite3.Connection):
        self._database = database

    def __len__(self) -> int:
        return self._database.execute("select count(*) from results").fetchone()[0]

    def __iter__(self) -> Iterator[Result]:
        rows = self._database.execute("select result from results order by row")
        return (_result(result) for (result,) in rows)

    def add(self, rows: Iterable[int], authors: Iterable[str], results: Iterable[Result]) -> None:
        """An empty author is unknown."""
        hashed = (
            hashlib.sha256(author.encode(errors="replace")).hexdigest() if author else ""
            for author in authors
        )
        with self._database:
            for row, author, result in zip(rows, hashed, results, strict=True):
                self._database.execute(
                    "insert into results values (?, ?, ?, ?)", (row, author, not author, _json(result))
                )

    def next_author(self, most: int) -> dict[int, Result]:
        """Up to `most` results of an author that have still to be attacked together."""
        rows = self._database.execute(
            "select row, result from results where together = 0 and author ="
            " (select min(author) from results where together = 0) order by row limit ?",
            (most,),
        )
        return {row: _result(result) for row, result in rows}

    def settle(self, rows: Iterable[int], results: Iterable[Result]) -> None:
        with self._database:
            changes = zip(map(_json, results), rows, strict=True)
            self._database.executemany("update results set together = 1, result = ? where row = ?", changes)


@contextlib.contextmanager
def opened(output: str, job: object) -> Iterator[Progress]:
    """The file goes when the block ends well, or if it holds nothing."""
    with contextlib.ExitStack() as stack:
        target = Path(os.path.realpath(output))
        if output == "-" or (target.exists() and not target.is_file()):
            target = Path(stack.enter_context(tempfile.TemporaryDirectory()), "output")
        path, identity = target.with_name(f".{target.name[:200]}.progress"), json.dumps([FORMAT, job])
        try:
            path.touch(mode=0o600)
            database = stack.enter_context(contextlib.closing(sqlite3.connect(path, timeout=0)))
            database.executescript(_SETTINGS + _TABLES)
            with database:
                digest = hashlib.sha256(identity.encode()).hexdigest()
                if database.execute("select identity from job").fetchall() != [(digest,)]:
                    require(
                        not Progress(database),
                        f"an unfinished job with another input, model or setting was writing {output};"
                        f" run that again, choose another output, or delete {path}",
                    )
                    database.execute("delete from job")
                    database.execute("insert into job values (?)", (digest,))
            progress, is_done = Progress(database), False
            try:
                yield progress
                is_done = True
            finally:
                if is_done or not len(progress):
                    database.close()
                    Path(f"{path}-journal").unlink(missing_ok=True)
                    path.unlink()
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise Busy(f"another job is writing {output}") from None
            raise UserError(f"cannot keep the job's progress in {path}: {error}") from None


def _json(result: Result) -> str:
    """Without its mapping, which the spans and the input give again."""
    leakages = result.leakage_before, result.leakage_after
    return json.dumps([result.text, result.status, result.reason, *leakages, result.spans])


def _result(saved: str) -> Result:
    text, status, reason, before, after, spans = json.loads(saved)
    return Result(text, status, reason, before, after, tuple(Entity(*span) for span in spans))
