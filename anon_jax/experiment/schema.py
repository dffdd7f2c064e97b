"""Turns nested dicts into frozen dataclasses, so that a wrong key or value is refused by name."""

import dataclasses
import functools
import math
import typing
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self, TypeVar

from anon_jax.errors import UserError, require, require_choice
from anon_jax.experiment import plugins, shorthand

T = TypeVar("T")

Unbounded = typing.NewType("Unbounded", float)  # It may be infinite, which JSON spells "inf".

_KINDS = {bool: "true or false", int: "a whole number", float: "a finite number", str: "text"}
_WHOLE = " whole"  # Once a part of a list or a shorthand is overridden, the whole lies under this key.


class Override(str):
    """A value as typed on the command line. The key's type says how to read it."""


class Section(str):
    """A `kind`, and that kind's typed `settings`. As text it is their shorthand, `NAME key=value ...`.

    A config gives it as that text or as a dict with a `kind`. Reports name it, and workdirs save it, as text.
    """

    what: ClassVar[str]
    kinds: ClassVar[Mapping[str, type]]

    @property
    def kind(self) -> str:
        return self.strip().partition(" ")[0]

    @property
    def given(self) -> dict[str, str]:
        return shorthand.parse_settings(self.strip().partition(" ")[2], f"the {self.what} {self.kind}")

    @property
    def is_plugin(self) -> bool:
        return plugins.is_plugin(self.kind)

    @functools.cached_property
    def settings(self) -> Any:
        return self.build(self.kind)

    def build(self, path: str) -> Any:
        if not self.is_plugin:
            require_choice(self.what, self.kind, self.kinds)
        cls = plugins.load(self.kind, self.what) if self.is_plugin else self.kinds[self.kind]
        is_class = isinstance(cls, type) and dataclasses.is_dataclass(cls)
        require(is_class, f"the {self.what} {self.kind!r} is not a dataclass")
        return build(cls, {key: Override(value) for key, value in self.given.items()}, path)

    def changed(self, changes: Mapping[str, Any], path: str) -> Self:
        has_kind = self.kind in self.kinds or self.is_plugin
        require(
            has_kind or ("kind" in changes and not self),
            f"{path} names no kind of {self.what}, so it has no keys; write it as 'KIND key=value'",
        )
        settings = {**self.given, **changes}
        kind = settings.pop("kind", self.kind)
        return type(self)(f"{kind} {shorthand.spell_settings(settings)}".strip())


def build(cls: type[T], values: Any, path: str = "") -> T:
    """Missing keys take their defaults, so that a config saved by an older release still builds."""
    require(isinstance(values, Mapping), f"config key {path!r} is a section; set one of its keys")
    types, prefix = typing.get_type_hints(cls), f"{path}." if path else ""
    types = {name: kind for name, kind in types.items() if typing.get_origin(kind) is not typing.ClassVar}
    types = {
        name: kind.type if isinstance(kind, dataclasses.InitVar) else kind for name, kind in types.items()
    }
    require(_WHOLE not in values, f"config key {path!r} is a section; set one of its keys")
    for key in values:
        require_choice("config key", prefix + key, (prefix + name for name in types))
    fields = {k: _convert(types[k], value, prefix + k, getattr(cls, k, "")) for k, value in values.items()}
    for field in dataclasses.fields(cls):  # type: ignore[arg-type]
        has_default = not field.default is field.default_factory is dataclasses.MISSING
        require(has_default or field.name in fields, f"config key {prefix + field.name!r} needs a value")
    try:
        return cls(**fields)
    except UserError as error:
        raise UserError(f"config {path or 'top level'}: {error}") from error


def _convert(kind: Any, value: Any, path: str, default: Any) -> Any:
    if isinstance(kind, type) and dataclasses.is_dataclass(kind):
        return build(kind, value, path)
    if isinstance(kind, type) and issubclass(kind, Section):
        return _section(kind, value, path, default)
    if typing.get_origin(kind) is tuple:
        return _list(kind, value, path, default)
    require(not isinstance(value, Mapping), f"config key {path!r} is not a section")
    if kind is Unbounded:
        is_infinite = str(value).strip().lower() in ("inf", "infinity")
        return math.inf if is_infinite else _convert(float, value, path, default)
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


def _section(kind: type[Section], value: Any, path: str, default: Any) -> Section:
    if isinstance(value, Mapping):
        changes = dict(value)
        whole = changes.pop(_WHOLE, default)
        section = kind(whole).changed(changes, path)
    else:
        section = kind(_convert(str, value, path, ""))
    section.settings = section.build(path)
    return section


def _list(kind: Any, value: Any, path: str, default: Any) -> tuple[Any, ...]:
    entry = typing.get_args(kind)[0]
    if isinstance(value, Mapping) and "kind" not in value:
        changes = dict(value)
        items = list(_list(kind, changes.pop(_WHOLE, default), path, ()))
        for name, change in changes.items():
            i = _index(items, name, path)
            if isinstance(change, Mapping):
                change = {_WHOLE: items[i], **change}
            items[i] = _convert(entry, change, f"{path}.{name}", "")
        return tuple(items)
    if isinstance(value, Override):
        value = [*map(Override, shorthand.parse_list(value, f"config key {path!r}"))]
    values = value if isinstance(value, list | tuple) else [value]
    return tuple(_convert(entry, item, f"{path}.{i}", "") for i, item in enumerate(values))


def _index(items: Sequence[Any], name: str, path: str) -> int:
    require(items, f"config key {path!r} is an empty list, so it has no entry {name!r}")
    found = {str(i): i for i in range(len(items))} | {key: i for i, key in enumerate(entry_names(items))}
    require_choice(f"entry of {path}", name, found)
    return found[name]


def entry_names(items: Sequence[Any]) -> list[str]:
    """An entry goes by its place from 0, and by its kind or its plug-in's name if no other has that."""
    kinds = [item.kind.rpartition(":")[2] if isinstance(item, Section) else "" for item in items]
    return [
        kind if kind.isidentifier() and kinds.count(kind) == 1 else str(i) for i, kind in enumerate(kinds)
    ]


def override(values: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for name in sections:
        if not isinstance(values.setdefault(name, {}), dict):
            values[name] = {_WHOLE: values[name]}
        values = values[name]
    values[last] = Override(value) if isinstance(value, str) else value


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in values.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, Mapping) else {prefix + key: value}
    return flat
