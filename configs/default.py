"""The finder, the rewriter and the verifier that ship with the package, from our own corpus alone."""

from ml_collections import ConfigDict

from anon_jax.anonymization.rewriter import GENERALIZING
from anon_jax.configs import base
from anon_jax.experiment.config import stage


def get_config() -> ConfigDict:
    config = base.get_config("finder", "sft", "dpo", "verifier")
    with config.unlocked():
        config.finder_hard = stage("finder")
    config.stages = ("finder", "finder_hard", "sft", "dpo", "verifier")

    config.finder.update(steps=360, batch_size=20, learning_rate=1e-3, schedule="linear", validate_every=360)
    config.finder.validation_size = 120
    config.finder_hard.update(start="finder", blend=0.5, data=("builtin", "builtin_hard"), weights=(1.0, 2.0))
    config.finder_hard.update(steps=200, batch_size=30, learning_rate=6e-4, schedule="linear")
    config.finder_hard.update(validate_every=200, validation_size=120, checkpoint_every=25)

    config.model.source = "HuggingFaceTB/SmolLM2-360M-Instruct"
    config.anonymizer.update(instruction=GENERALIZING.instruction, method=GENERALIZING.method)
    config.sft.update(roles=("generalize",), steps=280, batch_size=20, learning_rate=1e-3, schedule="linear")
    config.sft.update(max_length=100, skip_long=True)  # A long sentence is mostly words to copy.
    config.sft.update(validate_every=280, validation_size=64, samples=0, checkpoint_every=25)
    config.dpo.update(data=("builtin_drafts",), steps=84, batch_size=12, beta=0.2, sft_weight=2.0)
    config.dpo.update(learning_rate=2e-4, schedule="linear", checkpoint_every=14)

    config.verifier.update(encoder="cross-encoder/nli-MiniLM2-L6-H768", rank=8, alpha=16.0)
    config.verifier.update(steps=180, batch_size=8, learning_rate=8e-4, schedule="linear", validate_every=60)
    return config
