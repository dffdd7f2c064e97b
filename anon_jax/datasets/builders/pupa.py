"""PUPA: real users' requests to a chat model, with the personal data in each."""

from typing import Any

from anon_jax.data.records import Record
from anon_jax.datasets.builders import fields
from anon_jax.datasets.builders.base import GITHUB, Builder, File, hashed_split

_SOURCE = f"{GITHUB}/Columbia-NLP-Lab/PAPILLON/594e7ebe5ab87090916a53425a2c2ac0f4ec6239"


class Pupa(Builder):
    """Requests that hold personal data, split by conversation. MIT."""

    FILES = (File("pupa/PUPA_New.csv", (f"{_SOURCE}/pupa/PUPA_New.csv",)),)
    TEXT_COLUMN = "user_query"

    def placed(self) -> list[tuple[str, Record]]:
        return [(hashed_split(record.author), record) for record in self.read(self.FILES[0], _request)]


def _request(row: dict[str, Any]) -> Record | None:
    """None if there is nothing to hide, or no answer to compare with."""
    units = list(dict.fromkeys(filter(None, map(str.strip, row["pii_units"].split("||")))))
    details = {"pii": units, "answer": row["target_response"].strip()}
    record = Record(fields.text(row["user_query"]).strip(), row["conversation_hash"].strip(), details=details)
    return record if all(details.values()) else None
