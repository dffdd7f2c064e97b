"""Teaches the model to write a text given its features."""

import dataclasses

from anon_jax.errors import require, require_choice
from anon_jax.experiment.dp.budgeting import Spend
from anon_jax.experiment.graph import Graph, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages.actg_arl import features, label
from anon_jax.experiment.stages.private import PrivateTraining
from anon_jax.experiment.stages.training import ModelStage
from anon_jax.synthesis import corpus
from anon_jax.synthesis.generator import Generator


@dataclasses.dataclass(frozen=True)
class GeneratorStage(ModelStage, PrivateTraining):
    """A text is cut at `max_length` tokens, which is also the most that the generator writes."""

    method: str = "dpft"  # Or prompt: train nothing, and ask the model for a text with those features.

    def __post_init__(self) -> None:
        super().__post_init__()
        require_choice("method", self.method, ["dpft", "prompt"])
        require(self.max_length > 0, "max_length must be positive")

    def spend(self, settings: Settings) -> Spend | None:
        return self.sgd_spend(settings.privacy) if self.method == "dpft" else None

    def declare(self, earlier: Graph, name: str) -> Node:
        reads = [
            earlier.last(Product.FEATURES, Use.OPEN, name, "features"),
            earlier.last(Product.SCHEMA, Use.OPEN, name, "label"),
        ]
        if self.method == "dpft":
            reads.append(earlier.last(Product.LABELS, Use.NOISED, name, "label"))
        return Node(
            reads=tuple(reads),
            loads=(earlier.latest,),
            produces=(Product.MODEL, Product.GENERATOR),
            ignores=("anonymizer",),
        )

    def check(self, run: Run, name: str) -> None:
        require(
            self.method == "dpft" or run.settings.corpus.description, "prompting needs corpus.description"
        )

    def run(self, run: Run, name: str) -> None:
        settings, policy = run.settings.corpus, self.policy(run)
        instructed = settings.description if self.method == "prompt" else ""
        made = Generator(
            label.schema_of(run),
            features.pool_of(run),
            self.max_length,
            settings.heading,
            instructed,
        )
        model = policy.model
        if not instructed:
            units = [
                [made.example(policy.tokenizer, row["features"], row["text"]) for row in unit]
                for unit in corpus.by_unit(label.rows_of(run, name))
            ]
            model = self.train_units(run, name, policy, units)
        self.save(run, name, model, made.save)
