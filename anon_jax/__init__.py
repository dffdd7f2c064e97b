"""Text privacy with small local language models. The names in `__all__` are public; all else is internal."""

import importlib
from typing import TYPE_CHECKING, Any

from anon_jax.errors import UserError

if TYPE_CHECKING:
    from anon_jax.api import Anonymizer, load_model

__all__ = ["Anonymizer", "UserError", "load_model"]


def __getattr__(name: str) -> Any:
    """Imports JAX on first use, so that `anon-jax --help` does not wait for it."""
    if name in __all__:
        return getattr(importlib.import_module("anon_jax.api"), name)
    raise AttributeError(f"module 'anon_jax' has no attribute {name!r}")
