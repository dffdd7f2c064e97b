"""Write a model as a Hugging Face folder, merged or as a PEFT adapter, or as a GGUF file."""

from pathlib import Path

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.errors import require


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.model()
    own.add("output", None, "A new or empty folder, or NAME.gguf for llama.cpp and Ollama.")
    own.add("adapter", False, "Write the LoRA adapter alone.")
    own.add(
        "dtype",
        "auto",
        "float32, bfloat16, float16 or, for GGUF, q8_0. auto is the model's own, or float16 for GGUF.",
    )
    own.add("shard_gb", 2.0, "The largest file of weights, which is about the memory that the export takes.")
    own.prompts()
    own.add("push", "", "Then upload the folder to this hub repository, OWNER/NAME.")
    own.add("public", False, "Let --push make or use a public repository.")


def run(values: flags.FlagValues) -> None:
    require(values.prompts or not values["point"].present, "--point goes with --prompts")
    require(values.push or not values.public, "--public goes with --push")

    is_gguf = Path(values.output).suffix.lower() == ".gguf"
    for name in ("adapter", "shard_gb", "push"):
        require(not is_gguf or values[name].value == values[name].default, f"--{name} does not go with GGUF")

    from anon_jax.experiment.export import exporting, gguf_file

    if is_gguf:
        gguf_file.write(values.model, values.output, values.dtype, values.prompts, values.point)
        return
    export = exporting.Export(values.adapter, values.dtype, values.shard_gb, values.prompts, values.point)
    if values.push:
        exporting.check_push(values.model, values.push, values.adapter)
    export.write(values.model, values.output)
    if values.push:
        print(exporting.push(values.output, values.push, values.public))
