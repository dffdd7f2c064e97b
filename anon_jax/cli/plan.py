"""Show a recipe's memory, disk, extras, licences, traffic and rough time, without weights or an accelerator.

--config.KEY=VALUE overrides any key, for example --config.model.source=qwen3.5-4b --config.mesh.tensor=2.
It exits with 1 if anything does not fit.
"""

import json

from absl import flags

from anon_jax.cli import common
from anon_jax.errors import UserError, require


def define(values: flags.FlagValues) -> None:
    own = common.Flags(values, __name__)
    own.config()
    own.add("slice", "", "A kind or memory, and a size: v6e-16, h100-8 or 24gb-1. Empty is this machine.")
    own.add("host_gb", 0.0, "Each host's memory. 0 is this machine's or, with --slice, no limit.")
    own.add("disk_gb", 0.0, "Each host's free disk. 0 is this machine's or, with --slice, no limit.")
    own.add("sweep", False, "Plan every point of the config's sweep. --grid and --seeds imply it.")
    own.repeated("grid", "As for sweep.")
    own.add("seeds", [], "As for sweep.")
    own.add("json", False, "Print one JSON object instead of tables.")
    own.add("lower", False, "Also lower the full-size steps for those devices, which takes a minute or two.")


def run(values: flags.FlagValues) -> None:
    from anon_jax.experiment import config, sweep
    from anon_jax.experiment.plan import planner, text
    from anon_jax.models import devices

    devices.claim_memory()  # This machine's GPUs then report what a run would have.
    is_sweep, overrides = values.sweep or values.grid or values.seeds, common.overrides(values)
    require(not (values.lower and (values.json or is_sweep)), "--lower is for one run, and not for --json")
    hardware = planner.Hardware(values.slice, values.host_gb, values.disk_gb)
    if is_sweep:
        points = sweep.points(values.config, overrides, sweep.parse_grid(values.grid), values.seeds)
        plans = {point.label: planner.make(point.recipe, hardware) for point in points if point.recipe}
        faults = [f"at {point.label}: {point.fault}" for point in points if point.fault]
    else:
        plans, faults = {"": planner.make(config.load(values.config, overrides), hardware)}, []
    faults += planner.faults(list(plans.values()), hardware)
    if values.json:
        shown = json.dumps(planner.to_json(list(plans.values()), faults), indent=2)
    else:
        shown = text.of_sweep(plans) if is_sweep else text.of_run(plans[""])
    if values.lower:
        shown += f"\n\n{text.of_lowering(plans[''])}"
    print(shown, flush=True)
    if faults:
        raise UserError(faults[0])
