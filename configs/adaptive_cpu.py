"""Prompt search on two CPU cores, with Granite-3.3-2B as the anonymizer and the proposer.

DB-Bio's long texts take hours more, so its two stages run only if `stages` names them.
"""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import adaptive

_TASKS = {
    "synthpai": "synthpai attacker=smollm2-360m scoring=true",
    "db_bio": "db_bio attacker=smollm2-360m judge=smollm2-360m scoring=true",
}


def get_config() -> ConfigDict:
    config = adaptive.searches(_TASKS, ("mask", "task_prompt"))
    config.stages = ("search_synthpai", "assess_synthpai")
    config.model.source = "granite-3.3-2b"
    config.batching.sequences = 24
    for name, (budget, size, tested) in {"synthpai": (240, 24, 96), "db_bio": (120, 12, 24)}.items():
        search = config[f"search_{name}"]
        search.update(budget=budget, validation_size=size, minibatch=4, patience=2, finalists=2)
        search.proposals = "rules"  # Its whole instructions are long, and make it paraphrase more.
        config[f"assess_{name}"].limit = tested
    return config


def get_sweep() -> list[dict[str, Any]]:
    return adaptive.ablations("synthpai")
