"""Show a recipe's parameters, sharding, memory and traffic on a slice, without weights or an accelerator.

--config.KEY=VALUE overrides any key, for example --config.model.source=qwen3.5-4b --config.mesh.tensor=2.
"""

from absl import flags

from anon_jax.cli import common
from anon_jax.errors import require


def define(values: flags.FlagValues) -> None:
    own = common.Flags(values, __name__)
    own.config()
    own.add("slice", "", "Devices by kind and size, such as v6e-16, v5p-64 or h100-8. Empty is this machine.")
    own.add("lower", False, "Also lower the full-size steps for those devices, which takes a minute or two.")


def run(values: flags.FlagValues) -> None:
    from anon_jax.experiment import config, plan

    text, fault = plan.describe(
        config.load(values.config, common.overrides(values)), values.slice, values.lower
    )
    print(text, flush=True)
    require(not fault, fault)
