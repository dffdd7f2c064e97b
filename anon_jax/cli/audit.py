"""Test DP-SGD's claim by experiment: a lower bound on epsilon, beside a run with no noise.

Prints one JSON object. Exits 3 if the claim is refuted, and 4 if even the run with no noise was not caught.
"""

import dataclasses
import json

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.errors import require


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.add("model", "random", "A model, or random for a tiny one that needs no download.")
    own.add("epsilon", 1.0, "The claim to test.")
    own.add("delta", 1e-5, "Its delta.")
    own.add("canaries", 400, "Random texts, each trained on or not by a fair coin.")
    own.add("guesses", 100, "How many of the coins to guess. More can show a higher bound.")
    own.add("steps", 20, "Training steps.")
    own.add("sampling_rate", 0.5, "A canary's chance to be in a step.")
    own.add("learning_rate", 3e-3, "For AdamW.")
    own.add("rank", 0, "Of the LoRA adapter. 0 trains all weights.")
    own.dtype()


def run(values: flags.FlagValues) -> int:
    from anon_jax.experiment.dp import auditing
    from anon_jax.experiment.graph import RANDOM
    from anon_jax.experiment.registry import ModelRegistry
    from anon_jax.inference.local import LocalModel
    from anon_jax.models import tiny

    audit = auditing.Audit(**{f.name: getattr(values, f.name) for f in dataclasses.fields(auditing.Audit)})
    is_adapting = values.rank and values.model != RANDOM
    require(is_adapting or not values.int8, "--int8 needs a --model, and a --rank above 0")
    models = ModelRegistry(values.dtype, int8=values.int8)
    made = (
        tiny.random_model([], models.mesh.build(), 0)
        if values.model == RANDOM
        else models.pretrained(values.model)
    )
    result = audit.run(LocalModel(made.model, made.tokenizer))
    print(json.dumps(result))
    return 3 if result["refuted"] else 0 if result["control"]["caught"] else 4
