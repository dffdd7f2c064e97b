"""Turns nested dicts into frozen dataclasses, so that a wrong key or value is refused by name."""

import dataclasses
import math
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from anon_jax.errors import UserError, require, require_choice

T = TypeVar("T")

Unbounded = typing.NewType("Unbounded", float)  # It may be infinite, which JSON spells "inf".

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}


class Override(str):
    """A value as typed on the command line. The key's type says how to read it."""


def build(cls: type[T], values: Any, path: str = "") -> T:
    """Missing keys take their defaults, so that a config saved by an older release still builds."""
    require(isinstance(values, Mapping), f"config key {path!r} is a section; set one of its keys")
    types, prefix = typing.get_type_hints(cls), f"{path}." if path else ""
    types = {name: kind for name, kind in types.items() if typing.get_origin(kind) is not typing.ClassVar}
    types = {
        name: kind.type if isinstance(kind, dataclasses.InitVar) else kind for name, kind in types.items()
    }
    for key in values:
        require_choice("config key", prefix + key, (prefix + name for name in types))
    fields = {key: _convert(types[key], value, prefix + key) for key, value in values.items()}
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        has_default = not field.default is field.default_factory is dataclasses.MISSING
        require(has_default or field.name in fields, f"config key {prefix + field.name!r} needs a value")
    try:
        return cls(**fields)
    except UserError as error:
        raise UserError(f"config {path or 'top level'}: {error}") from error


def _convert(kind: Any, value: Any, path: str) -> Any:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return build(kind, value, path)
    if typing.get_origin(kind) is tuple:
        if isinstance(value, Override):  # a,b or (a, b) or ['a', 'b']
            value = [Override(x.strip(" '\"")) for x in value.strip("()[] ").split(",") if x.strip()]
        items = value if isinstance(value, list | tuple) else [value]
        return tuple(_convert(typing.get_args(kind)[0], item, path) for item in items)
    if kind is Unbounded:
        is_infinite = str(value).strip().lower() in ("inf", "infinity")
        return math.inf if is_infinite else _convert(float, value, path)
    require(kind in _KINDS, f"config key {path!r} is of a type that cannot be set")
    wrong = f"config key {path!r} must be {_KINDS[kind]}, not {value!r}"
    if isinstance(value, Override):
        try:
            value = {"true": True, "false": False}[value.lower()] if kind is bool else kind(value)
        except (KeyError, ValueError):
            raise UserError(wrong) from None
    if kind is float and type(value) is int:
        value = float(value)
    require(isinstance(value, kind) and (kind is bool or not isinstance(value, bool)), wrong)
    require(kind is not float or math.isfinite(value), wrong)
    return value


def override(values: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for name in sections:
        values = values.setdefault(name, {})
        require(isinstance(values, dict), f"unknown config key {key!r}; {name!r} is not a section")
    values[last] = Override(value) if isinstance(value, str) else value


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
