"""Write a model as a Hugging Face folder, merged or as a PEFT adapter."""

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.errors import require


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.model()
    own.add("output", None, "The folder to write. It must be new or empty.")
    own.add("adapter", False, "Write the LoRA adapter alone.")
    own.add("dtype", "auto", "auto keeps the model's own. Or float32, bfloat16 or float16.")
    own.add("shard_gb", 2.0, "The largest file of weights, which is about the memory that the export takes.")
    own.prompts()
    own.add("push", "", "Then upload the folder to this hub repository, OWNER/NAME.")
    own.add("public", False, "Let --push make or use a public repository.")


def run(values: flags.FlagValues) -> None:
    require(values.prompts or not values["point"].present, "--point goes with --prompts")
    require(values.push or not values.public, "--public goes with --push")

    from anon_jax.experiment.export import exporting

    export = exporting.Export(values.adapter, values.dtype, values.shard_gb, values.prompts, values.point)
    if values.push:
        exporting.check_push(values.model, values.push, values.adapter)
    export.write(values.model, values.output)
    if values.push:
        print(exporting.push(values.output, values.push, values.public))
