"""JSON values that are written back as they were read, long numbers included."""

import json
from typing import Any

from anon_jax.errors import UserError


class _Number(float):
    """A float that keeps its spelling, so that 0.10000000000000000001 and 1e999 are written back as read."""

    def __init__(self, spelling: str) -> None:
        self.spelling = spelling


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise KeyError
    return fields


DECODER = json.JSONDecoder(object_pairs_hook=_unique, parse_float=_Number)
FAULTS = (KeyError, ValueError, RecursionError)

_ENCODER = json.JSONEncoder(ensure_ascii=False, default=str)  # Parquet also has decimals and bytes.


def cause(fault: Exception) -> str:
    """What one of `FAULTS` means."""
    if isinstance(fault, json.JSONDecodeError):
        return fault.msg.removesuffix(" at")
    if isinstance(fault, KeyError):
        return "an object has a duplicate key"
    return "a number is too long or the nesting too deep"


def load(text: str, where: str, hint: str) -> Any:
    try:
        return DECODER.decode(text)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        why = f"invalid JSON at {line}character {error.colno} ({cause(error)})"
    except FAULTS as error:
        why = cause(error)
    # The decoder's error holds the whole text, and `raise ... from None` would keep it in `__context__`.
    raise UserError(f"{where}: {why}; {hint}")


def dump(value: Any) -> str:
    """One line. It takes one frame for each level of nesting, so it can write whatever was read."""
    if isinstance(value, dict):
        members = map("{}: {}".format, map(dump, map(str, value)), map(dump, value.values()))
        return "{" + ", ".join(members) + "}"
    if isinstance(value, list | tuple):
        return "[" + ", ".join(map(dump, value)) + "]"
    return value.spelling if isinstance(value, _Number) else _ENCODER.encode(value)


def encoded(text: str) -> bytes:
    """UTF-8 has no lone surrogates. Python's escape for one is also JSON's."""
    return text.encode(errors="backslashreplace")
