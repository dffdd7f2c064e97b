"""Builds the ReAnon benchmark, with a model to reword its cues. Later stages name this one as their data."""

import dataclasses

from anon_jax.data.records import SPLITS, Record
from anon_jax.datasets import reanon, sources, user_records
from anon_jax.experiment.graph import Graph, Node, Product, Read, Use
from anon_jax.experiment.run import BUILT_FILE, Run
from anon_jax.experiment.settings import Settings
from anon_jax.runtime import hosts, storage
from anon_jax.tokens.chat import Message

_ROOM = 400  # Tokens. A cue may carry a whole case history.


@dataclasses.dataclass(frozen=True)
class QuestionsStage:
    sets: tuple[str, ...] = reanon.SETS  # Where the questions come from.
    size: int = 2200  # Questions in all.
    seed: int = 0  # Not the run's, so that runs of other seeds face the same questions.
    writer: str = ""  # A model that rewords the cues. Empty keeps the built-in phrasings.

    def declare(self, earlier: Graph, name: str) -> Node:
        return Node(
            reads=tuple(Read(source, SPLITS, Use.OPEN) for source in self.sets),
            loads=(earlier.model(self.writer, earlier.start),) if self.writer else (),
            produces=(Product.RECORDS,),
            ignores=("seed", "anonymizer", "corpus"),
        )

    def check(self, run: Run, name: str) -> None:
        run.stand_in(name)

    def stand_in(self, settings: Settings) -> dict[str, list[Record]]:
        """Until the stage has run, the built-in phrasings stand in. They have the same people and answers."""
        return self._build(settings, None)

    def run(self, run: Run, name: str) -> None:
        def write(prompts: list[list[Message]]) -> list[str | None]:
            model = run.models_by_stage().model(self.writer)
            return [r.text if r.finished else None for r in model.generate(prompts, max_new_tokens=_ROOM)]

        splits = self._build(run.settings, write if self.writer else None)
        rows = [user_records.to_row(r) | {"split": split} for split, found in splits.items() for r in found]
        hosts.lead(lambda: storage.write(run.workdir.path / name / BUILT_FILE, storage.as_lines(rows)))

    def summary(self, run: Run, name: str) -> str:
        records = [
            r for split in SPLITS for r in sources.load(str(run.workdir.folder(name) / BUILT_FILE), split)
        ]
        written = sum(record.details.get("written", False) for record in records)
        return f"{name}: {len(records)} questions" + bool(self.writer) * f", {written} in the writer's words"

    def _build(self, settings: Settings, writer: reanon.Writer | None) -> dict[str, list[Record]]:
        return reanon.build(settings.data_dir, self.sets, self.size, self.seed, writer)
