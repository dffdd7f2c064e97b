"""Compiles sampling's programs for 8 CPU devices, from shapes alone, and prints what their collectives move.

It runs as a process of its own, because the tests have 4 devices.
"""

import dataclasses
import json
import math
import re
import sys

import jax
import numpy as np

from anon_jax.inference import resharding
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling
from anon_jax.models import cache, delta_net, families, presets, sharding
from anon_jax.models.architecture import Lora
from anon_jax.models.spec import Spec
from anon_jax.training import lowering

_COLLECTIVE = r"= (.*?) (all-gather|all-reduce|all-to-all|reduce-scatter|collective-permute)\((.*)"


def received(lowered):
    """Bytes that a device receives in each collective of the compiled program."""
    sizes = []
    for results, kind, rest in re.findall(_COLLECTIVE, lowered.compile().as_text()):
        arrays = re.findall(r"(\d*)\[([\d,]*)\]", results)
        size = sum(int(bits or 8) // 8 * math.prod(json.loads(f"[{shape}]")) for bits, shape in arrays)
        if kind != "collective-permute":
            n = _group_size(rest)
            size *= (n - 1) / n * {"all-reduce": 2, "reduce-scatter": n}.get(kind, 1)
        sizes.append(size)
    return sizes


def _group_size(text):
    """XLA writes groups as lists, as a shape, or as axes of a mesh."""
    if listed := re.search(r"replica_groups=\{\{([\d,]+)\}", text):
        return listed[1].count(",") + 1
    if shaped := re.search(r"replica_groups=\[\d+,(\d+)\]", text):
        return int(shaped[1])
    mesh, axes = re.search(r"replica_groups=mesh\[(.*?)\].*?\{(.*?)\}", text).groups()
    return math.prod(int(size) for name, size in re.findall(r"('\w+')=(\d+)", mesh) if name in axes)


def cache_programs(spec, slots=16, capacity=128):
    """Filling, growing and shrinking, for each layer."""
    replicas = sharding.ways(spec.mesh, "batch")

    def indices(*shape):
        return jax.ShapeDtypeStruct(shape, np.int32, sharding=sharding.named(spec.mesh, shape, "batch"))

    for entry, packed in zip(
        cache.shapes(spec, slots, capacity), cache.shapes(spec, replicas, 256), strict=True
    ):
        if isinstance(entry, delta_net.State):
            (_, heads, key, value), channels = entry.matrix.shape, entry.recent.shape[2]
            ends = [(heads, key), (heads, value), (heads,), (channels,)]
            trace = delta_net.Trace(*(jax.ShapeDtypeStruct((replicas, 256, *e), spec.dtype) for e in ends))
            packed = jax.tree.map(lambda x, s: x.update(sharding=s), trace, cache.shardings(spec, trace))
        paths = cache.Paths(*map(indices, [replicas] * 2), indices(replicas, capacity), indices(replicas))
        yield cache.fill.trace(spec, entry, packed, paths)
        yield cache.resize.trace(spec, 2 * capacity, entry, indices(slots))
        yield cache.resize.trace(spec, capacity, entry, indices(slots // 2))


def measure(preset, tensor):
    """For a full-size model's first layer."""
    arch = families.architecture(presets.table()[preset].config)
    arch = dataclasses.replace(arch, layers=arch.layers[:1])
    spec = Spec(arch, sharding.MeshShape(1, 8, 1).build(), lora=Lora(16).within(arch))
    batching = Batching(sampling_tensor=tensor)
    layout = resharding.sampling_layout(spec, batching)
    slots, width = batching.slots(1000, 128, layout.spec.mesh)
    return {
        "step": received(lowering.decoding_loop(layout.spec, slots, 1024, width, Sampling(0.8, 20, 0.9))),
        "planned_step": layout.step_traffic,
        "reshard": received(lowering.reshard(spec, layout.spec)),
        "planned_reshard": layout.reshard_traffic,
        "cache": [size for traced in cache_programs(layout.spec) for size in received(traced.lower())],
    }


if __name__ == "__main__":
    print(json.dumps([measure(*case) for case in json.loads(sys.argv[1])]))
