"""What methods, tasks, attackers and reward terms are given."""

import dataclasses
from typing import Any, Protocol

from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.inference.language_model import LanguageModel
from anon_jax.inference.tagger import Tagger
from anon_jax.inference.text_encoder import TextEncoder


class Registry(Protocol):
    """Models by name, from `experiment.registry.ModelRegistry`. An empty name is the default model."""

    def model(self, name: str) -> LanguageModel: ...

    def template(self, name: str) -> PromptTemplate: ...

    def encoder(self, name: str) -> TextEncoder: ...

    def classifier(self, name: str) -> Tagger: ...


@dataclasses.dataclass(frozen=True)
class Context:
    """For one call of a method or a reward term."""

    models: Registry
    attributes: tuple[str, ...]  # To hide.
    seed: int = 0
    is_training: bool = False  # The texts are training data: labels may be used, and `memory` may change.
    memory: dict[str, Any] = dataclasses.field(default_factory=dict)  # What a method has learned, as JSON.

    def model(self, name: str) -> LanguageModel:
        return self.models.model(name)

    def encoder(self, name: str) -> TextEncoder:
        return self.models.encoder(name)
