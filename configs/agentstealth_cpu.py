"""AgentStealth for SmolLM2-360M on two CPU cores, from a frontier model's trajectories on our corpus."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import agentstealth, base


def get_config() -> ConfigDict:
    config = base.small("sft", "roles", "grpo", "evaluate", "export")
    config.anonymizer.method = "feedback"
    config.grpo.reward.update(terms=("misses", "utility"), weights=(0.7, 0.3))
    config.evaluate.methods = ("sft", "grpo")
    return config


def get_sweep() -> list[dict[str, Any]]:
    anonymizing, attacking = (7.0, 1.0, 0.0, 0.0, 0.0), (0.0, 0.0, 8.0, 3.0, 1.0)
    _, *points = agentstealth.ablations(anonymizing, attacking)
    untrained = {"stages": ("evaluate",), "evaluate.methods": ("feedback model=smollm2-360m scoring=true",)}
    return [untrained] + [
        p | {"stages": tuple(s for s in p["stages"] if s != "teach")} if "stages" in p else p for p in points
    ]
