"""Lists, and `NAME key=value ...`, as they are written on a command line and in configs."""

import shlex
from collections.abc import Mapping
from typing import Any

from anon_jax.errors import UserError, require

_QUOTES = ("'", '"')
_CLOSERS = {"'": "'", '"': '"', "(": ")", "[": "]"}


def split(text: str, what: str) -> list[str]:
    """At the commas outside quotes and brackets. Those open only where a word or a value begins."""
    items, awaited = [""], list[str]()
    for previous, character in zip("," + text, text, strict=False):
        is_quoted = awaited and awaited[-1] in _QUOTES
        if awaited and character == awaited[-1]:
            awaited.pop()
        elif character in _CLOSERS and previous in " =,(['\"" and not is_quoted:
            awaited.append(_CLOSERS[character])
        if character == "," and not awaited:
            items.append("")
        else:
            items[-1] += character
    require(not awaited, f"a quote or bracket is not closed in {what}")
    return [item.strip() for item in items]


def unquoted(item: str) -> str:
    return item[1:-1] if item.startswith(_QUOTES) and item[-1] == item[0] else item


def parse_list(text: str, what: str) -> list[str]:
    """a,b or (a, b) or ['a', 'b']"""
    items = split(text, what)
    if len(items) == 1 and items[0][:1] + items[0][-1:] in ("()", "[]"):
        items = split(items[0][1:-1], what)
    return [unquoted(item) for item in items if item]


def parse_settings(text: str, what: str) -> dict[str, str]:
    try:
        words = [word.partition("=") for word in shlex.split(text)]
    except ValueError:
        raise UserError(f"a quote is not closed in {what}") from None
    require(all(equals for _, equals, _ in words), f"write the settings of {what} as key=value")
    return {key: value for key, _, value in words}


def spell(value: Any) -> str:
    """As an override would give it."""
    if isinstance(value, list | tuple):
        return ",".join(_quoted(item) if "," in item else item for item in map(spell, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def spell_settings(settings: Mapping[str, Any]) -> str:
    return " ".join(f"{key}={shlex.quote(spell(value))}" for key, value in settings.items())


def _quoted(text: str) -> str:
    return f'"{text}"' if "'" in text else f"'{text}'"
