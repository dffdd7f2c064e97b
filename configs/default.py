"""The finder and the rewriter that ship with the package, from our own corpus alone."""

from ml_collections import ConfigDict

from anon_jax.anonymization.rewriter import GENERALIZING
from anon_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config("finder", "sft")
    config.finder.update(steps=360, batch_size=20, learning_rate=1e-3, schedule="linear", validate_every=360)
    config.finder.validation_size = 120

    config.model.source = "HuggingFaceTB/SmolLM2-360M-Instruct"
    config.anonymizer.update(instruction=GENERALIZING.instruction, method=GENERALIZING.method)
    config.sft.update(roles=("generalize",), steps=280, batch_size=20, learning_rate=1e-3, schedule="linear")
    config.sft.update(max_length=100, skip_long=True)  # A long sentence is mostly words to copy.
    config.sft.update(validate_every=280, validation_size=64, samples=0, checkpoint_every=25)
    return config
