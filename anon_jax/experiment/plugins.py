"""Loads a user's own method, attacker, task or reward term, named as mine.py:Name or module:Name."""

import functools
import importlib.util
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

from anon_jax.errors import UserError

_NAME = re.compile(r"(?:[A-Za-z_][\w.]*|\S+\.py):[A-Za-z_][\w.]*")


def is_plugin(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def load(name: str, what: str) -> Any:
    source, _, member = name.rpartition(":")
    try:
        if source.endswith(".py"):
            return getattr(_module(Path(source).resolve()), member)
        return pkgutil.resolve_name(name)
    except Exception as error:  # It is the user's own code.
        raise UserError(f"cannot import the {what} {name!r}: {type(error).__name__}: {error}") from error


def source_file(name: str) -> str:
    """Empty if it has none."""
    source = name.rpartition(":")[0]
    if source.endswith(".py"):
        return source
    found = importlib.util.find_spec(source)
    return found.origin if found and found.origin and found.has_location else ""


@functools.cache
def _module(path: Path) -> Any:
    found = importlib.util.spec_from_file_location(f"anon_jax_user_file_{len(sys.modules)}", path)
    assert found and found.loader
    module = sys.modules[found.name] = importlib.util.module_from_spec(found)  # Dataclasses look it up there.
    found.loader.exec_module(module)
    return module
