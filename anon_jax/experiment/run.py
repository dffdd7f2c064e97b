"""The settings that all stages share, and what a stage is handed when it runs."""

import dataclasses
import functools

from etils import epath

from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.data.records import Record
from anon_jax.datasets import sources
from anon_jax.errors import require, require_choice
from anon_jax.experiment.dp.budgeting import Privacy
from anon_jax.experiment.dp.protection import Protection
from anon_jax.experiment.loading import Loader
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.experiment.workdir import Workdir
from anon_jax.inference.batching import Batching
from anon_jax.inference.remote import Remote
from anon_jax.models import attention
from anon_jax.models.architecture import Lora
from anon_jax.models.hf_import import DTYPES
from anon_jax.models.sharding import MeshShape
from anon_jax.privacy import statement
from anon_jax.synthesis.corpus import Corpus

RANDOM, UNTRAINED = "random", "untrained"
TAUGHT_FILE, BUILT_FILE = "trajectories.jsonl", "questions.jsonl"


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    source: str = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A hub name, a folder, a workdir, or "random".
    dtype: str = "float32"
    remat: bool = False  # Recompute each layer in the backward pass, to save memory.
    attention: str = "auto"  # A fused kernel where the devices have one; or plain, cudnn, splash.

    def __post_init__(self) -> None:
        require_choice("dtype", self.dtype, DTYPES)
        require_choice("attention", self.attention, attention.CHOICES)


@dataclasses.dataclass(frozen=True)
class Settings:
    stages: tuple[str, ...] = ("sft", "grpo", "evaluate", "export")
    seed: int = 0
    data_dir: str = ""  # A folder that holds the public data sets. If empty, they are downloaded.
    model: ModelSettings = dataclasses.field(default_factory=ModelSettings)
    anonymizer: PromptTemplate = dataclasses.field(default_factory=PromptTemplate)
    mesh: MeshShape = dataclasses.field(default_factory=MeshShape)
    batching: Batching = dataclasses.field(default_factory=Batching)
    remote: Remote = dataclasses.field(default_factory=Remote)
    privacy: Privacy = dataclasses.field(default_factory=Privacy)
    corpus: Corpus = dataclasses.field(default_factory=Corpus)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed must be from 0 to 2**32 - 1")
        require(self.stages and len(set(self.stages)) == len(self.stages), "stages must list each stage once")


class Run:
    def __init__(self, settings: Settings, workdir: Workdir, protection: Protection):
        self.settings, self.workdir, self.protection = settings, workdir, protection
        model = settings.model
        self.loader = Loader(model.dtype, model.remat, settings.mesh, settings.batching, model.attention)
        self.loader.remote = settings.remote
        self._read = functools.cache(functools.partial(sources.load, data_dir=settings.data_dir))
        # While a stage runs under a privacy claim, the (source, split) pairs that it declared.
        self.readable: set[tuple[str, str]] | None = None
        # What `check` has learned from the stages so far.
        self.trained_stages: list[str] = []
        self.adapters: list[Lora] = []
        self.trained_on: list[Record] = []
        self.reward_attackers: list[str] = []
        self.attackers_before: dict[str, tuple[str, ...]] = {}  # Those of the stages before each.
        self.teachers: list[str] = []
        self.searches: dict[str, str] = {}  # The model that each searched for.
        self.built: dict[str, dict[str, list[Record]]] = {}  # Splits that stand in until a stage has run.
        self.made: dict[str, list[str]] = {}  # The stages that have left "labels", "features" and so on.

    def before(self, stage: str, what: str, kind: str) -> str:
        """The last stage before this one to leave `what`."""
        order = self.settings.stages
        earlier = [name for name in self.made.get(what, ()) if order.index(name) < order.index(stage)]
        require(earlier, f"{stage} needs a stage of the kind {kind} before it")
        return earlier[-1]

    def reports(self, name: str) -> epath.Path:
        """A folder that may hold real text. In a workdir with a privacy statement, it is kept apart."""
        has_statement = (self.workdir.path / statement.FILE_NAME).exists()
        return (self.workdir.private if has_statement else self.workdir.path) / name

    def registry(self, stage: str, default: str = "", checking: bool = False) -> ModelRegistry:
        """Knows the stages by name. While `checking`, no model of the workdir's exists yet."""
        aliases = {name: str(self.workdir.model_of(name)) for name in self.trained_stages}
        aliases |= {name: str(self.workdir.path / name) for name in [*self.teachers, *self.searches]}
        aliases |= {name: str(self.workdir.finder_of(name)) for name in self.made.get("finder", ())}
        aliases[UNTRAINED] = self.start
        aliases[""] = aliases.get(default, default) or self.start
        pending = [
            name for name, path in aliases.items() if checking and path.startswith(f"{self.workdir.path}/")
        ]
        styles = dict.fromkeys(pending, self.settings.anonymizer)
        folder, settings = self.reports(stage) / "parts", self.settings
        return ModelRegistry(
            self.loader,
            aliases,
            styles,
            folder,
            settings.seed,
            settings.anonymizer.piece_words,
            self.searches,
        )

    def records(self, source: str, split: str) -> list[Record]:
        """`source` is a data set, a file, or a stage that leaves data."""
        if self.readable is not None and (source, split) not in self.readable:
            raise RuntimeError(f"a stage read the {split} split of {source}, which it did not declare")
        if source in self.built:
            path = str(self.workdir.path / source / BUILT_FILE)
            return self._read(path, split) if source in self.workdir.finished() else self.built[source][split]
        if source in self.teachers:
            return (
                self._read(str(self.workdir.path / source / TAUGHT_FILE), split) if split == "train" else []
            )
        return self._read(source, split)

    @property
    def start(self) -> str:
        """The untrained model."""
        source = self.settings.model.source
        return str(self.workdir.path / "random-model") if source == RANDOM else source

    @property
    def latest(self) -> str:
        trained = self.workdir.trained()
        return str(self.workdir.model_of(trained[-1])) if trained else self.start
