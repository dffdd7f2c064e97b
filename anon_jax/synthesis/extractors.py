"""Reads features off a text, with public rules and models."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from anon_jax.inference.batching import Apart
from anon_jax.inference.local import LocalModel
from anon_jax.inference.text_encoder import TextEncoder
from anon_jax.synthesis.schema import Features, Field, Schema
from anon_jax.tokens.chat import Prompt

SUMMARY = "summary"
_MOST_CHARACTERS = 4000  # Of a text that a model is shown.
_SUMMARIZE = "Say in one short sentence what the user's text is about."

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
    """The value whose log-probability the text raises most above that after no text.

    A private label needs `apart`. Without it texts share rows and a system prompt, which is faster.
    """
    if apart:
        model = dataclasses.replace(model, batching=Apart(**vars(model.batching)))

    def read(texts: Sequence[str], fields: Schema) -> list[Features]:
        def scores(distinct: Sequence[str]) -> list[np.ndarray]:
            prompts = [_prompt(text, field) for text in distinct for field in fields]
            return model.score(prompts, [[f" {value}" for value in f.values] for f in fields] * len(distinct))

        distinct = list(dict.fromkeys(text[:_MOST_CHARACTERS] for text in texts))
        priors, each = scores(["N/A"]), iter(scores(distinct))
        found = {
            text: {
                f.name: f.values[int((next(each) - p).argmax())] for f, p in zip(fields, priors, strict=True)
            }
            for text in distinct
        }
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


def _stem(field: Field) -> str:
    return field.stem or f"The {field.name.replace('_', ' ')} is"


def _prompt(text: str, field: Field) -> Prompt:
    return [{"role": "user", "content": text}, {"role": "assistant", "content": _stem(field)}]
