"""Traffic between devices, and a rough time, from the makers' peak figures. Neither was measured."""

from typing import NamedTuple

from anon_jax.experiment.graph import Load
from anon_jax.experiment.plan import memory
from anon_jax.experiment.plan.catalogue import Catalogue
from anon_jax.experiment.plan.workload import Inference, Workload
from anon_jax.inference import resharding
from anon_jax.models import costs, devices, sharding
from anon_jax.models.spec import Spec
from anon_jax.training import footprint

PROMPT_TOKENS, REPLY_TOKENS = 400, 200  # Of a typical text.
SHARE_OF_PEAK = 0.35


class Step(NamedTuple):
    """One pass of a model, or one copying of its weights. Its sizes are for one device."""

    model: str
    kind: str
    times: float  # How many the stage takes.
    received: float  # Bytes, from other devices.
    read: float  # Bytes, from its own memory.
    flops: float = 0.0

    def seconds(self, device: devices.Device) -> float:
        """At the peak of whichever bounds it."""
        return max(self.flops / device.flops, self.read / device.bandwidth, self.received / device.link)


def steps(models: Catalogue, work: Workload) -> list[Step]:
    found = []
    for training in work.training:
        tokens = training.examples * min(training.longest, PROMPT_TOKENS + REPLY_TOKENS)
        found.append(
            _microbatch(models, training.load, models.spec(training.load, training.lora), tokens, True)
        )
    for use in work.inference:
        spec = models.sampling_layout(use.load).spec if use.samples else models.spec(use.load)
        found.append(
            _microbatch(models, use.load, spec, use.prompts * min(use.longest, PROMPT_TOKENS), False)
        )
        if use.samples:
            found += _sampling(models, use)
    return found


def hours(found: list[Step], device: devices.Device) -> float:
    return sum(step.times * step.seconds(device) for step in found) / SHARE_OF_PEAK / 3600


def _microbatch(models: Catalogue, load: Load, spec: Spec, all_tokens: int, backward: bool) -> Step:
    batching, mesh = models.recipe.settings.batching, spec.mesh
    tokens = batching.rows * batching.length(mesh)
    flops = costs.flops(spec, tokens, tokens if backward else 0, tokens * PROMPT_TOKENS // 2, backward)
    return Step(
        models.source(load).name,
        "training microbatch" if backward else "microbatch of prompts",
        times=all_tokens / (tokens * sharding.ways(mesh, "batch")),
        received=sum(footprint.traffic(spec, tokens, backward).values()),
        read=footprint.weights(spec) * mesh.shape["fsdp"],
        flops=flops / mesh.shape["tensor"],
    )


def _sampling(models: Catalogue, use: Inference) -> list[Step]:
    """Of typical texts, with no draft taken to be right."""
    name, layout = models.source(use.load).name, models.sampling_layout(use.load)
    typical = use._replace(longest=min(use.longest, PROMPT_TOKENS + REPLY_TOKENS))
    spec, (slots, _, width) = layout.spec, memory.slots(models, typical)
    tokens = slots // sharding.ways(spec.mesh, "batch") * width
    decoding = Step(
        name,
        f"decoding step, on {layout.name}",
        times=use.prompts * min(use.longest, REPLY_TOKENS) / min(slots, use.at_once),
        received=resharding.step_traffic(spec, tokens),
        read=footprint.weights(spec) * spec.mesh.shape["fsdp"],
        flops=costs.flops(spec, tokens, tokens, tokens * PROMPT_TOKENS) / spec.mesh.shape["tensor"],
    )
    copying = Step(
        name, "copy for sampling", use.prompts / use.at_once, layout.reshard_traffic, layout.extra_memory
    )
    return [copying, decoding] if layout.extra_memory else [decoding]
