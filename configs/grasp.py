"""GRASP at the paper's scale: SEAL's SFT, then GRPO against that model's own frozen attack and judgement.

It was planned, not run. The paper's weights and floor are unpublished, so these are ours.
"""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import base, seal

NO_GUARDS = {
    "grpo.reward.length_band": (0.0, 100.0),
    "grpo.reward.utility_floor": 0.0,
    "grpo.reward.judge_floor": 0.0,
    "grpo.reward.forbid_invention": False,
}


def get_config() -> ConfigDict:
    config = seal.three_roles("teach", "sft", "grpo", "evaluate", "export")
    config.grpo.steps = 200
    config.grpo.reward.update(terms=("concealment", "judge"), weights=(0.5, 0.5))
    config.evaluate.methods = ("mask", f"feedback model={base.TEACHER}", "sft", "grpo")
    return config


def get_sweep() -> list[dict[str, Any]]:
    return [
        {"grpo.reward.weights": (0.5, 0.5)},
        {"grpo.reward.weights": (0.8, 0.2)},
        {"grpo.reward.weights": (1.0, 0.0)},
        NO_GUARDS,
        {"evaluate.methods": ("sft",)},
        {"evaluate.methods": ("rewrite model=grpo",)},
    ]
