"""Print each key of a recipe, with its value and meaning. Without --config, print every kind's defaults.

--config.KEY=VALUE overrides a key first, as it does for train.
"""

from absl import flags

from anon_jax.cli import common
from anon_jax.errors import require


def define(values: flags.FlagValues) -> None:
    common.Flags(values, __name__).add("config", "", "A recipe's name, such as quickstart, or a Python file.")


def run(values: flags.FlagValues) -> None:
    overrides = common.overrides(values)
    require(values.config or not overrides, "an override needs --config")

    from anon_jax.experiment import config, keys

    print(keys.of_recipe(config.load(values.config, overrides)) if values.config else keys.reference())
