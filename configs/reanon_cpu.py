"""ReAnon on two CPU cores: SmolLM2-135M is local, and SmolLM2-1.7B plays the cloud by scoring options."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import reanon


def get_config() -> ConfigDict:
    config = reanon.pipeline("cloud=smollm2-1.7b scoring=true", "smollm2-360m")
    config.batching.sequences = 24
    config.anonymizer.instruction = "Rewrite the question so that it reveals nothing about who is asking."
    config.questions.update(sets=("arc",), size=1200)
    config.sft.update(
        steps=90, batch_size=8, learning_rate=1e-3, validate_every=90, max_length=256, skip_long=True
    )
    config.grpo.update(steps=20, batch_size=6, group_size=4, learning_rate=1e-4, max_words=50, limit=240)
    config.grpo.update(variant="dapo", beta=0.01, checkpoint_every=10, validate_every=20)
    config.assess.limit = 200
    return config


def get_sweep() -> list[dict[str, Any]]:
    return reanon.get_sweep()
