"""The settings that all stages share, and what a stage is handed when it runs."""

import dataclasses
import functools

from anon_jax.anonymization.rewriter import Rewrite, Style
from anon_jax.data import sources
from anon_jax.data.records import Record
from anon_jax.errors import require, require_choice
from anon_jax.experiment.loading import Loader
from anon_jax.experiment.workdir import Workdir
from anon_jax.inference.batching import Batching
from anon_jax.models import attention
from anon_jax.models.hf_import import DTYPES
from anon_jax.models.sharding import MeshShape

RANDOM = "random"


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
    anonymizer: Style = dataclasses.field(default_factory=Style)
    mesh: MeshShape = dataclasses.field(default_factory=MeshShape)
    batching: Batching = dataclasses.field(default_factory=Batching)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed must be from 0 to 2**32 - 1")
        require(self.stages and len(set(self.stages)) == len(self.stages), "stages must list each stage once")


class Run:
    def __init__(self, settings: Settings, workdir: Workdir):
        self.settings, self.workdir = settings, workdir
        model = settings.model
        self.loader = Loader(model.dtype, model.remat, settings.mesh, settings.batching, model.attention)
        self.records = functools.cache(functools.partial(sources.load, data_dir=settings.data_dir))
        # What `check` has learned from the stages so far.
        self.trained_stages: list[str] = []
        self.trained_on: list[Record] = []
        self.reward_attackers: list[str] = []
        # Rewrites by model and text, for evaluation stages that overlap.
        self.rewrites: dict[tuple[str, str], Rewrite] = {}

    @property
    def start(self) -> str:
        """The untrained model."""
        source = self.settings.model.source
        return str(self.workdir.path / "random-model") if source == RANDOM else source

    @property
    def latest(self) -> str:
        trained = self.workdir.trained()
        return str(self.workdir.model_of(trained[-1])) if trained else self.start
