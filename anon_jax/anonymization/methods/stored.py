"""Rewrites that another tool made, from a file with the fields `text` and `rewrite`."""

import dataclasses
from collections.abc import Sequence

from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import Trajectory
from anon_jax.data.records import Record, Round
from anon_jax.errors import require
from anon_jax.files import user_files

ABSENT = "absent"


@dataclasses.dataclass(frozen=True)
class Stored:
    """A blank rewrite means that the tool withheld the text."""

    path: str = ""  # A file with the fields `text` and `rewrite`.

    def __post_init__(self) -> None:
        require(self.path, "name the file, as in 'file path=rewrites.jsonl'")

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        table = user_files.read_table(self.path)
        found: dict[str, str] = {}
        for row, text, rewrite in zip(table.rows, table.texts("text"), table.texts("rewrite"), strict=True):
            if not text.strip():
                continue
            is_same = found.setdefault(user_files.text_key(text), rewrite.strip()) == rewrite.strip()
            require(is_same, f"{table.place(row)}: an earlier row rewrites this text differently")
        require(found, f"{table.name}: holds no text")
        return [
            Trajectory((Round(record.text), Round(theirs)))
            if (theirs := found.get(user_files.text_key(record.text)))
            else Trajectory((Round(record.text),), ABSENT if theirs is None else "empty")
            for record in records
        ]
