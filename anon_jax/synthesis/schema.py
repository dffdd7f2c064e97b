"""A schema: public categorical fields, and how a record's value for each is found."""

import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import regex

from anon_jax.errors import UserError, require, require_choice
from anon_jax.files import user_files
from anon_jax.inference.language_model import LanguageModel

FORMAT = 1
OTHER = "other"
MOST_FIELDS, MOST_VALUES = 20, 1000
_TAKEN = ("", "text", "privacy")  # A synthetic file has these columns.
_KEYS = ("values", "column", "codes", "rules", "stem", "scored")

Features = dict[str, str]  # A value for each field.

_DRAFT = (
    "Design a schema that describes single texts of the corpus that the user describes. Give {} fields."
    " Each must be evident from one text and have 3 to 12 values that do not overlap. Write a field on each"
    " line, as name: value, value, value. Write nothing else."
)
_EXAMPLE = (
    "Reviews of restaurants.",
    "cuisine: Italian, Chinese, Indian, Mexican\nverdict: good, mixed, bad\nmeal: breakfast, lunch, dinner",
)


@dataclasses.dataclass(frozen=True)
class Field:
    """Its value comes from `column` if that is set, else from `rules` if there are any, else from a model."""

    name: str
    values: tuple[str, ...]  # The last is the catch-all.
    column: str = ""
    codes: Mapping[str, str] = dataclasses.field(default_factory=dict)  # A pattern for a value's whole cell.
    rules: Mapping[str, str] = dataclasses.field(default_factory=dict)  # A pattern to find in the text.
    stem: str = ""  # How a model's answer begins.
    scored: bool = True  # The text shows it, so rewards and metrics may ask for it.

    def from_cell(self, cell: str) -> str:
        for value in self.values:
            code = self.codes.get(value)
            if user_files.fold(cell) == user_files.fold(value) or (
                code and regex.fullmatch(code, cell.strip(), regex.I)
            ):
                return value
        return self.values[-1]

    def from_rules(self, text: str) -> str:
        """The value whose pattern is found earliest."""
        matches = {value: regex.search(rule, text, regex.I | regex.S) for value, rule in self.rules.items()}
        starts = {value: match.start() for value, match in matches.items() if match}
        return min(starts, key=starts.__getitem__, default=self.values[-1])


Schema = tuple[Field, ...]


def read(path: str) -> Schema:
    try:
        content = json.loads(user_files.read_bytes(path))
    except ValueError as error:
        raise UserError(f"the schema {path} is not valid JSON: {error}") from None
    try:
        return from_json(content)
    except UserError as error:
        raise UserError(f"the schema {path}: {error}") from None


def from_json(content: Any) -> Schema:
    """{"format": 1, "fields": {NAME: FIELD}}, or only the inner object. A FIELD may be only its values."""
    require(isinstance(content, dict), "it must be a JSON object")
    if not isinstance(version := content.get("format", []), list | dict):  # Otherwise it is a field.
        require(version in (FORMAT, str(FORMAT)), f"'format' must be {FORMAT}; for a later one, upgrade")
        content = content.get("fields")
    require(isinstance(content, dict) and 0 < len(content) <= MOST_FIELDS, f"give 1 to {MOST_FIELDS} fields")
    names = [user_files.fold(name) for name in content]
    require(
        len({*names, *_TAKEN}) == len(names) + len(_TAKEN),
        "each field needs a name of its own, not text or privacy",
    )
    return tuple(_field(name, x if isinstance(x, dict) else {"values": x}) for name, x in content.items())


def to_json(schema: Schema) -> dict[str, Any]:
    fields = {
        f.name: {k: v for k in _KEYS if (v := getattr(f, k)) != getattr(Field("", ()), k)} for f in schema
    }
    return {"format": FORMAT, "fields": fields}


def _field(name: str, given: dict[str, Any]) -> Field:
    for key, value in given.items():
        require_choice(f"key of the field {name!r},", key, _KEYS)
        kind = {"values": list, "codes": dict, "rules": dict, "scored": bool}.get(key, str)
        require(isinstance(value, kind), f"{key!r} of the field {name!r} must be a {kind.__name__}")
    patterns = [*given.get("rules", {}).items(), *given.get("codes", {}).items()]
    listed = given.get("values") or dict.fromkeys(value for value, _ in patterns)
    require(
        all(isinstance(v, str | int) for v in listed), f"the values of {name!r} must be text or whole numbers"
    )
    values = [str(value).strip() for value in listed]
    require(
        all(values) and 0 < len(values) <= MOST_VALUES + (OTHER in values),
        f"give {name!r} 1 to {MOST_VALUES} values, none empty",
    )
    require(len({*map(user_files.fold, values)}) == len(values), f"the field {name!r} lists a value twice")
    require(given.get("column") or not given.get("codes"), f"the field {name!r} has codes but no column")
    for value, pattern in patterns:
        require(
            value in values, f"the field {name!r} has a pattern for {value!r}, which is not among its values"
        )
        try:
            regex.compile(pattern)
        except (regex.error, TypeError):
            raise UserError(f"the pattern for {value!r} in {name!r} is no regular expression") from None
    other = next((value for value in values if user_files.fold(value) == OTHER), OTHER)
    ordered = (*(value for value in values if value != other), other)
    return Field(name, ordered, **{key: value for key, value in given.items() if key != "values"})


def draft(model: LanguageModel, description: str, fields: int) -> Schema:
    """From a description alone. A schema drawn from records would reveal them."""
    turns = (_DRAFT.format(fields), *_EXAMPLE, description)
    asked = [
        {"role": r, "content": t} for r, t in zip(("system", "user", "assistant", "user"), turns, strict=True)
    ]
    (reply,) = model.generate([asked], max_new_tokens=100 * fields)
    found: dict[str, list[str]] = {}
    for line in reply.text.splitlines()[: None if reply.finished else -1]:
        name, _, listed = line.partition(":")
        name = regex.sub(r"^[\W\d]+|\W+$", "", name).lower()
        values = {user_files.fold(v): v for part in listed.split(",") if (v := part.strip(" .*\"'"))}
        if name not in _TAKEN and len(values) > 1 and len(found) < fields:
            found.setdefault(name, list(values.values()))
    require(found, "the model drafted no schema that can be read; use a larger one, or write corpus.schema")
    return from_json(found)
