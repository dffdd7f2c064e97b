"""AgentStealth at the paper's scale: a teacher's workflow, dual-signal SFT, and self-adversarial RL.

It was planned, not run. The teacher is a local model; `teach.model` also takes a server.
"""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import base


def get_config() -> ConfigDict:
    config = base.large("teach", "sft", "grpo", "evaluate", "export")
    config.anonymizer.update(method="feedback", rounds=5)
    config.teach.update(data=("reddit", "synthpai_profiles"), model=base.TEACHER, method="agentstealth")

    config.sft.update(data=("teach", "teach"), roles=("refine", "attack"), weights=(1.0, 1.0))
    config.sft.update(steps=300, batch_size=16, learning_rate=1e-4)
    config.sft.lora.update(rank=8, alpha=16.0)
    config.grpo.lora.update(rank=16, alpha=32.0)

    config.grpo.update(steps=200)
    config.grpo.reward.update(terms=("misses", "utility"), weights=(0.5, 0.5))
    config.evaluate.methods = ("mask", "feedback model=untrained rounds=5", "sft", "grpo")
    return config


def get_sweep() -> list[dict[str, Any]]:
    """The workflow's parts, and then the ablations that `agentstealth_cpu` has too."""
    workflows = ("rules=0", "utility_drop=1", "rules=0 examples=2", "adaptive=true")
    return [
        *({"teach.method": f"agentstealth {setting}"} for setting in workflows),
        *ablations(anonymizing=(1.0, 0.0), attacking=(0.0, 1.0)),
    ]


def ablations(anonymizing: tuple[float, ...], attacking: tuple[float, ...]) -> list[dict[str, Any]]:
    no_rl = {"stages": ("teach", "sft", "evaluate"), "evaluate.methods": ("sft",)}
    summary = {
        "grpo.reward.terms": ("misses", "similarity", "fluency"),
        "grpo.reward.weights": (0.5, 0.3, 0.2),
    }
    return [
        {"stages": ("evaluate",), "evaluate.methods": ("feedback model=untrained",)},
        no_rl | {"sft.weights": anonymizing},
        no_rl | {"sft.weights": attacking},
        no_rl,
        {"grpo.algorithm": "grpo"},
        summary,
        summary | {"grpo.algorithm": "ppo"},
    ]
