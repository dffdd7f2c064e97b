"""Write a model as a Hugging Face folder, merged or as a PEFT adapter."""

from absl import flags

from anon_jax.cli.common import Flags


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.model()
    own.add("output", None, "The folder to write. It must be new or empty.")
    own.add("adapter", False, "Write the LoRA adapter alone.")


def run(values: flags.FlagValues) -> None:
    from anon_jax.experiment import exporting

    exporting.export(values.model, values.output, values.adapter)
