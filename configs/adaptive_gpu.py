"""Prompt search on one 80 GB GPU: Qwen2.5-32B scores SmolLM3-3B's rewrites. It was planned, not run."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import adaptive


def get_config() -> ConfigDict:
    config = adaptive.get_config()
    config.model.update(source="smollm3-3b", int8="others")
    return config


def get_sweep() -> list[dict[str, Any]]:
    return [point for point in adaptive.get_sweep() if "model.source" not in point]
