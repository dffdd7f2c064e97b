"""One pass through a model: with its own prompt, with a given one, or as a paraphrase."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import ModelName, Trajectory
from anon_jax.data.records import Record
from anon_jax.errors import require

_PARAPHRASE = {
    "instruction": "Say the user's text again in other words. Reply with the new text alone.",
    "examples": (
        "The bus was late again, so I walked home in the rain.",
        "I went home on foot through the rain, as the bus had once more failed to come on time.",
    ),
}


@dataclasses.dataclass(frozen=True)
class OnePass:
    model: ModelName = ""  # The rewriter. Empty is the default model.
    instruction: str = ""  # Empty is the model's own, or a generic one if it was not trained to rewrite.

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        changes = {"instruction": self.instruction} if self.instruction else {}
        return _once(records, context, self.model, changes)


@dataclasses.dataclass(frozen=True)
class Paraphrase:
    model: ModelName = ""  # The rewriter. Empty is the default model.

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        return _once(records, context, self.model, _PARAPHRASE)


@dataclasses.dataclass(frozen=True)
class DpPrompt:
    """A paraphrase drawn with logits clipped to [low, high], at temperature 2 (high - low) / epsilon.

    Each token is then an exponential mechanism, so a reply of n tokens spends n epsilon. This is a baseline
    and claims no guarantee: its seed is known, and the pieces and their length limits follow the text.
    """

    model: ModelName = ""  # The rewriter. Empty is the default model.
    epsilon: float = 100.0  # For each token.
    # Logits are clipped to at least this. The range suits SmolLM2, whose top logit is mostly from 18 to 35.
    low: float = -10.0
    high: float = 40.0  # Logits are clipped to at most this.

    def __post_init__(self) -> None:
        require(self.epsilon > 0 and self.low < self.high, "epsilon must be above 0, and low below high")

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        sampling = {
            "temperature": 2 * (self.high - self.low) / self.epsilon,
            "logit_range": (self.low, self.high),
        }
        # Noise is its purpose, so a garbled reply is its result and no failure.
        return _once(records, context, self.model, _PARAPHRASE, checked=False, seed=context.seed, **sampling)


def _once(
    records: Sequence[Record], context: Context, model: str, changes: dict[str, Any], **options: Any
) -> list[Trajectory]:
    texts, template = (
        [record.text for record in records],
        dataclasses.replace(context.models.template(model), **changes),
    )
    return list(map(Trajectory.of, texts, rewriter.rewrite(context.model(model), template, texts, **options)))
