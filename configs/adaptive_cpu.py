"""Prompt search on two CPU cores, with SmolLM2-360M as the anonymizer and the proposer."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import adaptive

_TASKS = {
    "synthpai": "synthpai attacker=smollm2-135m scoring=true",
    "db_bio": "db_bio attacker=smollm2-360m judge=smollm2-360m scoring=true",
}


def get_config() -> ConfigDict:
    config = adaptive.searches(_TASKS, ("mask", "task_prompt"))
    config.model.source = "smollm2-360m"
    config.batching.sequences = 24
    for name, (budget, size, tested) in {"synthpai": (400, 32, 96), "db_bio": (120, 12, 24)}.items():
        config[f"search_{name}"].update(budget=budget, validation_size=size, proposals="rules", finalists=2)
        config[f"assess_{name}"].limit = tested
    config.assess_synthpai.task = "synthpai attacker=smollm2-360m scoring=true"  # It guided no search.
    return config


def get_sweep() -> list[dict[str, Any]]:
    return adaptive.ablations(*_TASKS)
