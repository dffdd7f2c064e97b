"""Puts the originals back in place of placeholders, also where a model has respelled those."""

import re
from collections.abc import Mapping

from anon_jax.anonymization.pii import tagger_labels

_NAME = rf"(?:{'|'.join(tagger_labels.KINDS)}|ORGANIZATION)"
_UNDERSCORE, _NUMBER = r"\\{0,2}_", "[0-9]{1,12}"  # Markdown escapes it, and JSON escapes that.
_INSIDE = rf" ?{_NAME}(?:{_UNDERSCORE}|[ -])?{_NUMBER} ?"
# With neither brackets nor an underscore, most are ordinary words, such as "case 1".
_BARE = rf"{_NAME}{_UNDERSCORE}{_NUMBER}|(?-i:PERSON|Person) ?{_NUMBER}"
_RESPELLED = re.compile(
    rf"\\{{1,2}}\[{_INSIDE}\\{{1,2}}\]|\[{_INSIDE}\]"
    rf"|(?<![^\W_])(?<![^\W_]_)(?:{_BARE})(?!_?[^\W_]|[.,][0-9])",
    re.IGNORECASE,
)


def placeholders(text: str) -> list[str]:
    """Each that `restore` would look up, in its proper spelling."""
    return [*map(_proper, _RESPELLED.findall(text))]


def restore(text: str, originals: Mapping[str, str]) -> str:
    """A placeholder that has no original stays as it is."""
    return _RESPELLED.sub(lambda match: originals.get(_proper(match[0]), match[0]), text)


def _proper(written: str) -> str:
    kind, number = re.findall(r"[^\W\d_]+|\d+", written.upper())
    return f"[{kind.replace('IZATION', 'ISATION')}_{number}]"
