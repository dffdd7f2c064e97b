"""The parts of a text that are never edited and never count as cues: code, markup and placeholders."""

import re

from anon_jax.anonymization import labels, pieces
from anon_jax.anonymization.pieces import Span
from anon_jax.anonymization.pii import identifiers

# A fence that is never closed makes no block, and a backtick typed for an apostrophe opens no code, so that
# neither can shield the prose after it.
_CODE = r"^[ \t]*(?P<fence>```|~~~)[^`\n]*\n(?s:.*?)^[ \t]*(?P=fence)|(?<!\w)`[^`\n]{1,200}`"
_HTML = r"</?[a-z][a-z0-9]*(?:\s+[\w-]+=(?:\"[^\"<>\n]*\"|'[^'<>\n]*'))*\s*/?>|&\#?\w{2,8};"
_TAGS = "|".join(name.upper() for name in (*labels.CUE_ATTRIBUTES, "other_language"))
_PLACEHOLDER = rf"{identifiers.PLACEHOLDER.pattern}|\[(?:{_TAGS})\]"
_LINE_START = r"^[ \t]*(?:(?:[-*+>•]|\#{1,6}|[0-9]{1,2}[.)])[ \t]+)+"
_VERBATIM = re.compile("|".join([_CODE, _HTML, _PLACEHOLDER, _LINE_START]), re.MULTILINE)
_LEADING = re.compile(_LINE_START, re.MULTILINE)
_SIGNS = re.compile(r"[*_`{}\[\]<>|]")


def spans(text: str) -> list[Span]:
    return [found.span() for found in _VERBATIM.finditer(text)]


def code(text: str) -> list[str]:
    return [found[0] for found in re.finditer(_CODE, text, re.MULTILINE)]


def blanked(text: str) -> str:
    """Every other character keeps its place."""
    found = spans(text)
    return pieces.join(text, found, [" " * (end - start) for start, end in found])


def after_bullet(text: str, span: Span) -> Span:
    """A sentence without the bullet, number or heading sign that opens its line."""
    leading = _LEADING.match(text, text.rfind("\n", 0, span[0]) + 1, span[1])
    return (max(span[0], leading.end()), span[1]) if leading else span


def is_intact(original: str, rewrite: str) -> bool:
    def parts(text: str) -> list[str]:
        return [text[start:end] for start, end in spans(text)] + _SIGNS.findall(blanked(text))

    return parts(original) == parts(rewrite)
