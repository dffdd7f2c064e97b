"""ReAnon on one 80 GB GPU, with no server: Qwen2.5-14B plays the cloud. It was planned, not run."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import reanon


def get_config() -> ConfigDict:
    config = reanon.get_config("qwen2.5-14b")
    config.model.update(source="smollm3-3b", int8="others")
    return config


def get_sweep() -> list[dict[str, Any]]:
    return reanon.get_sweep()
