"""Each config key with its value and meaning. The meaning is the comment on its field, beside or above it."""

import ast
import dataclasses
import functools
import inspect
import itertools
import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from anon_jax.experiment import effects, schema, sections, shorthand
from anon_jax.experiment.config import Recipe
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages import KINDS


class Key(NamedTuple):
    name: str
    value: str
    meaning: str
    owner: type  # The class that declares it.


def of_recipe(recipe: Recipe) -> str:
    """A paragraph for the top level and for each stage, with a line for each key."""
    paragraphs = []
    for prefix, settings in {"": recipe.settings, **{f"{k}.": s for k, s in recipe.stages.items()}}.items():
        lines = []
        for key in _of_settings(settings, prefix):
            why = effects.why_unused(key.name, recipe.settings, recipe.stages)
            note = f"{key.meaning} (No effect here: {why}.)" if why else key.meaning
            setting = f"{key.name} = {key.value}".replace("\n", "\\n")
            lines.append(f"{setting:<46}  # {note.strip()}" if note else setting)
        paragraphs.append("\n".join(lines))
    return "\n\n".join(paragraphs)


def reference() -> str:
    """Markdown tables of all keys at their defaults. A key that several kinds share is described once."""
    groups: dict[str, Mapping[str, type]] = {"stage": KINDS}
    for section in (
        sections.RewardTermSection,
        sections.MethodSection,
        sections.AttackerSection,
        sections.TaskSection,
    ):
        groups[section.what] = section.kinds
    tables, described = [_table("top level", list(_of_class(Settings)))], dict[Key, str]()
    for what, kinds in groups.items():
        tables.append(f"### {what.capitalize()}s")
        for kind, cls in kinds.items():
            keys = list(_of_class(cls))
            if new := [key for key in keys if key not in described]:
                tables.append(_table(f"`{kind}`", new))
            shared: dict[str, list[str]] = {}
            for key in keys:
                if (first := described.setdefault(key, kind)) != kind:
                    shared.setdefault(first, []).append(f"`{key.name}`")
            if shared:
                parts = (f"{', '.join(names)}, as `{first}` does" for first, names in shared.items())
                tables.append(
                    textwrap.fill(f"`{kind}` {'also ' if new else ''}takes {'; and '.join(parts)}.", 116)
                )
    return "\n\n".join(tables)


def _table(title: str, keys: list[Key]) -> str:
    rows = (f"| `{key.name}` | {f'`{key.value}`' if key.value else ''} | {key.meaning} |" for key in keys)
    return "\n".join([f"| {title} | default | meaning |", "|---|---|---|", *rows])


def _of_class(cls: Any) -> Iterator[Key]:
    """No instance is made, since a kind may refuse its own defaults."""
    for field in dataclasses.fields(cls):
        default = field.default_factory() if callable(field.default_factory) else field.default
        if dataclasses.is_dataclass(default):
            yield from _of_settings(default, f"{field.name}.", is_deep=False)
        else:
            yield _key(cls, field.name, default, "")


def _of_settings(settings: Any, prefix: str, is_deep: bool = True) -> Iterator[Key]:
    """With `is_deep`, a method, attacker, task or term is followed by its own settings."""
    for field in dataclasses.fields(settings) if dataclasses.is_dataclass(settings) else ():
        value, path = getattr(settings, field.name), f"{prefix}{field.name}."
        if dataclasses.is_dataclass(value):
            yield from _of_settings(value, path, is_deep)
            continue
        yield _key(type(settings), field.name, value, prefix)
        entries = {path: value}
        if isinstance(value, tuple):
            entries = {f"{path}{name}.": v for name, v in zip(schema.entry_names(value), value, strict=True)}
        for path, entry in entries.items() if is_deep else ():
            if isinstance(entry, schema.Section) and (entry.kind in entry.kinds or entry.is_plugin):
                yield from _of_settings(entry.settings, path)


def _key(cls: type, name: str, value: Any, prefix: str) -> Key:
    owner = next(base for base in cls.__mro__ if name in inspect.get_annotations(base))
    return Key(prefix + name, shorthand.spell(value), _comments(owner).get(name, ""), owner)


@functools.cache
def _comments(cls: type) -> dict[str, str]:
    try:
        lines = textwrap.dedent(inspect.getsource(cls)).splitlines()
    except (OSError, TypeError):  # A user's class may have no source.
        return {}
    found = {}
    for node in ast.iter_child_nodes(ast.parse("\n".join(lines)).body[0]):
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.end_lineno:
            before = map(str.strip, reversed(lines[: node.lineno - 1]))
            above = reversed(list(itertools.takewhile(lambda line: line.startswith("#"), before)))
            beside = lines[node.end_lineno - 1].encode()[node.end_col_offset :].decode()
            found[node.target.id] = " ".join(part.strip("# ") for part in [*above, beside]).strip()
    return found
