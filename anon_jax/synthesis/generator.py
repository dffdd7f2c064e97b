"""A generator's prompt, and the feature rows that it is asked for. Its model's folder holds both."""

import collections
import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from etils import epath

from anon_jax.errors import UserError, require, require_choice
from anon_jax.files import user_files
from anon_jax.inference.language_model import LanguageModel
from anon_jax.inference.sampling import Sampling
from anon_jax.runtime import storage
from anon_jax.synthesis import schema as schemas
from anon_jax.synthesis.schema import Features, Schema
from anon_jax.tokens.chat import ChatTokenizer, Prompt
from anon_jax.tokens.packing import Example

FORMAT = 1
FILE_NAME = "generator.json"


@dataclasses.dataclass(frozen=True)
class SamplingSettings:
    temperature: float = 1.0  # Of sampling.
    top_p: float = 0.95  # Of sampling.

    def __post_init__(self) -> None:
        Sampling(self.temperature, 0, self.top_p)

    def options(self) -> dict[str, Any]:
        return {"temperature": self.temperature, "top_p": self.top_p}


@dataclasses.dataclass(frozen=True)
class Generator:
    schema: Schema  # Empty for free summaries, and for no features.
    pool: Sequence[tuple[Features, int]]  # Rows from the feature generator, and how often each came.
    max_tokens: int
    heading: str = ""  # See `Corpus`.
    instructed: str = ""  # For a model that was not trained: the description of a text.

    def prompt(self, features: Features) -> Prompt:
        lines = "".join(f"{name.replace('_', ' ')}: {value}\n" for name, value in features.items())
        if self.instructed:
            wanted = f" It must fit these facts:\n{lines}" if lines else " "
            return [
                {"role": "user", "content": f"Write {self.instructed}.{wanted}Reply with the text alone."}
            ]
        if self.heading:
            known = ", ".join(value for value in features.values() if user_files.fold(value) != schemas.OTHER)
            return f"{self.heading} ({known}):" if known else f"{self.heading}:"
        return f"{lines}Text:"

    def example(self, tokenizer: ChatTokenizer, features: Features, text: str) -> Example:
        """A long text is cut, and then has no end token."""
        prompt = self.prompt(features)
        target = tokenizer.encode_reply(prompt, text if self.instructed else f" {text}")
        return Example(tokenizer.encode(prompt), target[: self.max_tokens])

    def rows(self, count: int, seed: Sequence[int], fixed: Mapping[str, str] | None = None) -> list[Features]:
        """Drawn from the rows of the pool that agree with `fixed` on the most fields."""
        fixed = dict(self._spelled(name, value) for name, value in (fixed or {}).items())
        agreement = np.array([sum(row[name] == fixed[name] for name in fixed) for row, _ in self.pool])
        weights = np.array([weight for _, weight in self.pool]) * (agreement == agreement.max())
        drawn = np.random.default_rng(seed).choice(len(weights), count, p=weights / weights.sum())
        return [self.pool[index][0] | fixed for index in drawn]

    def write(
        self, model: LanguageModel, rows: Sequence[Features], sampling: SamplingSettings, seed: int
    ) -> list[str]:
        prompts = [self.prompt(row) for row in rows]
        replies = model.generate(prompts, max_new_tokens=self.max_tokens, seed=seed, **sampling.options())
        return [reply.text.strip() for reply in replies]

    def save(self, folder: Path | epath.Path) -> None:
        content: dict[str, Any] = {"format": FORMAT} | vars(self)
        content["schema"] = schemas.to_json(self.schema) if self.schema else None
        storage.write(folder / FILE_NAME, json.dumps(content).encode())

    @classmethod
    def load(cls, folder: Path | epath.Path) -> "Generator":
        require((file := folder / FILE_NAME).exists(), "this model is no generator of synthetic text")
        content = storage.read_versioned(file, FORMAT)
        del content["format"]
        try:
            content["schema"] = schemas.from_json(content["schema"]) if content["schema"] else ()
            return cls(**content)
        except (KeyError, TypeError):
            raise UserError(f"{file} is damaged") from None

    def _spelled(self, name: str, value: str) -> tuple[str, str]:
        require(self.schema, "this generator has no fields to fix")
        fields = {user_files.fold(field.name): field for field in self.schema}
        require_choice("field", user_files.fold(name), fields)
        values = {user_files.fold(known): known for known in fields[user_files.fold(name)].values}
        require_choice(f"value of {name}", user_files.fold(value), values)
        return fields[user_files.fold(name)].name, values[user_files.fold(value)]


def pooled(rows: Sequence[Features]) -> list[tuple[Features, int]]:
    return [
        (dict(row), count) for row, count in collections.Counter(tuple(r.items()) for r in rows).most_common()
    ]
