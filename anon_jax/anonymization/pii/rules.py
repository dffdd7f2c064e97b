"""What a user changes about masking: kinds that stay, other dates, and their own patterns and words."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import regex

from anon_jax.anonymization import spelling
from anon_jax.anonymization.pii import tagger_labels
from anon_jax.data.entities import Entity
from anon_jax.errors import UserError, require, require_choice

_OWN = "CUSTOM"
_LONGEST_PHRASE = 100  # Letters and digits.
_PATTERN_SECONDS = 10  # On one text.


@dataclasses.dataclass(frozen=True)
class Rules:
    kept: frozenset[str] = frozenset()
    dates: bool = False
    patterns: tuple[Any, ...] = ()
    always: spelling.Index[str] | None = None
    never: spelling.Index[str] | None = None

    @classmethod
    def named(
        cls,
        *,
        keep: Sequence[str] = (),
        dates: bool = False,
        patterns: Sequence[str] = (),
        always: Sequence[str] = (),
        never: Sequence[str] = (),
    ) -> "Rules":
        usual = [kind.lower() for kind in tagger_labels.KINDS if kind not in ("DATE", _OWN)]
        for kind in keep:
            require_choice("kind of identifier", kind.lower(), usual)
        compiled = tuple(_compiled(number, pattern) for number, pattern in enumerate(patterns, 1))
        lists = _index("always_mask", always), _index("never_mask", never)
        return cls(frozenset(map(str.upper, keep)), dates, compiled, *lists)

    def masks(self, kind: str) -> bool:
        return self.dates if kind == "DATE" else kind not in self.kept

    def own(self, text: str) -> Iterator[Entity]:
        """What the user's patterns and words match. Of a match with named groups, only those go."""
        for number, pattern in enumerate(self.patterns, 1):
            try:
                matches = list(pattern.finditer(text, timeout=_PATTERN_SECONDS))
            except TimeoutError:
                raise UserError(f"pattern {number} takes too long on a text; make it simpler") from None
            for match in matches:
                kinds = {name: name.upper() for name in pattern.groupindex if match.spans(name)} or {0: _OWN}
                for group, kind in kinds.items():
                    yield from (Entity(start, end, kind) for start, end in match.spans(group))
        yield from (Entity(*span, _OWN) for span in _listed(self.always, text))

    def spared(self, text: str) -> list[tuple[int, int]]:
        """Where the words stand that never go."""
        return _listed(self.never, text)


def _compiled(number: int, pattern: str) -> Any:
    """A pattern may spell private words, so an error gives only its number."""
    try:
        compiled = regex.compile(pattern, regex.MULTILINE)
    except regex.error as error:
        raise UserError(f"pattern {number} is no regular expression: {error.msg}") from None
    for name in compiled.groupindex:
        require_choice(f"kind, as a group's name in pattern {number},", name.upper(), tagger_labels.KINDS)
    return compiled


def _index(name: str, phrases: Sequence[str]) -> spelling.Index[str] | None:
    index = spelling.Index[str]()
    for number, phrase in enumerate(phrases, 1):
        if phrase.strip():
            key = spelling.key(spelling.View(phrase).text)
            require(
                0 < len(key) <= _LONGEST_PHRASE,
                f"{name}: entry {number} must have from 1 to {_LONGEST_PHRASE} letters or digits",
            )
            index.add(key, key)
    return index if phrases else None


def _listed(index: spelling.Index[str] | None, text: str) -> list[tuple[int, int]]:
    if not index:
        return []
    view = spelling.View(text)
    return [
        view.source(start, end) for start, end, _ in index.find(view.text, view.tokens(), lambda *_: True)
    ]
