"""The recipe for the benchmark's model: SmolLM2-135M-Instruct, taught to edit whole comments."""

from ml_collections import ConfigDict

from anon_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.stages = ("sft", "export")
    config.model.dtype = "bfloat16"
    config.anonymizer.piece_words = 0
    config.sft.update(data=("reddit_rewrites",), steps=94, batch_size=2, learning_rate=1e-3, validate_every=0)
    return config
