"""The page of `anonymize --report`: which words gave away what, and what changed."""

import importlib.resources
from collections.abc import Iterable, Mapping
from typing import Any

import jinja2

from anon_jax.anonymizer.pipeline import Pipeline, Result
from anon_jax.reports import html

MOST_TEXTS = 100


def render(pipeline: Pipeline, rows: Iterable[tuple[str, str, Result]], counts: Mapping[str, int]) -> bytes:
    """Each row is a place, a text and its result."""
    template = importlib.resources.files(__package__).joinpath("explanation.html").read_text(encoding="utf-8")
    texts: list[dict[str, Any]] = [
        {
            "place": place,
            "result": result,
            "marked": [(text, "")] if result.reason else _marked(pipeline, text, result),
            "changed": html.changes(text, None if result.reason else result.text)[1],
        }
        for place, text, result in rows
    ]
    content = jinja2.Template(template, autoescape=True).render(
        texts=texts,
        counts=counts,
        hidden=pipeline.finder.hiding.hide,
    )
    return content.encode(errors="replace")


def _marked(pipeline: Pipeline, text: str, result: Result) -> list[tuple[str, str]]:
    """The text as runs, each with what it gives away."""
    (cues,) = pipeline.cues([text], [result.spans])
    spans = [(start, end, label.strip("[]")) for start, end, label in result.spans]
    spans += [(cue.start, cue.end, f"{cue.attribute} {cue.probability:.2f}") for cue in cues]
    runs, done = [], 0
    for start, end, label in sorted(spans, key=lambda span: (span[0], -span[1])):
        if start >= done:
            runs += [(text[done:start], ""), (text[start:end], label)]
            done = end
    return [*runs, (text[done:], "")]
