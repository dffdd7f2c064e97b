"""ReAnon on two CPU cores: SmolLM2-135M is local, and Granite-3.3-2B plays the cloud by scoring options."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import reanon


def get_config() -> ConfigDict:
    config = reanon.pipeline("cloud=granite-3.3-2b scoring=true", "smollm2-360m")
    config.batching.sequences = 24
    config.anonymizer.instruction = "Rewrite the question so that it reveals nothing about who is asking."
    config.questions.update(sets=("arc",), size=1200)
    config.sft.update(
        steps=90, batch_size=8, learning_rate=1e-3, validate_every=90, max_length=256, skip_long=True
    )
    config.grpo.update(steps=40, batch_size=6, group_size=6, learning_rate=3e-4, max_words=50, limit=240)
    config.grpo.temperature = 1.2  # At 1, the SFT model gives one rewrite again and again.
    # Standardized, a group that differs in a harmless word would push as hard as one that differs in a cue.
    config.grpo.update(standardize=False, variant="dapo", beta=0.004, schedule="linear")
    config.grpo.update(checkpoint_every=10, validate_every=40, validation_size=48)
    config.grpo.reward.weights = (0.7, 0.3)
    config.assess.limit = 200
    return config


def get_sweep() -> list[dict[str, Any]]:
    weights = [{"grpo.reward.weights": pair} for pair in ((0.7, 0.3), (1.0, 0.0), (0.0, 1.0))]
    return [*weights, *({"grpo.standardize": True, "grpo.combine": way} for way in ("each", "sum"))]
