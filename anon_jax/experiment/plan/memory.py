"""What a stage needs of each device's memory, and what to change if that is too much."""

from collections.abc import Sequence
from typing import NamedTuple

from anon_jax.experiment.graph import Kind, Load, Node, Product
from anon_jax.experiment.plan.catalogue import Catalogue, has_weights, is_local_language_model
from anon_jax.experiment.plan.workload import Inference, Training, Workload
from anon_jax.inference import sampler
from anon_jax.models import sharding
from anon_jax.tokens import packing
from anon_jax.training import footprint


class Need(NamedTuple):
    """Bytes on one device. A stage trains and samples in turn, so only the larger of those two counts."""

    weights: int = 0
    state: int = 0
    training: int = 0
    sampling: int = 0

    @property
    def peak(self) -> int:
        return self.weights + self.state + max(self.training, self.sampling)


class Slots(NamedTuple):
    total: int  # On all devices.
    capacity: int  # Tokens in each.
    width: int  # Tokens that each is fed in a step.


def need(models: Catalogue, node: Node, work: Workload) -> Need:
    """That of the stage's largest turn. Its encoders stay throughout, and count by their weights alone."""
    if Product.EXPORT in node.produces:  # It goes from file to file.
        return Need()
    encoders = [load for load in node.loads if has_weights(load) and load.kind is not Kind.LANGUAGE_MODEL]
    turns = (list(filter(is_local_language_model, turn)) for turn in node.turns or [node.loads])
    largest = max((_in_turn(models, turn, work) for turn in turns), key=lambda found: found.peak)
    return largest._replace(
        weights=largest.weights + sum(4 * models.source(load).parameters for load in encoders)
    )


def slots(models: Catalogue, use: Inference) -> Slots:
    batching = models.recipe.settings.batching
    capacity = sampler.capacity_for(min(use.longest, models.spec(use.load).arch.context))
    total, width = batching.slots(use.at_once, capacity, models.sampling_layout(use.load).spec.mesh)
    return Slots(total, capacity, width)


def remedies(models: Catalogue, found: Need, capacity: float) -> list[str]:
    model, is_fixed = models.recipe.settings.model, found.weights + found.state > capacity / 2
    applies = {
        "model.dtype=bfloat16": model.dtype == "float32",
        "model.int8=others or all": model.int8 == "none" and found.weights > capacity / 2,
        "mesh.data=1 with mesh.fsdp=-1": is_fixed and models.mesh.shape["data"] > 1,
        "a LoRA rank above 0": found.state > found.weights,
        "model.remat=true": found.training > found.sampling and not model.remat,
        "a lower max_length or batching.row_length": not is_fixed and found.training > found.sampling,
        "fewer batching.sequences": found.sampling >= found.training
        and found.peak - found.sampling < capacity,
        "a larger slice": True,
    }
    return [remedy for remedy in applies if applies[remedy]]


def _in_turn(models: Catalogue, loads: Sequence[Load], work: Workload) -> Need:
    copies = {copy: footprint.weights(models.spec(load)) for load in loads for copy in models.copies(load)}
    names = {load.name for load in loads}
    sampling = max((_inference(models, use) for use in work.inference if use.load.name in names), default=0)
    trainings = [_training(models, use) for use in work.training if use.load.name in names]
    largest = max(trainings, key=lambda found: found.peak, default=Need())
    return largest._replace(weights=sum(copies.values()) + largest.weights, sampling=sampling)


def _training(models: Catalogue, use: Training) -> Need:
    """Its weights are those beyond the model that it starts from."""
    batching, base, spec = (
        models.recipe.settings.batching,
        models.spec(use.load),
        models.spec(use.load, use.lora),
    )
    weights = footprint.weights(spec)
    if not models.merges(use.load, use.lora):
        weights -= footprint.weights(base)
    length = batching.length(models.mesh)
    buffers = footprint.activations(spec, batching.rows, max(length, min(use.longest, 2 * spec.arch.context)))
    if use.is_private:  # The most units that a microbatch holds: running out of memory would forfeit budget.
        buffers += footprint.unit_gradients(
            spec, max(1, round(batching.rows * length / packing.SHORTEST_APART))
        )
    return Need(weights, footprint.training_state(spec), buffers)


def _inference(models: Catalogue, use: Inference) -> int:
    batching, spec = models.recipe.settings.batching, models.spec(use.load)
    length = max(batching.length(models.mesh), min(use.longest, spec.arch.context))
    if not use.samples:
        return footprint.scoring(spec, batching.rows, length)
    layout, (total, capacity, width) = models.sampling_layout(use.load), slots(models, use)
    own = total // sharding.ways(layout.spec.mesh, "batch")
    decoding = footprint.sampling(layout.spec, own, capacity, width, batching.rows * length)
    return layout.extra_memory + footprint.scoring(layout.spec, batching.rows, length) + decoding
