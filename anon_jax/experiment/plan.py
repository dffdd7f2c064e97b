"""What a recipe needs of a slice, from its models' configs alone."""

import dataclasses
import itertools
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import tabulate

from anon_jax.errors import require
from anon_jax.experiment import graph, loading
from anon_jax.experiment.config import Recipe
from anon_jax.experiment.graph import RANDOM, Graph, Kind, Load, Node, Product
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages import Spending
from anon_jax.experiment.stages.training import ModelStage
from anon_jax.inference import remote, sampler
from anon_jax.inference.sampling import Sampling
from anon_jax.models import attention, costs, devices, families, sharding, tiny
from anon_jax.models.model import is_adapter, layout
from anon_jax.models.spec import Spec
from anon_jax.tokens import packing
from anon_jax.training import footprint, lowering
from anon_jax.training.grpo import Grpo

_USABLE = 0.92  # The share of a device's memory that is left for arrays.
_EVALUATED_TOKENS = 1024  # A prompt and its reply. An evaluation sets no limit of its own.


class Need(NamedTuple):
    """Bytes on one device. A stage trains and samples in turn, so only the larger of those two counts."""

    weights: int
    state: int = 0
    training: int = 0
    sampling: int = 0

    @property
    def peak(self) -> int:
        return self.weights + self.state + max(self.training, self.sampling)


@dataclasses.dataclass(frozen=True)
class Planner:
    settings: Settings
    mesh: sharding.AnyMesh

    def spec(self, name: str = "") -> Spec:
        model = self.settings.model
        name = name or model.source
        arch = families.architecture(tiny.CONFIG if name == RANDOM else loading.config_of(name))
        kernel = attention.choose(model.attention, self.mesh, model.dtype, arch.head_dim)
        is_own = name in (model.source, loading.hub_model(loading.canonical(model.source)))
        return Spec(arch, self.mesh, model.dtype, model.remat, attention=kernel, int8=model.is_int8(is_own))

    def policy(self, stage: ModelStage) -> Spec:
        spec = self.spec()
        return dataclasses.replace(spec, lora=stage.adapter.within(spec.arch))

    def row_length(self, stage: ModelStage) -> int:
        """A row grows to hold the longest example, and to twice that for a group."""
        longest = min(stage.max_length, self.spec().arch.context) * (1 + isinstance(stage, Grpo))
        return max(self.settings.batching.length(self.mesh), longest)

    def slots(self, sequences: int, tokens: int) -> tuple[int, int, int]:
        """Decode slots on all devices, the capacity of each, and tokens a slot a step."""
        capacity = sampler.capacity_for(tokens + self.settings.batching.draft + 1)
        slots, width = self.settings.batching.slots(sequences, capacity, self.mesh)
        return slots, capacity, width

    def need(self, stage: Any, node: Node, earlier: Sequence[ModelStage]) -> Need | None:
        """A stage keeps every model that it loads. A change of adapter leaves a merged copy."""
        specs = {name: self.spec(name) for name in map(self.weights_of, node.loads) if name}
        if not specs or Product.EXPORT in node.produces:  # An export goes from file to file.
            return None
        held = sum(map(footprint.weights, specs.values()))
        if isinstance(stage, ModelStage) or any(load.is_stage for load in node.loads):
            adapters = [s.adapter for s in (*earlier, stage) if isinstance(s, ModelStage)]
            merges = sum(a != b and a.rank > 0 for a, b in itertools.pairwise(adapters))
            held += merges * footprint.weights(self.spec())
        if not isinstance(stage, ModelStage):
            return Need(
                held, sampling=max(self._sampling(s, 10**9, _EVALUATED_TOKENS) for s in specs.values())
            )
        spec = self.policy(stage)
        return Need(
            held + footprint.weights(spec) - footprint.weights(self.spec()),
            footprint.training_state(spec),
            footprint.activations(spec, self.settings.batching.rows, self.row_length(stage))
            + footprint.unit_gradients(spec, self._units(stage)),
            self._sampling(spec, _sequences(stage), stage.max_length),
        )

    def lower(self, stage: ModelStage) -> list[str]:
        spec, settings = self.policy(stage), stage if isinstance(stage, Grpo) else None
        is_possible = spec.attention != "cudnn" or isinstance(self.mesh, jax.sharding.Mesh)
        require(is_possible, "lowering cuDNN attention needs the GPU itself; set model.attention=plain")
        steps: dict[str, Callable[[], jax.stages.Lowered]] = {
            "update": lambda: lowering.training_step(
                spec, self.settings.batching.rows, self.settings.batching.length(self.mesh), settings
            )
        }
        if settings:
            sampling = Sampling(settings.temperature, settings.top_k, settings.top_p)
            shape = self.slots(_sequences(stage), stage.max_length)
            steps["rollout"] = lambda: lowering.decoding_loop(spec, *shape, sampling)
        return [
            f"{name} ({len(lower().as_text()) / 1e6:.1f} MB of StableHLO)" for name, lower in steps.items()
        ]

    def _units(self, stage: ModelStage) -> int:
        """The most that a device's private microbatch holds: running out of memory would forfeit budget."""
        batching = self.settings.batching
        if not (self.settings.privacy.is_on and isinstance(stage, Spending) and stage.spend(self.settings)):
            return 0
        return max(1, round(batching.rows * batching.length(self.mesh) / packing.SHORTEST_APART))

    def _sampling(self, spec: Spec, sequences: int, tokens: int) -> int:
        (slots, capacity, width), batching = self.slots(sequences, tokens), self.settings.batching
        own = slots // sharding.ways(self.mesh, "batch")
        return footprint.sampling(spec, own, capacity, width, batching.rows * batching.length(self.mesh))

    def weights_of(self, load: Load) -> str:
        """The language model whose weights this puts on the devices, if any. Adapters share their base's."""
        if load.kind is not Kind.LANGUAGE_MODEL or remote.is_server(load.name):
            return ""
        return loading.hub_model(
            loading.canonical(self.settings.model.source if load.is_stage else load.name)
        )


def _sequences(stage: Any) -> int:
    if isinstance(stage, Grpo):
        return stage.batch_size * stage.group_size
    return max(1, getattr(stage, "samples", 0))


def describe(recipe: Recipe, slice_name: str = "", lower: bool = False) -> tuple[str, str]:
    """The plan, and why the run cannot fit, if it cannot."""
    settings = recipe.settings
    mesh = settings.mesh.abstract(*devices.slice_named(slice_name)) if slice_name else settings.mesh.build()
    planner, capacity = Planner(settings, mesh), _capacity(mesh)
    spec, trained = planner.spec(), {k: s for k, s in recipe.stages.items() if isinstance(s, ModelStage)}
    folded, needs = graph.fold(settings, recipe.stages), {}
    for name, stage in recipe.stages.items():
        earlier = [trained[other] for other in folded.before(name).producers(Product.MODEL)]
        if need := planner.need(stage, folded[name], earlier):
            needs[name] = need
    memory = [
        {
            "stage": name,
            "trained": _count(
                footprint.parameters(planner.policy(trained[name]), is_adapter) or footprint.parameters(spec)
            )
            if name in trained
            else "-",
            **{key: _bytes(value) for key, value in (need._asdict() | {"peak": need.peak}).items()},
        }
        for name, need in needs.items()
    ]
    axes = " x ".join(f"{axis} {size}" for axis, size in mesh.shape.items())
    parts = [
        f"{settings.model.source}: {_count(footprint.parameters(spec))} parameters in {spec.dtype},"
        f" {len(spec.arch.layers)} layers, {spec.attention} attention\n"
        f"{mesh.size} x {sharding.device_kind(mesh)}, as {axes}",
        _table(_weight_rows(spec)),
        *_undivided(spec),
        "Models that the stages load. Encoders are small, and are not counted:",
        _table(_model_rows(planner, folded)),
        f"Memory on each device, of {_bytes(capacity)} usable, with examples of max_length:",
        _table(memory),
    ]
    if mesh.size > 1 and trained:
        parts += ["Received by each device:", _table(_traffic_rows(planner, trained))]
    if lower:
        parts += [f"Lowered {name}: {', '.join(planner.lower(stage))}" for name, stage in trained.items()]
    faults = (_fault(name, need, capacity, spec) for name, need in needs.items() if need.peak > capacity)
    return "\n\n".join(parts), next(faults, "")


def _capacity(mesh: sharding.AnyMesh) -> float:
    if sharding.on_cpu(mesh):
        return _USABLE * os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / mesh.size
    device = devices.of(mesh)
    return _USABLE * device.memory if device else jax.local_devices()[0].memory_stats()["bytes_limit"]


def _fault(name: str, need: Need, capacity: float, spec: Spec) -> str:
    is_fixed = need.weights + need.state > capacity / 2
    remedies = {
        "model.dtype=bfloat16": spec.dtype == "float32",
        "mesh.data=1 with mesh.fsdp=-1": is_fixed and spec.mesh.shape["data"] > 1,
        "a LoRA rank above 0": need.state > need.weights,
        "model.remat=true": need.training > need.sampling and not spec.remat,
        "a lower max_length or batching.row_length": not is_fixed and need.training > need.sampling,
        "fewer batching.sequences": not is_fixed and need.sampling >= need.training,
        "a larger slice": True,
    }
    return (
        f"{name} cannot fit: it needs about {_bytes(need.peak)} on each device, which has {_bytes(capacity)};"
        f" try {', or '.join(remedy for remedy, applies in remedies.items() if applies)}"
    )


def _model_rows(planner: Planner, folded: Graph) -> list[dict[str, str]]:
    users: dict[tuple[str, str], list[str]] = {}
    for stage, node in folded.nodes:
        for load in node.loads:
            if name := planner.weights_of(load):
                users.setdefault((name, _count(footprint.parameters(planner.spec(name)))), []).append(stage)
            elif load.kind is not Kind.PLUGIN and not load.is_stage:
                shown = "a server" if remote.is_server(load.name) else load.name  # Its name may hold a key.
                users.setdefault((shown, "-"), []).append(stage)
    return [
        {"model": name, "parameters": size, "stages": ", ".join(dict.fromkeys(stages))}
        for (name, size), stages in users.items()
    ]


def _weight_rows(spec: Spec) -> list[dict[str, str]]:
    rows = {}
    for name, param in layout(spec).items():
        if len(param.shape) > 1:
            name = re.sub(r"^layers\.\d+\.|\.weight$", "", name)
            cuts = ([axes] if isinstance(axes, str) else axes or () for axes in param.sharding.spec)
            rows[name] = {
                "weight": name,
                "shape": " x ".join(map(str, param.shape)),
                "cut over": ", ".join(
                    "+".join(a for a in cut if spec.mesh.shape[a] > 1) or "-" for cut in cuts
                ),
                "on a device": " x ".join(map(str, param.sharding.shard_shape(param.shape))),
            }
    return list(rows.values())


def _undivided(spec: Spec) -> list[str]:
    arch, tensor = spec.arch, spec.mesh.shape["tensor"]
    counts = {"heads": arch.heads, "key-value heads": arch.kv_heads, "MLP channels": arch.mlp_width}
    notes = [
        f"mesh.tensor={tensor} does not divide the {count} {what}, so every device computes all of them."
        for what, count in counts.items()
        if count % tensor
    ]
    copied = [
        k
        for k, param in layout(spec).items()
        if len(param.shape) > 1 and "fsdp" not in str(param.sharding.spec)
    ]
    if copied:
        notes.append(
            f"mesh.fsdp divides no axis of {len(copied)} matrices, such as {copied[0]}, so they are copied."
        )
    return ["\n".join(notes)] if notes else []


def _traffic_rows(planner: Planner, stages: Mapping[str, ModelStage]) -> list[dict[str, str]]:
    mesh, batching, device = planner.mesh, planner.settings.batching, devices.of(planner.mesh)
    length, ways, rows = batching.length(mesh), sharding.ways(mesh, "batch"), []
    for name, stage in stages.items():
        spec, passes = planner.policy(stage), {"microbatch": (batching.rows * length, True)}
        if isinstance(stage, Grpo):
            slots, _, width = planner.slots(_sequences(stage), stage.max_length)
            passes["decoding step"] = slots // ways * width, False
        for kind, (tokens, backward) in passes.items():
            moved = footprint.traffic(spec, tokens, backward)
            row = {"for one": f"{name} {kind}", "tokens in all": f"{tokens * ways:,}"}
            row |= {axis: _bytes(size) for axis, size in moved.items()}
            if device:
                work = (
                    costs.flops(spec, tokens, tokens, tokens * length // 2, backward) / mesh.shape["tensor"]
                )
                row["at link speed"] = f"{1e3 * sum(moved.values()) / device.link:.1f} ms"
                row["compute at peak"] = f"{1e3 * work / device.flops:.1f} ms"
            rows.append(row)
    return rows


def _table(rows: list[dict[str, str]]) -> str:
    return tabulate.tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)


def _bytes(size: float) -> str:
    return "-" if not size else f"{size / 1e9:.2f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def _count(number: int) -> str:
    return f"{number / 1e9:.2f}B" if number >= 1e9 else f"{number / 1e6:.2f}M"
