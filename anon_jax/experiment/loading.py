"""What a model's name or files say about it, before any weight is read."""

import dataclasses
from pathlib import Path
from typing import Any

from anon_jax.anonymization.rewriter import GENERIC, PromptTemplate
from anon_jax.errors import require
from anon_jax.experiment.workdir import model_source
from anon_jax.inference.remote import is_server
from anon_jax.models import encoder, hf_files, hf_import, presets
from anon_jax.runtime import storage


def canonical(name: str) -> str:
    return name if is_server(name) else hf_files.canonical(model_source(name))


def hub_model(name: str) -> str:
    """The model under an adapter's folder, or the name itself. Nothing is downloaded."""
    name = hf_files.canonical(name)
    is_adapter = Path(name, "adapter_config.json").exists()
    return hub_model(hf_import.base_of(name, Path(name))) if is_adapter else name


def examine(name: str) -> hf_import.StoredModel:
    """Downloads a model if need be, and refuses one that cannot be run."""
    return hf_import.examine(model_source(require_local(name)))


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


def template_of(name: str) -> PromptTemplate:
    return (
        dataclasses.replace(GENERIC, piece_words=0)
        if is_server(name)
        else PromptTemplate.load(folder_of(name))
    )


def require_local(name: str) -> str:
    require(not is_server(name), "this needs a model's weights, which a server does not give")
    return name
