"""What a method is given, and what it gives back."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Annotated, Any, NamedTuple, Protocol

from anon_jax.anonymization.rewriter import PromptTemplate, Rewrite
from anon_jax.data.records import Record, Round
from anon_jax.inference.language_model import LanguageModel
from anon_jax.inference.tagger import Tagger
from anon_jax.inference.text_encoder import TextEncoder

# The type of a setting that names a language model, which is then checked, planned for and tracked.
# In a recipe it may name an earlier stage, the starting model, or the one that the stages so far have left.
ModelName = Annotated[str, "language model"]
UNTRAINED, LATEST = "untrained", "latest"


@dataclasses.dataclass(frozen=True)
class Kit:
    """Models by name. An empty name is the default model."""

    model: Callable[[str], LanguageModel]
    template: Callable[[str], PromptTemplate]
    encoder: Callable[[str], TextEncoder]
    finder: Callable[[str], Tagger]
    attributes: tuple[str, ...]  # To hide.
    seed: int = 0
    teaching: bool = False  # The texts are training data: labels may be used, and `memory` may change.
    memory: dict[str, Any] = dataclasses.field(default_factory=dict)  # What a method has learned, as JSON.


class Trajectory(NamedTuple):
    """The original, then each rewrite. The last is the result, unless there is a reason to withhold it."""

    rounds: tuple[Round, ...]
    reason: str | None = None

    @classmethod
    def of(cls, text: str, result: Rewrite) -> "Trajectory":
        return cls((Round(text),), result.reason) if result.reason else cls((Round(text), Round(result.text)))

    def after(self, rounds: int | None = None) -> Rewrite:
        if self.reason:
            return Rewrite("", "withheld", self.reason)
        text = self.rounds[: None if rounds is None else rounds + 1][-1].text
        return Rewrite(text, "unchanged" if text.split() == self.rounds[0].text.split() else "rewritten")


class Method(Protocol):
    """A frozen dataclass of settings."""

    def run(self, records: Sequence[Record], kit: Kit) -> list[Trajectory]: ...
