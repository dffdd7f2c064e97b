"""Reads features off a text, with public rules and models."""

import dataclasses
import json
import re
from collections.abc import Callable, Sequence

import numpy as np

from anon_jax.inference.batching import Apart
from anon_jax.inference.local import LocalModel
from anon_jax.inference.text_encoder import TextEncoder
from anon_jax.synthesis.schema import OTHER, Features, Field, Schema

SUMMARY = "summary"
_MOST_CHARACTERS = 4000  # Of a text that a model is shown.
_SHARED_ROW = 1024  # Tokens. Every row repeats the list of values, which could fill a shorter one.
_SUMMARIZE = "Say in one short sentence what the user's text is about."
_EXTRACT = (
    "Extract these fields from the user's text, as JSON. Give a value only if the text says so in its own"
    ' words. Never infer one. If the text does not mention it, give "unknown".'
)
_EMPTY, _UNKNOWN = "N/A", "unknown"
_BLANK = (OTHER, _UNKNOWN, "not stated", "unspecified", "none", "n/a")

# For each text, a value for each field.
Reader = Callable[[Sequence[str], Schema], list[Features]]


def extract(texts: Sequence[str], fields: Schema, reader: Reader) -> list[Features]:
    """By a field's rules where it has any, and otherwise by `reader`."""
    open_fields = tuple(field for field in fields if not field.rules)
    read = reader(texts, open_fields) if open_fields else [{}] * len(texts)
    return [
        {field.name: field.from_rules(text) if field.rules else found[field.name] for field in fields}
        for text, found in zip(texts, read, strict=True)
    ]


def by_options(model: LocalModel, apart: bool = True) -> Reader:
    """A model that follows instructions is shown the values, and any other continues each field's stem.

    A private label needs `apart`. Without it texts share rows and a system prompt, which is faster.
    """
    unpadded = dataclasses.replace(model, batching=Apart(row_length=1))
    if apart:
        model = dataclasses.replace(model, batching=Apart(**vars(model.batching)))
    elif not model.batching.row_length:
        model = dataclasses.replace(
            model, batching=dataclasses.replace(model.batching, row_length=_SHARED_ROW)
        )

    def read(texts: Sequence[str], fields: Schema) -> list[Features]:
        distinct = list(dict.fromkeys(text[:_MOST_CHARACTERS] for text in texts))
        rows = (_from_list if _follows(unpadded, fields) else _from_stems)(model, distinct, fields)
        found = dict(zip(distinct, rows, strict=True))
        return [found[text[:_MOST_CHARACTERS]] for text in texts]

    return read


def by_embedding(encoder: TextEncoder) -> Reader:
    """The value whose sentence lies nearest to the text. It gives the catch-all only if there is no other."""

    def read(texts: Sequence[str], fields: Schema) -> list[Features]:
        vectors = encoder.embed(texts)
        nearest = {
            f.name: (
                vectors @ encoder.embed([f"{_stem(f)} {v}." for v in f.values[:-1] or f.values]).T
            ).argmax(1)
            for f in fields
        }
        return [{f.name: f.values[nearest[f.name][i]] for f in fields} for i in range(len(texts))]

    return read


def summaries(model: LocalModel, texts: Sequence[str]) -> list[Features]:
    """One at a time: in a batch, the other texts would set its shape, and so its rounding."""
    prompts = (
        [{"role": "system", "content": _SUMMARIZE}, {"role": "user", "content": text[:_MOST_CHARACTERS]}]
        for text in texts
    )
    return [{SUMMARY: " ".join(model.generate([p], max_new_tokens=40)[0].text.split())} for p in prompts]


def _follows(model: LocalModel, fields: Schema) -> bool:
    """Whether it leaves most fields of an empty text blank. Small models copy each list's first value."""
    if len(_instruction(fields)) > _MOST_CHARACTERS:
        return False
    (found,) = _from_list(model, [_EMPTY], fields)
    return 2 * sum(value.casefold() in _BLANK for value in found.values()) > len(found)


def _from_list(model: LocalModel, texts: Sequence[str], fields: Schema) -> list[Features]:
    """The likeliest answer. The catch-all also gets "unknown", without which models guess."""
    system = {"role": "system", "content": _instruction(fields)}
    prompts = [
        [system, {"role": "user", "content": text}, {"role": "assistant", "content": f"{{{_quote(f.name)}:"}]
        for text in texts
        for f in fields
    ]
    each = iter(model.score(prompts, [_openings(_answers(f)) for f in fields] * len(texts)))

    def best(field: Field, scores: np.ndarray) -> str:
        last = len(field.values) - 1
        return field.values[int(np.argmax([*scores[:last], np.logaddexp.reduce(scores[last:])]))]

    return [{f.name: best(f, next(each)) for f in fields} for _ in texts]


def _from_stems(model: LocalModel, texts: Sequence[str], fields: Schema) -> list[Features]:
    """The value whose log-probability the text raises most above that after no text."""

    def scores(given: Sequence[str]) -> list[np.ndarray]:
        prompts = [
            [{"role": "user", "content": text}, {"role": "assistant", "content": _stem(f)}]
            for text in given
            for f in fields
        ]
        return model.score(prompts, [[f" {value}" for value in f.values] for f in fields] * len(given))

    priors, each = scores([_EMPTY]), iter(scores(texts))
    return [
        {
            f.name: f.values[int((next(each) - prior).argmax())]
            for f, prior in zip(fields, priors, strict=True)
        }
        for _ in texts
    ]


def _instruction(fields: Schema) -> str:
    lines = [
        f"{_quote(f.name)}: {' | '.join(_answers(f))}" + (f" ({f.stem} ...)" if f.stem else "")
        for f in fields
    ]
    return "\n".join([_EXTRACT, *lines])


def _answers(field: Field) -> list[str]:
    is_listed = any(value.casefold() == _UNKNOWN for value in field.values)
    return [_quote(value) for value in (field.values if is_listed else (*field.values, _UNKNOWN))]


def _openings(answers: Sequence[str]) -> list[str]:
    """The fewest words of each answer that begin no other. The rest would cost tokens and decide nothing."""

    def opening(answer: str) -> str:
        starts = (answer[: word.end()] for word in re.finditer(r"\w+", answer))
        return next((s for s in starts if sum(other.startswith(s) for other in answers) == 1), answer)

    return [f" {opening(answer)}" for answer in answers]


def _quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def _stem(field: Field) -> str:
    return field.stem or f"The {field.name.replace('_', ' ')} is"
