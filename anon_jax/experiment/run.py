"""What a stage is handed when it is checked and run. All that it knows of other stages is in the graph."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from typing import Any

from etils import epath

from anon_jax.anonymization.methods.base import LATEST, UNTRAINED
from anon_jax.data.records import Record
from anon_jax.datasets import sources
from anon_jax.experiment.dp.protection import Protection
from anon_jax.experiment.graph import RANDOM, Graph, Kind, Load, Product, Role
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.workdir import RANDOM_MODEL, StageResult, Workdir
from anon_jax.privacy import statement

TAUGHT_FILE, BUILT_FILE = "trajectories.jsonl", "questions.jsonl"
_LEARNED = {Product.MODEL, Product.CLASSIFIER, Product.MEMORY, Product.PROMPTS}


@dataclasses.dataclass(frozen=True)
class Run:
    graph: Graph  # A stage is handed that of the stages before it.
    stages: Mapping[str, Any]
    workdir: Workdir
    protection: Protection
    models: ModelRegistry
    results: dict[str, StageResult]  # The one that was chosen for each stage.
    _read: Callable[[str, str], list[Record]]
    stand_in: Callable[[str], dict[str, list[Record]]]  # The splits of a stage that has yet to build them.
    # While a stage runs under a privacy claim, the (source, split) pairs that it declared.
    readable: set[tuple[str, str]] | None = None

    @classmethod
    def of(cls, graph: Graph, stages: Mapping[str, Any], workdir: Workdir, protection: Protection) -> "Run":
        settings, model = graph.settings, graph.settings.model
        models = ModelRegistry(
            model.dtype,
            model.remat,
            settings.mesh,
            settings.batching,
            model.attention,
            settings.remote,
            int8=model.is_int8(is_own=False),
        )
        read = functools.cache(functools.partial(sources.load, data_dir=settings.data_dir))
        stand_in = functools.cache(lambda stage: stages[stage].stand_in(settings))
        return cls(graph, stages, workdir, protection, models, {}, read, stand_in)

    def at(self, stage: str) -> "Run":
        run = dataclasses.replace(self, graph=self.graph.before(stage))
        if self.settings.model.int8 != "others":
            return run
        own = (run.start, *(str(self.workdir.model_of(name)) for name in run.trained_stages))
        return dataclasses.replace(run, models=dataclasses.replace(self.models, unquantized=own))

    def is_finished(self, stage: str) -> bool:
        return stage in self.results and self.results[stage].is_finished

    @property
    def settings(self) -> Settings:
        return self.graph.settings

    @property
    def trained_stages(self) -> list[str]:
        return self.graph.producers(Product.MODEL)

    @property
    def trained_on(self) -> list[Record]:
        """The texts that earlier stages learned from, but for those in a file that is gone."""
        found = []
        for _, node in self.graph.nodes:
            for read in node.reads if _LEARNED.intersection(node.produces) else ():
                if "train" in read.splits and (read.product or sources.exists(read.source)):
                    splits = read.splits if Product.PROMPTS in node.produces else ("train",)
                    found += [record for split in splits for record in self.records(read.source, split)]
        return found

    @property
    def reward_attackers(self) -> tuple[str, ...]:
        """The models that earlier stages were optimized against."""
        loads = (load for _, node in self.graph.nodes for load in node.loads)
        giving = (load for load in loads if Role.GIVES_REWARD in load.role)
        return tuple(self.locate(load) for load in giving if load.kind is Kind.LANGUAGE_MODEL)

    @property
    def start(self) -> str:
        """The untrained model."""
        source = self.settings.model.source
        return str(self.workdir.path / RANDOM_MODEL) if source == RANDOM else source

    @property
    def latest(self) -> str:
        return self.locate(self.graph.latest)

    def locate(self, load: Load) -> str:
        """A language model's name or folder."""
        if load.is_stage:
            return str(self.workdir.model_of(load.name))
        return self.start if self.graph.is_start(load) else load.name

    def last(self, product: Product) -> str:
        """The latest stage to leave this, which a stage must have declared that it reads."""
        return self.graph.producers(product)[-1]

    def reports(self, name: str) -> epath.Path:
        """A folder that may hold real text. In a workdir with a privacy statement, it is kept apart."""
        folder = self.workdir.folder(name)
        has_statement = (folder.parent / statement.FILE_NAME).exists()
        return self.workdir.private_folder(name) if has_statement else folder

    def models_by_stage(self, default: str = "", checking: bool = False) -> ModelRegistry:
        """Also knows the earlier stages by name. While `checking`, no model of the workdir's exists yet."""
        graph, workdir, settings = self.graph, self.workdir, self.settings
        searches = {name: graph[name].loads[0] for name in graph.producers(Product.PROMPTS)}
        aliases = {name: str(workdir.model_of(name)) for name in self.trained_stages}
        aliases |= {name: str(workdir.folder(name)) for name in [*graph.producers(Product.MEMORY), *searches]}
        aliases |= {name: str(workdir.classifier_of(name)) for name in graph.producers(Product.CLASSIFIER)}
        unmade = {*aliases.values(), str(workdir.path / RANDOM_MODEL)} if checking else set()
        aliases = {LATEST: self.latest} | aliases | {UNTRAINED: self.start}
        aliases[""] = aliases.get(default, default) or self.start
        return dataclasses.replace(
            self.models,
            aliases=aliases,
            pending={name: settings.anonymizer for name, path in aliases.items() if path in unmade},
            piece_words=settings.anonymizer.piece_words,
            searches={
                name: UNTRAINED if graph.is_start(load) else load.name for name, load in searches.items()
            },
        )

    def records(self, source: str, split: str) -> list[Record]:
        """`source` is a data set, a file, or a stage that leaves data."""
        if self.readable is not None and (source, split) not in self.readable:
            raise RuntimeError(f"a stage read the {split} split of {source}, which it did not declare")
        if source not in self.graph.producers(Product.RECORDS):
            return self._read(source, split)
        is_teacher = source in self.graph.producers(Product.MEMORY)
        if is_teacher and not (split == "train" and self.is_finished(source)):
            return []
        if not self.is_finished(source):
            return self.stand_in(source)[split]
        folder = self.workdir.locate(self.results[source])
        return self._read(str(folder / (TAUGHT_FILE if is_teacher else BUILT_FILE)), split)
