"""SEAL for SmolLM2-135M-Instruct on two CPU cores.

The stored trajectories are too few for DPO, so the fine-tuned model samples and rates its own.
"""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import base

_SFT_MIXTURE = {
    ("reddit_rewrites", "refine"): 1.5,
    ("teacher_trajectories", "refine"): 0.15,
    ("builtin", "refine"): 2.0,
    ("teacher_attacks", "attack"): 0.35,
    ("synthpai", "detect"): 2.0,
    ("builtin", "detect"): 2.5,
    ("reddit_rewrites", "judge"): 1.0,
    ("builtin", "judge"): 2.5,
}


def get_config() -> ConfigDict:
    config = three_roles("sft", "teach", "dpo", "evaluate", "export")
    config.teach.update(data=("reddit", "synthpai"), in_pieces=True, limit=120)
    config.teach.method = "refine rounds=3 temperature=1.0"
    config.dpo.update(data=("teach",), steps=16, batch_size=8, learning_rate=1e-4, validate_every=0)
    return config


def three_roles(*stages: str) -> ConfigDict:
    config = base.small(_SFT_MIXTURE, *stages)
    config.anonymizer.method = "refine"
    config.sft.steps = 300
    return config


def get_sweep() -> list[dict[str, Any]]:
    return [
        {"dpo.beta": 0.1},
        {"dpo.beta": 0.5},
        {"stages": ("sft", "evaluate"), "evaluate.methods": ("sft",)},
        {"evaluate.methods": ("rewrite model=dpo",)},
        {"evaluate.methods": ("refine model=dpo floor=0",)},
    ]
