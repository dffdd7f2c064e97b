"""AgentStealth for SmolLM2-135M-Instruct on two CPU cores, from the stored teachers' rewrites and attacks."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import agentstealth, base

_SFT_MIXTURE = {
    ("reddit_rewrites", "refine"): 2.0,
    ("teacher_trajectories", "refine"): 0.15,
    ("builtin", "refine"): 3.0,
    ("teacher_attacks", "attack"): 0.6,
    ("synthpai", "attack"): 2.0,
    ("builtin", "attack"): 2.0,
}


def get_config() -> ConfigDict:
    config = base.small(_SFT_MIXTURE, "sft", "grpo", "evaluate", "export")
    config.anonymizer.method = "feedback"
    config.sft.steps = 150
    config.grpo.limit = 48
    config.grpo.reward.update(terms=("misses", "utility"), weights=(0.5, 0.5))
    return config


def get_sweep() -> list[dict[str, Any]]:
    signals = (
        tuple(w * (role == only) for (_, role), w in _SFT_MIXTURE.items()) for only in ("refine", "attack")
    )
    points = agentstealth.ablations(*signals)
    return [
        p | {"stages": tuple(s for s in p["stages"] if s != "teach")} if "stages" in p else p for p in points
    ]
