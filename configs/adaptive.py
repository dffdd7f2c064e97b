"""Adaptive Text Anonymization at the paper's scale: a search and an assessment for each of its five tasks.

It was planned, not run. `model.source` is the anonymizer and the proposer, and may be any of `MODELS`.
"""

from collections.abc import Mapping
from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import base
from anon_jax.experiment.config import stage

MODELS = ("gemma-3-27b", "qwen3-30b-a3b", "mistral-small-24b", "qwen2.5-7b")
_EVALUATOR = base.TEACHER
_TASKS = {
    "db_bio": f"db_bio attacker={_EVALUATOR} judge={_EVALUATOR}",
    "synthpai": f"synthpai attacker={_EVALUATOR}",
    "tab": "tab",
    "pupa": f"pupa cloud={_EVALUATOR} judge={_EVALUATOR}",
    "medqa": f"medqa judge={_EVALUATOR}",
}
_BASELINES = (
    "mask",
    *(f"dp_prompt epsilon={epsilon}" for epsilon in (25, 50, 100, 200)),
    "feedback",
    "rupta",
    "task_prompt",
)


def get_config() -> ConfigDict:
    config = searches(_TASKS, _BASELINES)
    config.model.source = MODELS[0]
    config.mesh.update(data=1, fsdp=-1)
    return config


def searches(tasks: Mapping[str, str], baselines: tuple[str, ...]) -> ConfigDict:
    """The stages `search_NAME` and `assess_NAME` for each task."""
    config = base.get_config("export")
    config.model.dtype = "bfloat16"
    config.anonymizer.piece_words = 0
    with config.unlocked():
        for name, task in tasks.items():
            search, assess = config[f"search_{name}"], config[f"assess_{name}"] = (
                stage("search"),
                stage("assess"),
            )
            search.task = assess.task = task
            found = f"searched prompts=search_{name}"
            assess.methods = (*baselines, f"{found} point=seed", found)
    config.stages = tuple(f"{kind}_{name}" for name in tasks for kind in ("search", "assess"))
    return config


def ablations(*names: str) -> list[dict[str, Any]]:
    """Both stages, each alone, and MIPROv2."""
    changes = [
        ("phases", ("scalar", "rich")),
        ("phases", ("scalar",)),
        ("phases", ("rich",)),
        ("optimizer", "mipro"),
    ]
    return [{f"search_{name}.{key}": value for name in names} for key, value in changes]


def get_sweep() -> list[dict[str, Any]]:
    return [*ablations(*_TASKS), *({"model.source": model} for model in MODELS[1:])]
