"""Run a recipe's stages. The same line resumes it.

--config.KEY=VALUE overrides any key, for example --config.sft.steps=200 or --config.sft.data=mine.jsonl.
"""

from absl import flags

from anon_jax.cli.common import Flags

_PREFIX = "config."


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.add("config", None, "A recipe's name (smoke, quickstart, reddit_cpu) or a Python file.")
    own.add("workdir", None, "The folder for checkpoints, metrics and results.")


def define_overrides(values: flags.FlagValues, arguments: list[str]) -> None:
    """The keys depend on the recipe, so each override that was typed becomes a flag."""
    for name in dict.fromkeys(a[2:].partition("=")[0] for a in arguments if a.startswith(f"--{_PREFIX}")):
        Flags(values, __name__).add(name, None, "An override.")


def run(values: flags.FlagValues) -> None:
    from anon_jax.experiment import config, runner

    overrides = {
        name.removeprefix(_PREFIX): getattr(values, name) for name in values if name.startswith(_PREFIX)
    }
    runner.run(config.load(values.config, overrides), values.workdir, lambda text: print(text, flush=True))
