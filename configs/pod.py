"""Llama-3.1-8B on the Reddit comments and SynthPAI, sharded over all devices. It was lowered, not run."""

from ml_collections import ConfigDict

from anon_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model.update(source="llama-3.1-8b", dtype="bfloat16", remat=True)
    config.mesh.update(data=1, fsdp=-1)
    config.anonymizer.piece_words = 0

    config.sft.update(data=("reddit_rewrites", "builtin"), screen=True, steps=100, batch_size=64)
    config.grpo.update(data=("reddit", "synthpai"), steps=200, batch_size=32, learning_rate=2e-5)
    config.grpo.update(max_new_tokens=512, max_length=2048, checkpoint_every=10)
    config.grpo.reward.update(terms=("privacy", "utility", "similarity"), weights=(0.5, 0.25, 0.25))
    config.evaluate.update(data=("reddit", "synthpai"), attackers=("qwen2.5-7b",))
    config.export.dtype = "bfloat16"
    return config
