"""SmolLM2-135M-Instruct on the built-in corpus, sized for two CPU cores."""

from ml_collections import ConfigDict

from anon_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model.dtype = "bfloat16"

    # Short pieces, which a model this small can learn to write cleanly in a few steps.
    config.anonymizer.piece_words = 16
    config.sft.update(steps=48, batch_size=10, learning_rate=1e-3, validate_every=0)

    config.grpo.update(steps=4, batch_size=4, group_size=4, learning_rate=5e-5, schedule="constant")
    config.grpo.update(validate_every=0, min_leakage=0.5, limit=16)

    config.evaluate.update(limit=16, show=6, attributes=("location", "birthplace", "education", "occupation"))
    config.evaluate.methods = ("grpo",)
    return config
