"""Defaults that have changed. A workdir that began under a former one keeps it, unless it is overridden."""

from collections.abc import Mapping
from typing import Any

from anon_jax.experiment import schema

_GRPO = {"standardize": (True, False), "variant": ("grpo", "dapo"), "beta": (0.04, 0.004)}
_REWARD = {
    "reward.utility_metrics": (["rouge1", "rougeL", "bleu"], ["rouge1", "rougeL"]),
    "reward.utility_floor": (0.3, 0.4),
}
_TOY = {"data": (["builtin"], ["toy"])}  # In the recipe `smoke`.
_GENERATOR = {  # In the recipe `injuries_cpu`.
    "steps": (24, 48),
    "batch_size": (128, 256),
    "learning_rate": (3e-3, 2e-3),
    "schedule": ("cosine", "linear"),
    "checkpoint_every": (5, 4),
}
# By kind of stage: each key's value up to format 2 of run.json, and its value now.
_CHANGED: dict[str, Mapping[str, tuple[Any, Any]]] = {
    "sft": _TOY,
    "grpo": {**_GRPO, **_REWARD, **_TOY},
    "generator": _GENERATOR,
    "steer": _GRPO,
    "evaluate": _TOY,
    "export": {"dtype": ("float32", "auto")},
}


def held(config: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The keys that a config of an older format has at a former default, each with that and today's."""
    values = schema.flatten(config)
    return {
        f"{stage}.{key}": change
        for stage in config["stages"]
        for key, change in _CHANGED.get(config[stage]["kind"], {}).items()
        if values.get(f"{stage}.{key}") == change[0]
    }
