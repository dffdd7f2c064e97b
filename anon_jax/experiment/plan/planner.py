"""Puts a recipe's needs together, stage by stage, and finds those that its hardware does not meet."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from anon_jax.errors import require
from anon_jax.experiment.config import Recipe
from anon_jax.experiment.plan import host, memory, timing, workload
from anon_jax.experiment.plan.catalogue import Catalogue, Source, has_weights
from anon_jax.inference import resharding
from anon_jax.inference.sampling import Sampling
from anon_jax.models import devices, hf_files, sharding
from anon_jax.training import footprint, lowering
from anon_jax.training.grpo import Grpo

FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Hardware:
    slice: str = ""  # Empty is this machine.
    host_gb: float = 0.0  # Each host's memory and free disk. 0 is this machine's or, on a slice, no limit.
    disk_gb: float = 0.0

    def __post_init__(self) -> None:
        require(self.host_gb >= 0 and self.disk_gb >= 0, "--host_gb and --disk_gb must be 0 or more")

    def mesh(self, shape: sharding.MeshShape) -> sharding.AnyMesh:
        return shape.abstract(*devices.slice_named(self.slice)) if self.slice else shape.build()

    def device_memory(self, mesh: sharding.AnyMesh) -> float:
        if sharding.on_cpu(mesh):
            return devices.USABLE * (self.host_gb * 1e9 or host.own_memory()) / mesh.size
        if self.slice and (known := devices.memory(mesh)):
            return devices.USABLE * known
        return jax.local_devices()[0].memory_stats()["bytes_limit"]


class StagePlan(NamedTuple):
    work: workload.Workload
    sources: list[Source]
    trained: int  # Parameters.
    need: memory.Need
    host: int  # Bytes of each host's memory. On CPU, they hold the devices' arrays too.
    written: int  # Bytes that it adds to the workdir.
    steps: list[timing.Step]
    hours: float | None  # None if the devices' speed is unknown.


@dataclasses.dataclass(frozen=True)
class Plan:
    models: Catalogue
    capacity: float  # Usable bytes on each device.
    stages: dict[str, StagePlan]


class Totals(NamedTuple):
    """Of one run, or of a sweep's runs, which share their downloads."""

    device: int
    host: int
    sources: list[Source]
    written: int
    extras: list[str]
    hours: float | None

    @property
    def download(self) -> int:
        return sum(source.download for source in self.sources)


def make(recipe: Recipe, hardware: Hardware) -> Plan:
    models = Catalogue(recipe, hardware.mesh(recipe.settings.mesh))
    recipe.settings.batching.check(models.mesh)
    stages = {name: _stage(models, name) for name in recipe.stages}
    return Plan(models, hardware.device_memory(models.mesh), stages)


def totals(plans: Sequence[Plan]) -> Totals:
    stages = [stage for plan in plans for stage in plan.stages.values()]
    hours = [stage.hours for stage in stages if stage.hours is not None]
    return Totals(
        device=max(stage.need.peak for stage in stages),
        host=max(stage.host for stage in stages),
        sources=list({source.name: source for stage in stages for source in stage.sources}.values()),
        written=sum(stage.written for stage in stages),
        extras=sorted({extra for plan in plans for extra in host.extras(plan.models.recipe)}),
        hours=sum(hours) if hours else None,
    )


def faults(plans: Sequence[Plan], hardware: Hardware) -> list[str]:
    found = [
        f"{name} cannot fit: it needs about {size(stage.need.peak)} on each device, which has"
        f" {size(plan.capacity)}; try {', or '.join(memory.remedies(plan.models, stage.need, plan.capacity))}"
        for plan in plans
        for name, stage in plan.stages.items()
        if stage.need.peak > plan.capacity
    ]
    total = totals(plans)
    limit = hardware.host_gb * 1e9 or (0 if hardware.slice else host.own_memory())
    if 0 < limit < total.host:
        found.append(f"each host needs about {size(total.host)} of memory, and has {size(limit)}")
    if hardware.disk_gb:
        if (disk := total.download + total.written) > hardware.disk_gb * 1e9:
            found.append(f"each host needs about {size(disk)} of disk, and has {hardware.disk_gb:g} GB")
    elif not hardware.slice:  # The workdir may be on another disk.
        missing = sum(s.download for s in total.sources if s.download and not hf_files.is_cached(s.name))
        if missing > (free := host.own_free_disk()):
            found.append(
                f"the downloads need about {size(missing)} of disk, and HF_HOME has {size(free)} free"
            )
    return list(dict.fromkeys(found))


def to_json(plans: Sequence[Plan], found: list[str]) -> dict[str, Any]:
    total = totals(plans)
    return {
        "format": FORMAT,
        "fits": not found,
        "faults": found,
        "extras": total.extras,
        "gated": {source.name: source.licence for source in total.sources if source.licence},
        "models": {
            s.name: {"parameters": s.parameters, "download_gb": _gb(s.download)} for s in total.sources
        },
        "device_gb": _gb(total.device),
        "host_gb": _gb(total.host),
        "disk_gb": _gb(total.download + total.written),
        "download_gb": _gb(total.download),
        "workdir_gb": _gb(total.written),
        "estimated_hours": total.hours and round(total.hours, 3),
        "runs": [{name: _stage_json(stage) for name, stage in plan.stages.items()} for plan in plans],
    }


def lower(plan: Plan, name: str) -> dict[str, jax.stages.Lowered]:
    """A training stage's programs, at full size."""
    models, stage, work = plan.models, plan.models.recipe.stages[name], plan.stages[name].work
    batching, found = models.recipe.settings.batching, {}
    settings = stage if isinstance(stage, Grpo) else None
    spec = models.spec(work.training[0].load, work.training[0].lora)
    is_possible = spec.attention != "cudnn" or isinstance(models.mesh, jax.sharding.Mesh)
    require(is_possible, "lowering cuDNN attention needs the GPU itself; set model.attention=plain")
    length = batching.length(models.mesh)
    if work.training[0].is_private:
        found["private update"] = lowering.private_step(
            spec, batching.rows * length, work.training[0].longest
        )
    else:
        found["update"] = lowering.training_step(spec, batching.rows, length, settings)
    if settings:
        sampling = Sampling(settings.temperature, settings.top_k, settings.top_p)
        replica = resharding.sampling_layout(spec, batching).spec
        found["rollout"] = lowering.decoding_loop(replica, *memory.slots(models, work.inference[0]), sampling)
    return found


def size(count: float) -> str:
    """Of bytes."""
    return "-" if not count else f"{count / 1e9:.2f} GB" if count >= 1e9 else f"{count / 1e6:.1f} MB"


def _stage(models: Catalogue, name: str) -> StagePlan:
    stage, node, device = models.recipe.stages[name], models.graph[name], devices.of(models.mesh)
    work = workload.of(models.recipe, models.graph, name)
    need, steps = memory.need(models, node, work), timing.steps(models, work)
    arrays = need.peak * models.mesh.size if sharding.on_cpu(models.mesh) else 0
    return StagePlan(
        work=work,
        sources=list(dict.fromkeys(models.source(load) for load in node.loads if has_weights(load))),
        trained=max((footprint.trained(models.spec(use.load, use.lora)) for use in work.training), default=0),
        need=need,
        host=arrays + host.memory(models, stage, node, work),
        written=host.written(models, stage, work),
        steps=steps,
        hours=timing.hours(steps, device) if device else None,
    )


def _stage_json(stage: StagePlan) -> dict[str, Any]:
    return {
        "models": [source.name for source in stage.sources],
        **{f"{key}_gb": _gb(value) for key, value in stage.need._asdict().items()},
        "device_gb": _gb(stage.need.peak),
        "host_gb": _gb(stage.host),
        "workdir_gb": _gb(stage.written),
        "traffic": [
            {"model": s.model, "for_one": s.kind, "received_gb": _gb(s.received)} for s in stage.steps
        ],
        "estimated_hours": stage.hours and round(stage.hours, 3),
    }


def _gb(count: float) -> float:
    return round(count / 1e9, 3)
