"""Run a recipe's stages. The same line resumes it, and after a change reruns only what that affects.

--config.KEY=VALUE overrides any key, for example --config.sft.steps=200 or --config.sft.data=mine.jsonl.
"""

from absl import flags

from anon_jax.cli import common


def define(values: flags.FlagValues) -> None:
    own = common.Flags(values, __name__)
    own.config()
    own.add("workdir", None, "The folder or gs:// path for checkpoints, metrics and results.")
    own.hosts()


def run(values: flags.FlagValues) -> None:
    from anon_jax.experiment import config, runner
    from anon_jax.experiment.workdir import Workdir
    from anon_jax.models import devices

    devices.claim_memory()
    recipe = config.load(values.config, common.overrides(values), Workdir(values.workdir))
    common.join_hosts(values)
    runner.run(recipe, values.workdir, lambda text: print(text, flush=True))
