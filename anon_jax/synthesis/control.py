"""Anchored RL's task: the reward is the number of requested fields that an extractor finds in the text.

It sees only synthetic feature rows and the generator's own samples, so it costs no privacy.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np

from anon_jax.inference.language_model import Completion, LanguageModel
from anon_jax.synthesis import extractors
from anon_jax.synthesis.generator import Generator, SamplingSettings
from anon_jax.synthesis.schema import Features
from anon_jax.tokens.chat import Prompt
from anon_jax.training.grpo import Rewards


@dataclasses.dataclass(frozen=True)
class Control:
    """A `grpo.Environment` over feature rows."""

    generator: Generator
    reader: extractors.Reader  # For the fields that have no rules.

    def prompt(self, item: Features) -> Prompt:
        return self.generator.prompt(item)

    def token_limit(self, item: Features) -> int:
        return self.generator.max_tokens

    def rewards(self, items: Sequence[Features], replies: Sequence[Completion], seed: int) -> Rewards:
        """An empty or cut-off text earns nothing."""
        fields = tuple(field for field in self.generator.schema if field.scored)
        found = extractors.extract([reply.text for reply in replies], fields, self.reader)
        hits = [sum(item[name] == row[name] for name in row) for item, row in zip(items, found, strict=True)]
        values = np.array(hits) * [reply.finished and bool(reply.text.strip()) for reply in replies]
        return Rewards(
            values[None].astype(float), np.ones(1), {"followed": float(values.mean() / len(fields))}
        )

    def anchors(
        self,
        model: LanguageModel,
        rows: Sequence[Features],
        best_of: int,
        sampling: SamplingSettings,
        seed: int,
    ) -> list[tuple[Features, str]]:
        """For each row, the first of `best_of` samples with the highest reward, unless that is 0."""
        prompts, limit = [self.prompt(row) for row in rows], self.generator.max_tokens
        replies = model.generate(
            prompts, max_new_tokens=limit, samples=best_of, seed=seed, **sampling.options()
        )
        scores = self.rewards([row for row in rows for _ in range(best_of)], replies, seed).total
        best = np.arange(len(rows)) * best_of + scores.reshape(-1, best_of).argmax(1)
        return [(row, replies[i].text.strip()) for row, i in zip(rows, best, strict=True) if scores[i]]
