"""The settings that all stages share."""

import dataclasses

from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.errors import require, require_choice
from anon_jax.experiment.dp.budgeting import PrivacySettings
from anon_jax.inference.batching import Batching
from anon_jax.inference.remote import Remote
from anon_jax.models import attention
from anon_jax.models.hf_import import DTYPES
from anon_jax.models.sharding import MeshShape
from anon_jax.synthesis.corpus import Corpus


@dataclasses.dataclass(frozen=True)
class ModelSettings:
    source: str = "HuggingFaceTB/SmolLM2-135M-Instruct"  # A hub name, a folder, a workdir, or "random".
    dtype: str = "float32"  # Or bfloat16, which fused attention needs.
    remat: bool = False  # Recompute each layer in the backward pass, to save memory.
    attention: str = "auto"  # A fused kernel where the devices have one; or plain, cudnn, splash.
    # Which language models' frozen weights are held in 8 bits: none; others, which spares `source` and the
    # models trained from it; or all, which allows only LoRA training.
    int8: str = "none"

    def __post_init__(self) -> None:
        require_choice("dtype", self.dtype, DTYPES)
        require_choice("attention", self.attention, attention.CHOICES)
        require_choice("int8", self.int8, ("none", "others", "all"))

    def is_int8(self, is_own: bool) -> bool:
        """A run's own models are `source` and those that its stages train."""
        return self.int8 == "all" or (self.int8 == "others" and not is_own)


@dataclasses.dataclass(frozen=True)
class Settings:
    stages: tuple[str, ...] = ("sft", "grpo", "evaluate", "export")  # The sections to run, in order.
    seed: int = 0  # For the order of the data, new adapters and rollouts.
    data_dir: str = ""  # A folder that holds the public data sets. If empty, they are downloaded.
    model: ModelSettings = dataclasses.field(default_factory=ModelSettings)
    anonymizer: PromptTemplate = dataclasses.field(default_factory=PromptTemplate)
    mesh: MeshShape = dataclasses.field(default_factory=MeshShape)
    batching: Batching = dataclasses.field(default_factory=Batching)
    remote: Remote = dataclasses.field(default_factory=Remote)
    privacy: PrivacySettings = dataclasses.field(default_factory=PrivacySettings)
    corpus: Corpus = dataclasses.field(default_factory=Corpus)

    def __post_init__(self) -> None:
        require(0 <= self.seed < 2**32, "seed must be from 0 to 2**32 - 1")
        require(self.stages and len(set(self.stages)) == len(self.stages), "stages must list each stage once")
