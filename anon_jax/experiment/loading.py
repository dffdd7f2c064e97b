"""Loads models by any name that a user may give, onto one mesh."""

import dataclasses
from pathlib import Path

from anon_jax.anonymization.rewriter import Style
from anon_jax.experiment.workdir import model_source
from anon_jax.inference.batching import Batching
from anon_jax.inference.local import LocalModel
from anon_jax.models import hf_import
from anon_jax.models.sharding import MeshShape


@dataclasses.dataclass
class Loader:
    """Keeps what it loads, so that adapters over one base share a single copy of its weights."""

    dtype: str = "float32"
    remat: bool = False
    mesh: MeshShape = dataclasses.field(default_factory=MeshShape)
    batching: Batching = dataclasses.field(default_factory=Batching)
    attention: str = "auto"
    loaded: dict[str, hf_import.Pretrained] = dataclasses.field(default_factory=dict)

    def pretrained(self, name: str) -> hf_import.Pretrained:
        source = canonical(name)
        if source not in self.loaded:
            self.loaded[source] = hf_import.load(
                source, self.mesh.build(), self.dtype, self.remat, self.pretrained, self.attention
            )
        return self.loaded[source]

    def language_model(self, name: str) -> LocalModel:
        pretrained = self.pretrained(name)
        return LocalModel(pretrained.model, pretrained.tokenizer, self.batching)


def canonical(name: str) -> str:
    """One spelling for each model: its hub name, or the absolute path of its folder."""
    source = model_source(name)
    path = Path(source).expanduser()
    return str(path.resolve()) if source and path.exists() else source


def folder_of(name: str) -> Path:
    return hf_import.locate(model_source(name))


def style_of(name: str) -> Style:
    return Style.load(folder_of(name))
