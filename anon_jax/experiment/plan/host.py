"""What a stage needs of each host: memory, disk and the package's extras."""

import math
import os
import shutil
from pathlib import Path

import huggingface_hub
import jax.numpy as jnp

from anon_jax.anonymization.prompt_search import searching
from anon_jax.experiment.config import Recipe
from anon_jax.experiment.graph import Node
from anon_jax.experiment.plan.catalogue import Catalogue, is_local_language_model
from anon_jax.experiment.plan.workload import Training, Workload
from anon_jax.experiment.stages import Stage
from anon_jax.experiment.stages.actg_arl.features import FeaturesStage
from anon_jax.experiment.stages.anonymization.search import SearchStage
from anon_jax.experiment.stages.export import ExportStage
from anon_jax.models.model import layout
from anon_jax.training import footprint

_PROCESS = 2 * 10**9  # An allowance for Python, the data and the compiler.
_FLOAT = 4
_STATE = 3  # A checkpoint has each trained weight, and Adam's two moments.
_CHECKPOINTS = 3  # Two are kept while a third is written.


def memory(models: Catalogue, stage: Stage, node: Node, work: Workload) -> int:
    """Beside the devices' arrays. Weights pass through a host two tensors at a time, each read and cast."""
    specs = {models.spec(load) for load in node.loads if is_local_language_model(load)}
    largest = max((math.prod(param.shape) for spec in specs for param in layout(spec).values()), default=0)
    saving = max((_STATE * _FLOAT * _trained(models, use) for use in work.training), default=0)
    if isinstance(stage, ExportStage):
        saving = min(written(models, stage, work), round(stage.shard_gb * 1e9))
    return _PROCESS + 4 * 2 * largest + saving


def written(models: Catalogue, stage: Stage, work: Workload) -> int:
    """Bytes of checkpoints and weights in the workdir. Its texts and reports are small."""
    if isinstance(stage, ExportStage) and not stage.adapter:
        dtype = models.recipe.settings.model.dtype if stage.dtype == "auto" else stage.dtype
        return jnp.dtype(dtype).itemsize * footprint.parameters(models.spec(models.graph.start))
    return sum(
        use.runs * (_CHECKPOINTS * _STATE + 1) * _FLOAT * _trained(models, use) for use in work.training
    )


def extras(recipe: Recipe) -> set[str]:
    """Those that the config calls for. The devices and the workdir may call for more."""
    found = {"gcs" for value in recipe.flat().values() if "gs://" in str(value)}
    for name, stage in recipe.stages.items():
        if isinstance(stage, SearchStage):
            found.add(searching.extra_for(stage))
        is_private = recipe.settings.privacy.is_on and name in recipe.spends()
        if isinstance(stage, FeaturesStage) and stage.method == "aim" and is_private:
            found.add("aim")
    return found


def own_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def own_free_disk() -> int:
    """Where the hub's client keeps its downloads."""
    cache = Path(huggingface_hub.constants.HF_HUB_CACHE).absolute()
    return shutil.disk_usage(next(folder for folder in (cache, *cache.parents) if folder.exists())).free


def _trained(models: Catalogue, use: Training) -> int:
    return footprint.trained(models.spec(use.load, use.lora))
