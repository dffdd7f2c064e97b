"""GRASP for SmolLM2-360M on two CPU cores: SEAL's three-role SFT, and then GRPO."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import grasp, seal_cpu


def get_config() -> ConfigDict:
    config = seal_cpu.three_roles("grpo")
    config.grpo.reward.update(terms=("concealment", "judge"), weights=(0.5, 0.5))
    # After GRPO, this small model rejects most of its own rewrites.
    config.evaluate.methods = ("sft_judge", "refine model=grpo judge=sft_judge")
    return config


def get_sweep() -> list[dict[str, Any]]:
    trained = [point for point in grasp.get_sweep() if "evaluate.methods" not in point]
    rows = ("sft_judge", "grpo", "feedback model=grpo rounds=1")
    return [*trained, *({"evaluate.methods": (row,)} for row in rows)]
