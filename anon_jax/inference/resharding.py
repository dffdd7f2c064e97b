"""Sampling's own sharding. Under FSDP a decoding step would gather every weight, so they move once instead.

The devices are regrouped into replicas, each with a whole copy of the weights, tensor-parallel within it.
"""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from anon_jax.inference.batching import IN_PLACE, Batching
from anon_jax.models import cache, devices, sharding
from anon_jax.models.model import Model, Weights, bytes_per_weight, layout, loaded_dtype
from anon_jax.models.spec import Spec

_log = logging.getLogger(__name__)

# Of the memory that the stored weights leave, the most that their copy and a cache may take. The rest is for
# the optimizer, other models and temporary buffers.
_SHARE = 2 / 3
_CAPACITY = 2048  # Of the cache that a copy must leave room for.
_FLOAT = 4  # Activations are float32.


class SamplingLayout(NamedTuple):
    """Sizes are in bytes, for one device."""

    spec: Spec  # The model on the mesh that it samples on.
    extra_memory: int  # The copy of the weights, which is freed when the sampler returns. 0 if none is made.
    reshard_traffic: int  # Received to make that copy.
    step_traffic: int  # Received in a decoding step, with every slot in use.

    @property
    def name(self) -> str:
        data, fsdp, tensor = self.spec.mesh.shape.values()
        replicas = f"{data} replica{'s' * (data > 1)}"
        if fsdp > 1:
            return "FSDP"
        return f"{replicas} of tensor {tensor}" if tensor > 1 else replicas


def sampling_layout(spec: Spec, batching: Batching) -> SamplingLayout:
    """How a model that is stored by `spec` is sampled, and at what cost. It needs no device."""
    chosen = _choose(spec, batching.sampling_tensor)
    slots, width = batching.slots(2**31, 1, chosen.mesh)
    step = step_traffic(chosen, slots // sharding.ways(chosen.mesh, "batch") * width)
    if chosen == spec:
        return SamplingLayout(spec, 0, 0, step)
    return SamplingLayout(chosen, _weight_bytes(chosen), _weight_bytes(chosen), step)


def step_traffic(spec: Spec, tokens: int) -> int:
    """Bytes that a device receives in a decoding step that feeds its replica `tokens`.

    Over n devices, gathering B bytes moves B (n - 1) / n, and an all-reduce twice that. Tensor parallelism
    sums the embedding and each layer's two outputs, and gathers the logits.
    """
    arch, (_, fsdp, tensor) = spec.arch, spec.mesh.shape.values()
    sums = 1 + 2 * len(arch.layers)
    activations = _FLOAT * tokens * (2 * sums * arch.width + arch.vocab)
    return _weight_bytes(spec) * (fsdp - 1) + activations * (tensor - 1) // tensor


def for_sampling(model: Model, batching: Batching) -> Model:
    spec = _choose(model.spec, batching.sampling_tensor)
    if spec == model.spec:
        return model
    return Model(mover(spec)({name: model.weights[name] for name in layout(spec)}), spec)


@functools.cache
def mover(spec: Spec) -> Callable[[Weights], Weights]:
    """Copies weights to `spec`'s sharding. Trained matrices are float32, and travel in the model's type."""

    def move(weights: Weights) -> Weights:
        return {
            name: weight if weight.ndim == 1 else weight.astype(loaded_dtype(spec, name))
            for name, weight in weights.items()
        }

    return jax.jit(move, out_shardings={name: param.sharding for name, param in layout(spec).items()})


@functools.cache
def _choose(spec: Spec, tensor: int) -> Spec:
    """Left to itself, the smallest replicas that fit. An axis that does not divide is counted whole."""

    def regrouped(size: int) -> Spec:
        return dataclasses.replace(spec, mesh=sharding.in_replicas(spec.mesh, size))

    if tensor == IN_PLACE:
        return spec
    if tensor:
        Batching(sampling_tensor=tensor).check(spec.mesh)
        return regrouped(tensor)
    if spec.mesh.shape["fsdp"] == 1:
        return spec
    room = _SHARE * (_memory(spec.mesh) - _weight_bytes(spec))
    for size in range(1, spec.mesh.size + 1):
        if spec.mesh.size % size == 0 and _sampling_bytes(regrouped(size)) <= room:
            return regrouped(size)
    _log.warning(
        "A copy of the weights does not fit, so every decoding step gathers them all. To sample faster, use"
        " more devices, or mesh.tensor in place of mesh.fsdp."
    )
    return spec


def _memory(mesh: sharding.AnyMesh) -> float:
    """A device's. It does not depend on what is in use, so that all hosts and a resumed run choose alike."""
    if sharding.on_cpu(mesh):
        return math.inf
    device = devices.of(mesh)
    return device.memory if device else jax.local_devices()[0].memory_stats()["bytes_limit"]


def _sampling_bytes(spec: Spec) -> int:
    slots, _ = Batching().slots(2**31, _CAPACITY, spec.mesh)
    arrays = jax.tree.leaves(cache.shapes(spec, slots, _CAPACITY))
    return _weight_bytes(spec) + sum(_held(x) * x.dtype.itemsize for x in arrays)


def _weight_bytes(spec: Spec) -> int:
    return sum(_held(param) * bytes_per_weight(spec, name) for name, param in layout(spec).items())


def _held(x: Any) -> int:
    return math.prod(x.sharding.shard_shape(x.shape))
