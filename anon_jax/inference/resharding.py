"""Sampling's own sharding. Under FSDP a decoding step would gather every weight, so they move once instead.

The devices are regrouped into replicas, each with a whole copy of the weights, tensor-parallel within it.
"""

import collections
import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax

from anon_jax.inference.batching import IN_PLACE, Batching
from anon_jax.models import cache, devices, sharding
from anon_jax.models.architecture import Layer
from anon_jax.models.model import Model, Weights, bytes_per_weight, layout, loaded_dtype
from anon_jax.models.sharding import MeshShape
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
    sums the embedding and each layer's two outputs, and gathers the logits and a delta net's channels.
    """
    arch, (_, fsdp, tensor) = spec.arch, spec.mesh.shape.values()
    sums = 1 + 2 * len(arch.layers)
    gathered = arch.vocab + sum(layer.delta.channels for layer in arch.layers if layer.delta)
    activations = _FLOAT * tokens * (2 * sums * arch.width + gathered)
    return _weight_bytes(spec) * (fsdp - 1) + activations * (tensor - 1) // tensor


def for_sampling(model: Model, batching: Batching) -> Model:
    spec = _choose(model.spec, batching.sampling_tensor)
    if spec == model.spec:
        return model
    return Model(mover(model.spec, spec)({name: model.weights[name] for name in layout(spec)}), spec)


@functools.cache
def mover(stored: Spec, sampled: Spec) -> Callable[[Weights], Weights]:
    """Copies weights from one sharding to the other. Trained float32 matrices take the model's type.

    Devices first trade shards within each replica, and then gather. Asked for both at once, the compiler
    would gather every matrix whole.
    """
    data = math.gcd(stored.mesh.shape["data"], sampled.mesh.shape["data"])
    traded = _on(stored, MeshShape(data, -1, sampled.mesh.shape["tensor"]))

    def move(weights: Weights) -> Weights:
        cast = {
            name: weight if weight.ndim == 1 else weight.astype(loaded_dtype(sampled, name))
            for name, weight in weights.items()
        }
        return Model(cast, traded).constrain(cast)

    return jax.jit(move, out_shardings={name: param.sharding for name, param in layout(sampled).items()})


@functools.cache
def _choose(spec: Spec, tensor: int) -> Spec:
    """Left to itself, the smallest replicas that fit. An axis that does not divide is counted whole."""
    if tensor == IN_PLACE:
        return spec
    if tensor:
        Batching(sampling_tensor=tensor).check(spec.mesh)
        return _on(spec, MeshShape(tensor=tensor))
    if spec.mesh.shape["fsdp"] == 1:
        return spec
    room = _SHARE * (_memory(spec.mesh) - _weight_bytes(spec))
    for size in (size for size in range(1, spec.mesh.size + 1) if spec.mesh.size % size == 0):
        candidate = _on(spec, MeshShape(tensor=size))
        if _weight_bytes(candidate) + _cache_bytes(candidate) <= room:
            return candidate
    _log.warning(
        "A copy of the weights does not fit, so every decoding step gathers them all. To sample faster, use"
        " more devices, or mesh.tensor in place of mesh.fsdp."
    )
    return spec


def _on(spec: Spec, shape: MeshShape) -> Spec:
    return dataclasses.replace(spec, mesh=sharding.reshaped(spec.mesh, shape))


def _memory(mesh: sharding.AnyMesh) -> float:
    """A device's. It does not depend on what is in use, so that all hosts and a resumed run choose alike."""
    if sharding.on_cpu(mesh):
        return math.inf
    return devices.memory(mesh) or jax.local_devices()[0].memory_stats()["bytes_limit"]


def _by_kind_of_layer(size: Callable[[Spec], int]) -> Callable[[Spec], int]:
    """Adds up a size from one layer of each kind. A deep model takes long to lay out on each mesh."""

    def total(spec: Spec) -> int:
        def with_only(*layers: Layer) -> int:
            return size(dataclasses.replace(spec, arch=dataclasses.replace(spec.arch, layers=layers)))

        bare, counts = with_only(), collections.Counter(spec.arch.layers)
        return bare + sum(count * (with_only(layer) - bare) for layer, count in counts.items())

    return total


@_by_kind_of_layer
def _cache_bytes(spec: Spec) -> int:
    slots, _ = Batching().slots(2**31, _CAPACITY, spec.mesh)
    arrays = jax.tree.leaves(cache.shapes(spec, slots, _CAPACITY))
    return sum(_held(x) * x.dtype.itemsize for x in arrays)


@_by_kind_of_layer
@functools.cache
def _weight_bytes(spec: Spec) -> int:
    return sum(_held(param) * bytes_per_weight(spec, name) for name, param in layout(spec).items())


def _held(x: Any) -> int:
    return math.prod(x.sharding.shard_shape(x.shape))
