"""The page of `anonymize --report`: which words gave away what, and what changed."""

import importlib.resources
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2

from anon_jax.anonymization import identifiers
from anon_jax.anonymization.guard import Guard, Result
from anon_jax.experiment import page

MOST_TEXTS = 100
_MOST_EXPLAINED = 5000  # Characters of each.


def render(guard: Guard, rows: Iterable[tuple[str, str, Result]], counts: Mapping[str, int]) -> bytes:
    """Each row is a place, a text and its result."""
    template = importlib.resources.files(__package__).joinpath("explanation.html").read_text(encoding="utf-8")
    texts: list[dict[str, Any]] = [
        {
            "place": place,
            "result": result,
            "marked": _marked(guard, text) if result.leakage_before is not None else [(text, "")],
            "changed": page.changes(text, None if result.reason else result.text)[1],
        }
        for place, text, result in rows
    ]
    content = jinja2.Template(template, autoescape=True).render(
        texts=texts,
        counts=counts,
        limit=guard.editor.tradeoff.limit,
        hidden=guard.editor.hide,
        most=_MOST_EXPLAINED,
    )
    return content.encode(errors="replace")


def _marked(guard: Guard, text: str) -> list[tuple[str, str]]:
    """The text as runs, each with what it gives away."""
    masked = identifiers.mask(text, guard.tag([text])[0])
    spans = [(found.start, found.end, found.label.strip("[]")) for found in masked.found]
    spans += [(cue.start, cue.end, cue.secret.name) for cue in guard.explain(text[:_MOST_EXPLAINED])]
    runs, done = [], 0
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            runs += [(text[done:start], ""), (text[start:end], label)]
            done = end
    return [*runs, (text[done:], "")]
