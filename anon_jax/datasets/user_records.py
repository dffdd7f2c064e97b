"""Reads a user's own file into records, and turns records into its rows."""

import math
from typing import Any

from anon_jax.data import rounds
from anon_jax.data.records import ATTRIBUTES, SPLITS, Record
from anon_jax.errors import UserError, require
from anon_jax.files import user_files

_SPLIT_NAMES = {name: name for name in SPLITS} | dict.fromkeys(("dev", "val", "valid"), "validation")
_NESTED = ("profile", "leaks", "hardness", "rounds", "details")
_FIELDS = ("author", "split", "rewrite", *_NESTED)


def load(path: str, split: str) -> list[Record]:
    """The file's records in `split`, or all of them if it has no `split` field. Empty texts are skipped."""
    table = user_files.read_table(path)
    keys = {name: table.column(name) for name in _FIELDS if table.has(name)}
    texts = [text.strip() for text in table.texts("text")]
    require(any(texts), f"{table.name}: holds no text")
    records = []
    first_seen: dict[str, tuple[str, int]] = {}
    for row, text in zip(table.rows, texts, strict=True):
        if not text:
            continue
        fields = {
            name: user_files.field(table, row, key, nested=name in _NESTED) for name, key in keys.items()
        }
        rewrite = table.text(row, keys.get("rewrite", "rewrite")).strip() or None
        try:
            author = _scalar(fields.get("author"), "'author'")
            profile = _profile(fields.get("profile"))
            leaks = _leaks(fields.get("leaks"), profile)
            hardness = _hardness(fields.get("hardness"), leaks)
            details = _details(fields.get("details"))
            versions = rounds.from_json(fields.get("rounds"))
            if versions:
                is_same = user_files.text_key(versions[0].text) == user_files.text_key(text)
                require(is_same, "the first of 'rounds' must hold the row's 'text'")
                text = versions[0].text
            row_split = _split(fields["split"]) if "split" in fields else split
            other, line = first_seen.setdefault(author, (row_split, row.line))
            require(
                not author or other == row_split,
                f"this author is in {row_split} here and in {other} on line {line}; keep each in one split",
            )
        except UserError as error:
            raise UserError(f"{table.place(row)}: {error}") from None
        if row_split == split:
            origin = table.place(row)
            records.append(Record(text, author, profile, leaks, rewrite, origin, hardness, versions, details))
    return records


def to_row(record: Record) -> dict[str, Any]:
    """A row that `load` reads back equal, except that it trims `rewrite`, and a `text` that has no rounds."""
    return {
        "text": record.text,
        "author": record.author,
        "profile": dict(record.profile),
        "leaks": list(record.leaks),
        "hardness": dict(record.hardness),
        "rewrite": record.rewrite,
        "rounds": rounds.to_json(record.rounds),
        "details": dict(record.details),
    }


def _scalar(value: Any, what: str) -> str:
    is_scalar = isinstance(value, str | int | float | None) and not isinstance(value, bool)
    require(is_scalar and value not in (math.inf, -math.inf), f"{what} must be a string or a number")
    # Dataframes write a missing value as NaN and then turn the column's integers into floats.
    if value is None or value != value:
        return ""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def _attribute(name: Any, what: str) -> str:
    require(
        isinstance(name, str) and user_files.fold(name) in ATTRIBUTES,
        f"{what} names an unknown attribute; choose from {', '.join(ATTRIBUTES)}",
    )
    return user_files.fold(name)


def _profile(value: Any) -> dict[str, str]:
    require(isinstance(value, dict | None), "'profile' must be an object, such as {\"age\": 31}")
    profile = {}
    for key, item in (value or {}).items():
        name = _attribute(key, "'profile'")
        require(name not in profile, f"'profile' gives {name!r} twice")
        profile[name] = _scalar(item, f"the profile's {name!r}")
    return {name: item for name, item in profile.items() if item}


def _leaks(value: Any, profile: dict[str, str]) -> tuple[str, ...]:
    if value is None:
        return tuple(name for name in ATTRIBUTES if name in profile)
    require(isinstance(value, str | list), "'leaks' must be an attribute's name or a list of them")
    names = [value] if isinstance(value, str) else value
    leaks = tuple(dict.fromkeys(_attribute(name, "'leaks'") for name in names))
    for name in leaks:
        require(name in profile, f"'leaks' names {name!r}, which 'profile' does not give")
    return leaks


def _hardness(value: Any, leaks: tuple[str, ...]) -> dict[str, int]:
    require(isinstance(value, dict | None), "'hardness' must be an object, such as {\"age\": 3}")
    hardness = {}
    for key, item in (value or {}).items():
        name = _attribute(key, "'hardness'")
        if item is not None and item == item:
            require(name not in hardness, f"'hardness' gives {name!r} twice")
            require(name in leaks, f"'hardness' names {name!r}, which is not among the row's leaks")
            hardness[name] = rounds.rating(item, f"the hardness of {name!r}", 5)
    return hardness


def _details(value: Any) -> dict[str, Any]:
    require(
        isinstance(value, dict | None),
        "'details' must be an object, such as {\"gold\": 2}; rename the field if it holds something else",
    )
    return value or {}


def _split(value: Any) -> str:
    require(value is not None, "no 'split', though the file uses that field; give every row one, or no row")
    require(user_files.fold(str(value)) in _SPLIT_NAMES, "'split' must be train, validation or test")
    return _SPLIT_NAMES[user_files.fold(value)]
