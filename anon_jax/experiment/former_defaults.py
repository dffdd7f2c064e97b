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
# By kind of stage: each key's value up to format 2 of run.json, and its value now.
_CHANGED: dict[str, Mapping[str, tuple[Any, Any]]] = {
    "sft": _TOY,
    "grpo": {**_GRPO, **_REWARD, **_TOY},
    "steer": _GRPO,
    "evaluate": _TOY,
    "export": {"dtype": ("float32", "auto")},
}
_INJURIES = {  # Likewise, for the whole keys of the recipe `injuries_cpu`.
    "corpus.schema": ("injuries", "injuries_detailed"),
    "generator.steps": (24, 48),
    "generator.batch_size": (128, 256),
    "generator.learning_rate": (3e-3, 2e-3),
    "generator.schedule": ("cosine", "linear"),
    "generator.checkpoint_every": (5, 4),
    "anchors.count": (120, 240),
    "anchors.top_p": (0.95, 1.0),
    "steer.beta": (0.01, 0.2),
}


def held(config: Mapping[str, Any]) -> dict[str, tuple[Any, Any]]:
    """The keys that a config of an older format has at a former default, each with that and today's."""
    values = schema.flatten(config)
    by_stage = [
        (f"{stage}.{key}", change)
        for stage in config["stages"]
        for key, change in _CHANGED.get(config[stage]["kind"], {}).items()
    ]
    return {key: change for key, change in [*by_stage, *_INJURIES.items()] if values.get(key) == change[0]}
