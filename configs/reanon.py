"""ReAnon at the paper's scale: Qwen3.5-4B rewrites and composes, and Qwen3.5-27B answers from a server.

It was planned, not run. The paper's settings are unpublished, so these are ours.
"""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.anonymization.tasks.reanon import ReAnonTask
from anon_jax.configs import base

CLOUD = "http://127.0.0.1:8000/v1#Qwen/Qwen3.5-27B"


def get_config(cloud: str = CLOUD) -> ConfigDict:
    config = pipeline(f"cloud={cloud}", "gemma-3-12b")
    config.model.update(source="qwen3.5-4b", remat=True)
    config.mesh.update(data=1, fsdp=-1)
    config.questions.writer = cloud
    config.sft.update(steps=300, batch_size=16, max_length=2048)
    config.grpo.update(steps=200, batch_size=16, learning_rate=2e-5, max_new_tokens=768, max_length=2048)
    config.export.dtype = "bfloat16"
    return config


def pipeline(cloud: str, attacker: str) -> ConfigDict:
    """`attacker` only assesses. The reward's is the untrained model."""
    config = base.get_config("questions", "sft", "grpo", "assess", "export")
    config.model.dtype = "bfloat16"
    config.anonymizer.update(instruction=ReAnonTask.instruction, piece_words=0)
    config.sft.update(data=("questions", "questions"), roles=("rewrite", "compose"), weights=(3.0, 1.0))
    task = f"reanon data=questions local=sft {cloud}"
    config.grpo.update(data=("questions",), combine="each", **base.PAPER_GRPO)
    config.grpo.reward.update(base.PAPER_UTILITY)
    config.grpo.reward.update(task=f"{task} attacker=untrained", terms=("task_privacy", "task_utility"))
    config.grpo.reward.update(length_band=(0.1, 1.5), utility_floor=0.0)  # Cues can be most of a text.
    config.assess.task = f"{task} attacker={attacker}"
    config.assess.methods = ("mask", "drop_cues", "task_prompt model=untrained", "sft", "grpo")
    return config


def get_sweep() -> list[dict[str, Any]]:
    weights = [{"grpo.reward.weights": pair} for pair in ((0.5, 0.5), (1.0, 0.0), (0.0, 1.0))]
    return [*weights, {"grpo.combine": "sum"}]
