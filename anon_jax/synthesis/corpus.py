"""A user's private texts: where they are, how they are described, and which are held out."""

import dataclasses
import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from anon_jax.data.records import identity
from anon_jax.errors import require, require_choice
from anon_jax.files import user_files
from anon_jax.synthesis.schema import Schema

FEATURES = ("schema", "topic", "summary", "none")


@dataclasses.dataclass(frozen=True)
class Corpus:
    data: str = ""  # A file. A relative path is looked for under `data_dir` too.
    text_column: str = "text"  # The field that holds the text.
    description: str = ""  # Of one text, such as "a report of an injury". It is public.
    features: str = "schema"  # What the generator is conditioned on: schema, topic, summary or none.
    schema: str = ""  # A file, or one that ships with the package. Empty drafts it from the description.
    extractor: str = ""  # For fields with no column or rules: a model, or "encoder NAME". Empty is the run's.
    hold_out: float = 0.0  # The share of units that no training reads, for `fidelity`.
    heading: str = ""  # If set, the generator's prompt is short: "Heading (value, value):". It is public.

    def __post_init__(self) -> None:
        require_choice("kind of features", self.features, FEATURES)
        require(0 <= self.hold_out < 1, "hold_out must be from 0 to below 1")


class Document(NamedTuple):
    text: str
    user: str  # Empty without a user column.
    cells: dict[str, str]  # By field, for those that come from a column.

    @property
    def rank(self) -> float:
        """From 0 to 1, by the unit alone, so that no other record affects where it goes."""
        return _uniform(self.user or self.text)


def read(path: str, text_column: str, user_column: str, schema: Schema) -> list[Document]:
    """Rows with no text are left out."""
    table = user_files.read_table(path, text_column=text_column)
    texts = table.texts(text_column)
    columns = {field.name: table.column(field.column) for field in schema if field.column}
    user_key, documents = user_column and table.column(user_column), []
    for row, text in zip(table.rows, texts, strict=True):
        if text.strip():
            user = identity(row.fields.get(user_key)) if user_key else ""
            require(user or not user_key, f"{table.place(row)}: the column {user_key!r} is empty")
            cells = {name: identity(row.fields.get(key)) for name, key in columns.items()}
            documents.append(Document(text.strip(), user, cells))
    require(documents, f"{table.name}: holds no text")
    return documents


def by_unit(rows: Sequence[Mapping[str, Any]]) -> list[list[Mapping[str, Any]]]:
    """Each user's rows together. A row with no user stands alone."""
    units: dict[object, list[Mapping[str, Any]]] = {}
    for index, row in enumerate(rows):
        units.setdefault(row["user"] or index, []).append(row)
    return list(units.values())


def one_each(rows: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """The row that stands for a unit in a table or a vote."""
    return [min(unit, key=lambda row: _uniform(f"stands {row['text']}")) for unit in by_unit(rows)]


def _uniform(text: str) -> float:
    return int.from_bytes(hashlib.sha256(text.encode(errors="replace")).digest()[:6]) / 2**48
