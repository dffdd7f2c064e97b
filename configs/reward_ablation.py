"""A sweep over the quickstart's rewards. All points of one seed share their SFT stage."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import quickstart


def get_config() -> ConfigDict:
    config = quickstart.get_config()
    config.stages = ("sft", "grpo", "evaluate")
    config.grpo.steps = 40
    config.evaluate.update(split="validation", limit=0, show=0)
    return config


def get_sweep() -> dict[str, list[Any]]:
    return {
        "grpo.reward.terms": [("privacy", "utility"), ("privacy", "similarity")],
        "grpo.standardize": [True, False],
    }
