"""SEAL for SmolLM2-360M on two CPU cores, from a frontier model's trajectories and ratings on our corpus."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import base
from anon_jax.experiment.config import stage

SAMPLES = "builtin_samples"


def get_config() -> ConfigDict:
    config = three_roles("dpo")
    config.dpo.update(data=(SAMPLES,), steps=40, batch_size=6, beta=0.2, sft_weight=1.0)
    config.dpo.update(learning_rate=2e-4, schedule="linear", validate_every=0, checkpoint_every=10)
    return config


def three_roles(second_stage: str) -> ConfigDict:
    """`sft` is AgentStealth's. `sft_judge` adds the third role, and keeps the other two in practice."""
    config = base.small("sft", "roles", second_stage, "evaluate", "export")
    with config.unlocked():
        config.sft_judge = stage("sft")
    config.stages = ("sft", "sft_judge", *config.stages[1:])
    config.anonymizer.method = "refine"

    mixture = {
        (SAMPLES, "judge"): 3.5,
        (base.TRAJECTORIES, "judge"): 1.2,
        (SAMPLES, "spot"): 0.8,
        (base.TRAJECTORIES, "spot"): 0.5,
        (base.TRAJECTORIES, "detect"): 1.0,
        (base.TRAJECTORIES, "refine"): 1.0,
    }
    data, roles = zip(*mixture, strict=True)
    judging = config.sft_judge
    judging.update(data=data, roles=roles, weights=tuple(mixture.values()), max_length=128, skip_long=True)
    judging.update(steps=100, batch_size=8, learning_rate=4e-4, schedule="linear")
    judging.update(validate_every=0, samples=0, checkpoint_every=20)
    config.roles.rated = (SAMPLES,)
    config.evaluate.methods = ("sft_judge", second_stage)
    return config


def get_sweep() -> list[dict[str, Any]]:
    return [
        {"dpo.beta": 0.2},
        {"dpo.beta": 0.5},
        {"stages": ("sft", "sft_judge", "evaluate"), "evaluate.methods": ("sft_judge",)},
        {"evaluate.methods": ("feedback model=dpo rounds=1",)},
        {"evaluate.methods": ("refine model=dpo floor=0",)},
    ]
