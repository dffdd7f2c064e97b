"""SEAL at the paper's scale: SFT on three roles from a teacher's trajectories, and then DPO.

It was planned, not run. Only a summary of the paper was at hand, so the settings are ours.
"""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import base


def get_config() -> ConfigDict:
    config = three_roles("teach", "sft", "dpo", "evaluate", "export")
    config.dpo.update(data=("teach",), steps=100, batch_size=16, learning_rate=2e-5, max_length=8192)
    config.evaluate.methods = ("mask", f"feedback model={base.TEACHER}", "sft", "dpo")
    return config


def three_roles(*stages: str) -> ConfigDict:
    config = base.large(*stages)
    config.anonymizer.update(method="refine", rounds=5)
    config.teach.update(data=("reddit", "synthpai_profiles"), model=base.TEACHER, method="refine rounds=5")
    config.sft.update(data=("teach", "teach", "teach", "reddit_rewrites"), weights=(2.0, 2.0, 1.0, 1.0))
    config.sft.update(roles=("refine", "detect", "judge", "judge"), steps=400, batch_size=16)
    return config


def get_sweep() -> list[dict[str, Any]]:
    return [
        {"dpo.beta": 0.1},
        {"dpo.beta": 0.5},
        {"stages": ("teach", "sft", "evaluate"), "evaluate.methods": ("sft",)},
        {"evaluate.methods": ("rewrite model=dpo",)},
        {"evaluate.methods": ("refine model=dpo floor=0",)},
    ]
