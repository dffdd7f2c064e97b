"""Anonymization as a task for RL: weighted reward terms, and guards that no score can outweigh."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from anon_jax.anonymization import checks, rewards, rewriter
from anon_jax.data.records import Record
from anon_jax.errors import require
from anon_jax.inference.language_model import Completion, LanguageModel
from anon_jax.tokens.chat import Prompt
from anon_jax.training.grpo import Rewards

# Every term of a rewrite that fails a guard. Terms run from 0 to 1, so it ranks below all valid ones.
INVALID = -0.1


@dataclasses.dataclass(frozen=True)
class Anonymization:
    """A `grpo.Environment` over records. If a record's text has been attacked, its prompt says so."""

    template: rewriter.PromptTemplate
    policy: LanguageModel
    context: rewards.Context

    def prompt(self, item: Record) -> Prompt:
        return self.template.prompt(
            item.text, self.template.notes(item.rounds[0].findings or ()) if item.rounds else ""
        )

    def token_limit(self, item: Record) -> int:
        return rewriter.token_limit(self.policy, item.text)

    def rewards(self, items: Sequence[Record], replies: Sequence[Completion], seed: int) -> Rewards:
        context, settings = self.context._replace(seed=seed), self.context.settings
        valid = [i for i, pair in enumerate(zip(items, replies, strict=True)) if self._passes(*pair)]
        values, metrics = np.full((len(settings.terms), len(items)), INVALID), {}
        records, texts = [items[i] for i in valid], [replies[i].text.strip() for i in valid]
        for row, name in enumerate(settings.terms if valid else ()):
            scores = np.array(rewards.term(name)(records, texts, context))
            in_range = scores.shape == (len(valid),) and ((scores >= 0) & (scores <= 1 + 1e-6)).all()
            require(in_range, f"the reward term {name!r} must give each rewrite one score from 0 to 1")
            values[row, valid], metrics[name] = scores, float(scores.mean())
        if "judge" in settings.terms and settings.judge_floor:
            values[:, values[settings.terms.index("judge")] == 0] = INVALID
        return Rewards(
            values, np.array(settings.weights), {"invalid": float((values[0] < 0).mean())} | metrics
        )

    def _passes(self, record: Record, reply: Completion) -> bool:
        settings, text = self.context.settings, reply.text.strip()
        low, high = settings.length_band
        return (
            checks.failure(record.text, reply) is None
            and low <= len(text.split()) / len(record.text.split()) <= high
            and rewards.mean_utility([record], [text], self.context)[0] >= settings.utility_floor
            and not (settings.forbid_invention and checks.invents(record.text, text))
            and not checks.appeals(record.text, text)
        )
