"""Loads models by any name that a user may give, onto one mesh."""

import dataclasses
from pathlib import Path
from typing import Any

from anon_jax.anonymization.rewriter import Style
from anon_jax.experiment.workdir import model_source
from anon_jax.inference.batching import Batching
from anon_jax.inference.local import LocalModel
from anon_jax.inference.text_encoder import TextEncoder
from anon_jax.models import encoder, hf_files, hf_import, presets
from anon_jax.models.sharding import MeshShape
from anon_jax.runtime import storage


@dataclasses.dataclass
class Loader:
    """Keeps what it loads, so that adapters over one base share a single copy of its weights."""

    dtype: str = "float32"
    remat: bool = False
    mesh: MeshShape = dataclasses.field(default_factory=MeshShape)
    batching: Batching = dataclasses.field(default_factory=Batching)
    attention: str = "auto"
    loaded: dict[str, hf_import.Pretrained] = dataclasses.field(default_factory=dict)
    encoders: dict[str, TextEncoder] = dataclasses.field(default_factory=dict)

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

    def encoder(self, name: str) -> TextEncoder:
        if name not in self.encoders:
            self.encoders[name] = TextEncoder.load(name, self.mesh.build())
        return self.encoders[name]


def canonical(name: str) -> str:
    return hf_files.canonical(model_source(name))


def examine(name: str) -> hf_import.Stored:
    """Downloads a model if need be, and refuses one that cannot be run."""
    return hf_import.examine(model_source(name))


def config_of(name: str) -> dict[str, Any]:
    """A model's config.json, or that of an adapter's base. A preset needs no download."""
    name = canonical(name)
    if preset := presets.find(name):
        return preset.config
    folder = hf_files.locate(name, weights=False)
    is_adapter = not (folder / "config.json").exists()
    return (
        config_of(hf_import.base_of(name, folder))
        if is_adapter
        else storage.read_json(folder / "config.json")
    )


def encoder_shape(name: str) -> encoder.Shape:
    return encoder.shape_of(storage.read_json(hf_files.locate(name) / "config.json"))


def folder_of(name: str) -> Path:
    return hf_files.locate(model_source(name))


def style_of(name: str) -> Style:
    return Style.load(folder_of(name))
