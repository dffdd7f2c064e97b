"""Methods, attackers and tasks as users name them: "NAME key=value ...", or just a model."""

import functools
import importlib.util
import pkgutil
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from typing import Any

from anon_jax.anonymization import methods
from anon_jax.anonymizer import methods as pipelines
from anon_jax.anonymizer.methods import Evidence
from anon_jax.errors import UserError, require, require_choice
from anon_jax.experiment import schema

_MODEL_KEYS = ("model", "attacker", "judge", "cloud", "local", "proposer", "rewriter", "writer")
_IMPORT_PATH = re.compile(r"(?:[A-Za-z_][\w.]*|\S+\.py):[A-Za-z_]\w*")


def method(text: str) -> Any | None:
    return parse(text, "method", methods.METHODS | pipelines.METHODS)


def parse(text: str, what: str, table: Mapping[str, type]) -> Any | None:
    """NAME is in `table`, or is "module:Class" or "file.py:Class". None if the text names a model instead."""
    name, _, rest = text.strip().partition(" ")
    if name in table:
        kind = table[name]
    elif _IMPORT_PATH.fullmatch(name):
        try:
            source, _, member = name.rpartition(":")
            kind = getattr(_module(source), member) if source.endswith(".py") else pkgutil.resolve_name(name)
        except Exception as error:  # It is the user's own code.
            raise UserError(f"cannot import the {what} {name!r}: {type(error).__name__}: {error}") from error
        require(hasattr(kind, "__dataclass_fields__"), f"the {what} {name!r} is not a dataclass")
    else:
        if "=" in rest:
            require_choice(what, name, table)
        return None
    try:
        words = [word.partition("=") for word in shlex.split(rest)]
    except ValueError:
        raise UserError(f"a quote is not closed in the {what} {name}") from None
    require(all(equals for _, equals, _ in words), f"write the settings of the {what} {name} as key=value")
    return schema.build(kind, {key: schema.Override(value) for key, _, value in words}, name)


@functools.cache
def _module(path: str) -> Any:
    found = importlib.util.spec_from_file_location(f"anon_jax_user_file_{len(sys.modules)}", path)
    assert found and found.loader
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)  # Dataclasses look it up there.
    found.loader.exec_module(module)
    return module


def models(settings: Any) -> Iterator[str]:
    """The language models that a method or attacker names. An empty name is the default one."""
    if isinstance(settings, Evidence):
        yield from settings.language_models()
        return
    for key in _MODEL_KEYS:
        if (name := getattr(settings, key, None)) or (key == "model" and name is not None):
            yield name


def encoders(settings: Any) -> list[str]:
    if isinstance(settings, Evidence):  # As a method, it has no use for its sentence encoder.
        return settings.encoders()
    return [name for key in ("encoder", "tagger") if (name := getattr(settings, key, ""))]
