"""A plan as text and tables."""

import re
from collections.abc import Mapping, Sequence

import tabulate

from anon_jax.experiment.plan import planner, timing, workload
from anon_jax.experiment.plan.planner import Plan, size
from anon_jax.inference.remote import is_server
from anon_jax.models import devices, sharding
from anon_jax.models.model import layout
from anon_jax.models.quantization import SCALE
from anon_jax.models.spec import Spec
from anon_jax.training import footprint


def of_run(plan: Plan) -> str:
    models, mesh = plan.models, plan.models.mesh
    spec, axes = models.spec(models.graph.start), (f"{axis} {count}" for axis, count in mesh.shape.items())
    parts = [
        f"{models.graph.start.name}: {_count(footprint.parameters(spec))} parameters in"
        f" {'int8' if spec.int8 else spec.dtype},"
        f" {len(spec.arch.layers)} layers, {spec.attention} attention\n"
        f"{mesh.size} x {sharding.device_kind(mesh)}, as {' x '.join(axes)}"
    ]
    if mesh.size > 1:
        parts += [_table(_weight_rows(spec)), *_undivided(spec)]
    parts += [
        "Models that the stages load:",
        _table(_model_rows(plan)),
        f"Memory on each device, of {size(plan.capacity)} usable, with examples of max_length:",
        _table(_memory_rows(plan)),
        "On each host:",
        _table(_host_rows(plan)),
    ]
    if mesh.size > 1 and (rows := _traffic_rows(plan)):
        parts += ["Received by each device:", _table(rows)]
    return "\n\n".join([*parts, _totals([plan])])


def of_sweep(plans: Mapping[str, Plan]) -> str:
    rows = []
    for label, plan in plans.items():
        total = planner.totals([plan])
        sizes = {"device": size(total.device), "host": size(total.host), "workdir": size(total.written)}
        rows.append({"point": label, **sizes, "estimated time": _time(total.hours)})
    note = "A stage that points share is counted for each."
    return "\n\n".join([_table(rows), note, _totals(list(plans.values()))])


def of_lowering(plan: Plan) -> str:
    lines = []
    for name, stage in plan.stages.items():
        if stage.work.training:
            programs = planner.lower(plan, name).items()
            sizes = (
                f"{kind} ({len(program.as_text()) / 1e6:.1f} MB of StableHLO)" for kind, program in programs
            )
            lines.append(f"Lowered {name}: {', '.join(sizes)}")
    return "\n".join(lines)


def _totals(plans: Sequence[Plan]) -> str:
    total = planner.totals(plans)
    lines = [
        f"Disk on each host: {(total.download + total.written) / 1e9:.1f} GB,"
        f" of which {total.download / 1e9:.1f} GB is downloads and the rest is the workdir",
        f"Extras: {', '.join(total.extras) or 'none'}",
        *(
            f"Gated: accept the {source.licence} for {source.name} on the hub, and set HF_TOKEN"
            for source in total.sources
            if source.licence
        ),
    ]
    if total.hours is None:
        lines.append("Time: not estimated, since these devices' speed is unknown")
    else:
        lines.append(
            f"Time: about {_time(total.hours)}. This is a rough estimate that no run has checked. It assumes"
            f" {timing.SHARE_OF_PEAK:.0%} of peak speed,\n{workload.TEXTS:,} texts in a data set,"
            f" prompts of {timing.PROMPT_TOKENS} tokens and replies of {timing.REPLY_TOKENS},"
            " and leaves out downloads, compiling and servers."
        )
    return "\n".join(lines)


def _model_rows(plan: Plan) -> list[dict[str, str]]:
    rows = [
        {
            "model": source.name,
            "parameters": _count(source.parameters),
            "download": size(source.download),
            "stages": ", ".join(name for name, stage in plan.stages.items() if source in stage.sources),
        }
        for source in planner.totals([plan]).sources
    ]
    served = [name for name, node in plan.models.graph.nodes if any(is_server(x.name) for x in node.loads)]
    if served:  # A server's name may hold a key.
        rows.append({"model": "a server", "parameters": "-", "download": "-", "stages": ", ".join(served)})
    return rows


def _memory_rows(plan: Plan) -> list[dict[str, str]]:
    return [
        {
            "stage": name,
            "trained": _count(stage.trained),
            **{key: size(value) for key, value in stage.need._asdict().items()},
            "peak": size(stage.need.peak),
        }
        for name, stage in plan.stages.items()
    ]


def _host_rows(plan: Plan) -> list[dict[str, str]]:
    rows, fetched = [], set()
    for name, stage in plan.stages.items():
        download = sum(source.download for source in stage.sources if source not in fetched)
        fetched.update(stage.sources)
        sizes = {"memory": size(stage.host), "downloads": size(download), "writes": size(stage.written)}
        rows.append({"stage": name, **sizes, "estimated time": _time(stage.hours)})
    return rows


def _traffic_rows(plan: Plan) -> list[dict[str, str]]:
    device, rows = devices.of(plan.models.mesh), []
    for name, stage in plan.stages.items():
        for step in stage.steps:
            row = {"stage": name, "model": step.model.rpartition("/")[2], "for one": step.kind}
            row["received"] = size(step.received)
            if device:
                row["at link speed"] = f"{1e3 * step.received / device.link:.1f} ms"
                row["compute at peak"] = f"{1e3 * step.flops / device.flops:.1f} ms"
            if row not in rows:  # A model and its adapters move the same.
                rows.append(row)
    return rows


def _weight_rows(spec: Spec) -> list[dict[str, str]]:
    rows = {}
    for name, param in layout(spec).items():
        if len(param.shape) > 1 and not name.endswith(SCALE):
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


def _table(rows: list[dict[str, str]]) -> str:
    return tabulate.tabulate(rows, headers="keys", tablefmt="github", disable_numparse=True)


def _count(number: int) -> str:
    return "-" if not number else f"{number / 1e9:.2f}B" if number >= 1e9 else f"{number / 1e6:.2f}M"


def _time(hours: float | None) -> str:
    if not hours:
        return "-"
    return f"{hours:.0f} h" if hours >= 2 else f"{max(1, 60 * hours):.0f} min"
