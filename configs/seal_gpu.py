"""SEAL on one 80 GB GPU: Qwen2.5-32B teaches SmolLM3-3B. It was planned, not run."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import base, seal


def get_config() -> ConfigDict:
    config = base.on_one_gpu(seal.get_config())
    config.dpo.max_length = config.sft.max_length
    return config


def get_sweep() -> list[dict[str, Any]]:
    return seal.get_sweep()
