"""GRASP for SmolLM2-360M on two CPU cores: SEAL's three-role SFT, and then GRPO."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import base, grasp, seal_cpu


def get_config() -> ConfigDict:
    config = seal_cpu.three_roles("grpo")
    config.grpo.reward.update(terms=("concealment", "judge"), weights=(0.7, 0.3))
    # GRPO trains only the rewriter. Without practice at judging, the model ends by rejecting most rewrites.
    config.grpo.update(anchor_data=(seal_cpu.SAMPLES, base.TRAJECTORIES), anchor_roles=("judge", "judge"))
    config.grpo.update(anchor_start=0.05, anchor_end=0.05)
    return config


def get_sweep() -> list[dict[str, Any]]:
    """The recipe, and then without self-refinement, GRPO, the judge's term, the guards and the anchor."""
    trained = {"evaluate.methods": ("grpo",)}
    no_judge = trained | {"grpo.reward.weights": (1.0, 0.0)}
    no_anchor = {
        "grpo.anchor_start": 0.0,
        "grpo.anchor_end": 0.0,
        "grpo.anchor_data": (),
        "grpo.anchor_roles": (),
    }
    no_anchor["evaluate.methods"] = ("refine model=grpo judge=sft_judge",)  # Its own judge is ruined.
    return [
        trained,
        {"evaluate.methods": ("feedback model=grpo rounds=1",)},
        {"stages": ("sft", "sft_judge", "evaluate"), "evaluate.methods": ("sft_judge",)},
        no_judge,
        trained | grasp.NO_GUARDS,
        no_judge | grasp.NO_GUARDS,
        no_judge | grasp.NO_GUARDS | no_anchor,
    ]
