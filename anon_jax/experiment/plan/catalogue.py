"""The shapes, sizes and licences of the models that a recipe loads. No weights are read."""

import functools
import json
from typing import Any, NamedTuple

import jax.numpy as jnp

from anon_jax.experiment import graph, loading
from anon_jax.experiment.config import Recipe
from anon_jax.experiment.graph import RANDOM, Kind, Load, Product
from anon_jax.experiment.stages.training import ModelStage
from anon_jax.inference import resharding
from anon_jax.inference.remote import is_server
from anon_jax.models import attention, families, hf_files, quantization, tiny
from anon_jax.models.architecture import NO_LORA, Architecture, Lora
from anon_jax.models.sharding import AnyMesh
from anon_jax.models.spec import Spec
from anon_jax.runtime import storage
from anon_jax.training import footprint

# The parameters of the encoders that shipped recipes use, so that those are planned offline.
_ENCODERS = {
    "FacebookAI/roberta-base": 125_000_000,
    "cross-encoder/nli-MiniLM2-L6-H768": 82_000_000,
    "cross-encoder/stsb-roberta-base": 125_000_000,
    "dslim/bert-base-NER": 108_000_000,
    "rrivera1849/LUAR-MUD": 83_000_000,
    "sentence-transformers/all-MiniLM-L6-v2": 23_000_000,
}
# By how a hub name begins.
_GATED = {"meta-llama/": "Llama Community License", "google/gemma-": "Gemma Terms of Use"}
_OTHER_FILES = 1.1  # A download also holds a tokenizer, and may hold a vision tower.


class Source(NamedTuple):
    """Whole weights that come from outside the run."""

    name: str
    parameters: int
    download: int  # Bytes. None are needed for a local folder.
    licence: str  # To be accepted on the hub, if the model is known to be gated.


class Catalogue:
    def __init__(self, recipe: Recipe, mesh: AnyMesh):
        self.recipe, self.mesh, self.graph = recipe, mesh, graph.fold(recipe.settings, recipe.stages)

    def spec(self, load: Load, lora: Lora = NO_LORA) -> Spec:
        """Of a language model."""
        model, arch = self.recipe.settings.model, _architecture(json.dumps(_config(self._lineage(load)[-1])))
        kernel = attention.choose(model.attention, self.mesh, model.dtype, arch.head_dim)
        return Spec(arch, self.mesh, model.dtype, model.remat, lora.within(arch), kernel, self._is_int8(load))

    def sampling_layout(self, load: Load) -> resharding.SamplingLayout:
        return resharding.sampling_layout(self.spec(load), self.recipe.settings.batching)

    def source(self, load: Load) -> Source:
        """Of anything that `has_weights`."""
        name = self._lineage(load)[-1]
        if load.kind is Kind.LANGUAGE_MODEL:
            parameters = footprint.parameters(self.spec(load), _is_stored)
            config = _config(name)
            dtype = config.get("dtype") or config.get("torch_dtype") or "bfloat16"
        else:
            parameters, dtype = _encoder_parameters(name), "float32"
        is_local = name == RANDOM or (hf_files.is_folder(name) and not storage.is_remote(name))
        download = 0 if is_local else round(_OTHER_FILES * parameters * jnp.dtype(dtype).itemsize)
        licence = next((terms for start, terms in _GATED.items() if name.startswith(start)), "")
        return Source(name, parameters, download, licence)

    def copies(self, load: Load) -> set[str]:
        """Names the copies of whole weights that a language model puts on the devices.

        An adapter shares its base's. One that lies over another adapter adds a copy with that one merged,
        unless the weights are in 8 bits.
        """
        *adapters, root = self._lineage(load)
        if self._is_int8(load):
            return {f"{root} in 8 bits"}
        found, under = {root, *adapters[1:]}, adapters[0] if adapters else ""
        previous = None
        for name in self._stages_through(load):
            stage = self.recipe.stages[name]
            assert isinstance(stage, ModelStage)
            if not stage.adapter.rank:
                found, under = {f"stage {name}"}, ""
            else:
                if under and stage.adapter != previous:
                    found.add(under)
                under = f"stage {name}"
            previous = stage.adapter
        return found

    def merges(self, load: Load, lora: Lora) -> bool:
        """Whether training `lora` on a model first merges its adapter into a copy."""
        if self._is_int8(load):
            return False
        if not load.is_stage:
            return len(self._lineage(load)) > 1
        stage = self.recipe.stages[load.name]
        return isinstance(stage, ModelStage) and stage.adapter.rank > 0 and stage.adapter != lora

    def _is_int8(self, load: Load) -> bool:
        is_own = load.is_stage or self._lineage(load) == self._lineage(self.graph.start)
        return self.recipe.settings.model.is_int8(is_own)

    def _stages_through(self, load: Load) -> list[str]:
        trained = self.graph.producers(Product.MODEL)
        return trained[: trained.index(load.name) + 1] if load.is_stage else []

    def _lineage(self, load: Load) -> list[str]:
        """Of the outside model that it is, or that it was trained from."""
        if load.is_stage and load.kind is Kind.LANGUAGE_MODEL:
            return self._lineage(self.graph.start)
        if load.is_stage:
            return self._lineage(self.graph[load.name].loads[0])
        if load.name == RANDOM or load.name in _ENCODERS:
            return [load.name]
        if load.kind is Kind.CLASSIFIER:
            return [load.name, loading.hub_model(load.name)]
        return loading.lineage(load.name)


def has_weights(load: Load) -> bool:
    return load.kind is not Kind.PLUGIN and not is_server(load.name)


def is_local_language_model(load: Load) -> bool:
    return load.kind is Kind.LANGUAGE_MODEL and has_weights(load)


@functools.cache
def _architecture(config: str) -> Architecture:
    return families.architecture(json.loads(config))


def _is_stored(name: str) -> bool:
    return not name.endswith(quantization.SCALE)


def _config(name: str) -> dict[str, Any]:
    return tiny.CONFIG if name == RANDOM else loading.config_of(name)


def _encoder_parameters(name: str) -> int:
    if name in _ENCODERS:
        return _ENCODERS[name]
    shape = loading.encoder_shape(loading.lineage(name)[-1])
    return shape.width * (shape.vocab + shape.layers * (4 * shape.width + 2 * shape.mlp_width))
