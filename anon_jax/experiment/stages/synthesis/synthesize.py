"""Draws synthetic text from the run's latest generator."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.experiment.graph import RANDOM, Graph, Node, Product
from anon_jax.experiment.run import Run
from anon_jax.inference.language_model import LanguageModel
from anon_jax.privacy.statement import Statement
from anon_jax.runtime import hosts, storage
from anon_jax.synthesis import generator
from anon_jax.synthesis.generator import Generator, SamplingSettings

FILE_NAME = "synthetic.jsonl"
MOST_TEXTS = 10**6


@dataclasses.dataclass(frozen=True)
class SynthesizeStage(SamplingSettings):
    count: int = 1000  # Synthetic texts.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 < self.count <= MOST_TEXTS, f"count must be from 1 to {MOST_TEXTS:,}")

    def declare(self, earlier: Graph, name: str) -> Node:
        return Node(
            reads=(), loads=(earlier.latest,), produces=(Product.SYNTHETIC,), ignores=("anonymizer", "corpus")
        )

    def check(self, run: Run, name: str) -> None:
        starting_generator(run, name)

    def run(self, run: Run, name: str) -> None:
        made, model = Generator.load(loading.folder_of(run.latest)), run.models.local_model(run.latest)
        release(run, name, self.draw(made, model, run.settings.seed))

    def summary(self, run: Run, name: str) -> str:
        return f"{name}: the synthetic text is in {run.workdir.folder(name) / FILE_NAME}"

    def draw(
        self, made: Generator, model: LanguageModel, seed: int, fixed: Mapping[str, str] | None = None
    ) -> list[dict[str, str]]:
        rows = made.rows(self.count, [seed, 0], fixed)
        return [
            {"text": text} | row for text, row in zip(made.write(model, rows, self, seed), rows, strict=True)
        ]


def starting_generator(run: Run, name: str) -> Generator | None:
    """The starting model's, if no stage before `name` makes one."""
    if run.graph.producers(Product.GENERATOR):
        return None
    is_one = (
        run.settings.model.source != RANDOM and (loading.files_of(run.start) / generator.FILE_NAME).exists()
    )
    require(is_one, f"{name} needs a generator stage before it, or a generator as model.source")
    return Generator.load(loading.files_of(run.start))


def stamped(rows: Sequence[Mapping[str, Any]], statement: Statement) -> list[dict[str, Any]]:
    """So that the claim stays with any row that is copied out."""
    claim = statement.brief()
    return [{**row, "privacy": claim} for row in rows]


def release(run: Run, name: str, rows: Sequence[Mapping[str, Any]]) -> None:
    statement, folder = run.protection.statement(name) or Statement.missing(), run.workdir.path / name
    hosts.lead(lambda: statement.save(folder))
    hosts.lead(lambda: storage.write(folder / FILE_NAME, storage.as_lines(stamped(rows, statement))))
