"""GRASP for SmolLM2-135M-Instruct on two CPU cores, from the stored teachers' rewrites and attacks."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import grasp, seal_cpu


def get_config() -> ConfigDict:
    config = seal_cpu.three_roles("sft", "grpo", "evaluate", "export")
    config.grpo.update(steps=16, validate_every=16)
    config.grpo.reward.update(terms=("concealment", "judge"), weights=(0.5, 0.5))
    return config


def get_sweep() -> list[dict[str, Any]]:
    return grasp.get_sweep()
