"""What a method is given, and what it gives back."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Protocol

from anon_jax.anonymization.context import Context
from anon_jax.anonymization.rewriter import Rewrite
from anon_jax.data.records import Record, Round

# The type of a setting that names a language model, which is then checked, planned for and tracked.
# In a recipe it may name an earlier stage, the starting model, or the one that the stages so far have left.
ModelName = Annotated[str, "language model"]
UNTRAINED, LATEST = "untrained", "latest"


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

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]: ...
