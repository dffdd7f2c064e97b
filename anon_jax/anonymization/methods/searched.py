"""One pass with a prompt that a search found."""

import dataclasses
from collections.abc import Sequence

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import ModelName, Trajectory
from anon_jax.anonymization.prompt_search import front
from anon_jax.data.records import Record
from anon_jax.errors import require


@dataclasses.dataclass(frozen=True)
class Searched:
    prompts: str = ""  # The file, its folder, or a search stage.
    point: str = front.BEST  # Or "seed", or a number.
    model: ModelName = ""  # The rewriter. Empty is the search stage's, or the default model.

    def __post_init__(self) -> None:
        require(self.prompts, "name the file, with prompts=FILE")
        require(
            self.point in (front.BEST, front.SEED) or self.point.isdigit(),
            "point must be best, seed or a number",
        )

    def template(self) -> rewriter.PromptTemplate:
        return front.Front.load(self.prompts).choose(self.point)

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        texts = [record.text for record in records]
        return list(
            map(Trajectory.of, texts, rewriter.rewrite(context.model(self.model), self.template(), texts))
        )
