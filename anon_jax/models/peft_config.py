"""Reads a PEFT adapter_config.json. An option that is not known to leave the result alone is refused."""

import math
from pathlib import Path
from typing import Any

from anon_jax.errors import require, require_choice
from anon_jax.runtime import storage

_READ = ("peft_type", "base_model_name_or_path", "r", "lora_alpha", "use_rslora", "target_modules")
_WITHOUT_EFFECT = (
    *("task_type", "auto_mapping", "peft_version", "inference_mode", "lora_dropout", "runtime_config"),
    # These only tune another option, which is checked.
    *("megatron_core", "qalora_group_size", "layers_pattern", "ensure_weight_tying"),
    *("loftq_config", "eva_config", "corda_config", "astra_config", "lora_ga_config"),
)
# Where these have an effect they add or remove tensors, and the caller refuses that.
_SHOWN_BY_TENSORS = ("bias", "modules_to_save", "exclude_modules", "layers_to_transform")
# The others, such as PiSSA, OLoRA and LoftQ, change the base weights, and the adapter does not hold them.
_PLAIN_INITS = (True, False, None, "gaussian", "eva", "orthogonal", "mica", "nora")


def read(name: str, folder: Path) -> tuple[int, float, tuple[str, ...]]:
    """The rank, the alpha that scales the adapter by alpha / rank, and the names of its projections."""
    config = storage.read_json(folder / "adapter_config.json")
    adapter = f"the adapter in {name}"
    require_choice("adapter type", str(config.get("peft_type")), ["LORA"])
    init = config.pop("init_lora_weights", True)
    require(
        (init.lower() if isinstance(init, str) else init) in _PLAIN_INITS,
        f"{adapter} uses init_lora_weights={init}, so it may need other base weights than it names; "
        "in PEFT, merge it or convert it to plain LoRA",
    )
    require(
        config.pop("revision", None) in (None, "", "main"),
        f"{adapter} needs one revision of its base; download that, name its folder in "
        "base_model_name_or_path, and remove revision",
    )
    for option, value in config.items():
        require(
            option in (*_READ, *_WITHOUT_EFFECT, *_SHOWN_BY_TENSORS) or _is_off(value),
            f"{adapter} uses {option}, which is not supported; merge it in PEFT",
        )

    rank: Any = config.get("r")
    alpha: Any = config.get("lora_alpha")
    targets: Any = config.get("target_modules")
    require(type(rank) is int and rank > 0, f"{adapter} must give r as a positive whole number")
    require(
        type(alpha) in (int, float) and 0 < alpha < math.inf, f"{adapter} must give a positive lora_alpha"
    )
    require(
        isinstance(targets, list) and all(isinstance(target, str) for target in targets),
        f"{adapter} must list its target_modules by name",
    )
    scale = rank**0.5 if config.get("use_rslora") else 1.0
    return rank, alpha * scale, tuple(target.rpartition(".")[2] for target in targets)


def _is_off(value: Any) -> bool:
    """The number 0 is a setting, such as a layer's index."""
    return value is None or value is False or value in ("", [], {})
