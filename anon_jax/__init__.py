"""Text privacy with small local language models. The names in `__all__` are public; all else is internal."""

import importlib
from typing import TYPE_CHECKING, Any

from anon_jax.errors import UserError

if TYPE_CHECKING:
    from anon_jax.anonymization.matching import match_guess
    from anon_jax.api import Anonymizer, load_model

__all__ = ["Anonymizer", "UserError", "load_model", "match_guess"]
_MODULES = dict.fromkeys(["Anonymizer", "load_model"], "anon_jax.api")
_MODULES["match_guess"] = "anon_jax.anonymization.matching"


def __getattr__(name: str) -> Any:
    """Imports JAX on first use, so that `anon-jax --help` does not wait for it."""
    if name in _MODULES:
        return getattr(importlib.import_module(_MODULES[name]), name)
    raise AttributeError(f"module 'anon_jax' has no attribute {name!r}")
