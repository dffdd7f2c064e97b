"""What a model's name or files say about it, before any weight is read."""

import dataclasses
from pathlib import Path
from typing import Any

from etils import epath

from anon_jax.anonymization.rewriter import GENERIC, PromptTemplate
from anon_jax.errors import require
from anon_jax.experiment.workdir import model_source, spelled_out
from anon_jax.inference.remote import is_server
from anon_jax.models import encoder, families, hf_files, hf_import, presets
from anon_jax.runtime import storage


def canonical(name: str) -> str:
    return name if is_server(name) else hf_files.canonical(model_source(name))


def hub_model(name: str) -> str:
    """The model under an adapter's folder, or the name itself. Nothing is downloaded."""
    name = hf_files.canonical(spelled_out(name))
    is_adapter = Path(name, "adapter_config.json").exists()
    return hub_model(hf_import.base_of(name, Path(name))) if is_adapter else name


def examine(name: str) -> hf_import.StoredModel:
    """Downloads a model if need be, and refuses one that cannot be run."""
    return hf_import.examine(model_source(require_local(name)))


def check(name: str) -> None:
    """Refuses a model that cannot be run. One that has yet to be downloaded is judged by its config."""
    root = lineage(require_local(name))[-1]
    if hf_files.is_folder(root) or hf_files.is_cached(root):
        examine(name)
    else:  # The hub is asked even for a preset, so that a licence that was not accepted shows now.
        families.architecture(storage.read_json(files_of(root) / "config.json"))


def lineage(name: str) -> list[str]:
    """The model and, if it is an adapter, each one under it. The last has whole weights."""
    name = canonical(name)
    if presets.find(name) or ((folder := files_of(name)) / "config.json").exists():
        return [name]
    return [name, *lineage(hf_import.base_of(name, folder))]


def config_of(name: str) -> dict[str, Any]:
    """A model's config.json, or that of an adapter's base. A preset needs no download."""
    root = lineage(name)[-1]
    preset = presets.find(root)
    return preset.config if preset else storage.read_json(files_of(root) / "config.json")


def encoder_shape(name: str) -> encoder.Shape:
    return encoder.shape_of(storage.read_json(files_of(name) / "config.json"))


def files_of(name: str) -> Path | epath.Path:
    """Where a model's JSON files can be read. No weights are downloaded."""
    source = model_source(name)
    if storage.is_remote(source):
        folder = storage.resolve(source)
        hf_files.require_model_folder(source, folder)
        return folder
    return hf_files.locate(source, weights=False)


def folder_of(name: str) -> Path:
    return hf_files.locate(model_source(name))


def template_of(name: str) -> PromptTemplate:
    return (
        dataclasses.replace(GENERIC, piece_words=0)
        if is_server(name)
        else PromptTemplate.load(files_of(name))
    )


def require_local(name: str) -> str:
    require(not is_server(name), "this needs a model's weights, which a server does not give")
    return name
