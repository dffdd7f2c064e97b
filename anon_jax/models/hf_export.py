"""Writes a model as a folder that transformers loads, or its adapter as one that PEFT loads."""

import json
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors.numpy

from anon_jax.errors import require
from anon_jax.models.architecture import Architecture
from anon_jax.models.hf_import import Pretrained, hf_name
from anon_jax.models.model import is_adapter

SHARD_BYTES = 4 * 2**30


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def save_merged(pretrained: Pretrained, folder: Path, shard_bytes: int = SHARD_BYTES) -> None:
    """Writes the weights with any adapter merged in, holding one file's worth on the host at a time."""
    model, tokenizer = pretrained.model, pretrained.tokenizer
    folder.mkdir(parents=True, exist_ok=True)
    base = model.without_lora().weights
    shards: list[list[str]] = []
    room = 0
    for name, weight in base.items():
        if weight.nbytes > room:
            shards.append([])
            room = shard_bytes
        shards[-1].append(name)
        room -= weight.nbytes
    files: dict[str, str] = {}
    for number, names in enumerate(shards, 1):
        part = f"-{number:05}-of-{len(shards):05}" if len(shards) > 1 else ""
        _save_tensors(
            {name: model.merged_weight(name) for name in names}, folder / f"model{part}.safetensors"
        )
        files |= {hf_name(name): f"model{part}.safetensors" for name in names}
    if len(shards) > 1:
        index = {"metadata": {"total_size": sum(w.nbytes for w in base.values())}, "weight_map": files}
        write_json(folder / "model.safetensors.index.json", index)

    dtype = base["embed_tokens.weight"].dtype.name
    config = pretrained.config | _rope_in_both_spellings(model.spec.arch)
    write_json(folder / "config.json", config | {"dtype": dtype, "torch_dtype": dtype})
    ids = {"bos_token_id": tokenizer.hf.bos_token_id, "pad_token_id": tokenizer.hf.pad_token_id}
    write_json(folder / "generation_config.json", ids | {"eos_token_id": list(tokenizer.stop_ids)})
    tokenizer.hf.save_pretrained(folder)


def save_adapter(pretrained: Pretrained, folder: Path) -> None:
    model, lora = pretrained.model, pretrained.model.spec.lora
    require(lora.rank, "the model has no LoRA adapter to export; export it merged")
    folder.mkdir(parents=True, exist_ok=True)
    adapter = {name: weight for name, weight in model.weights.items() if is_adapter(name)}
    _save_tensors(adapter, folder / "adapter_model.safetensors")
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": pretrained.base,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": list(lora.targets),
    }
    write_json(folder / "adapter_config.json", config)
    pretrained.tokenizer.hf.save_pretrained(folder)


def _save_tensors(weights: dict[str, jax.Array], path: Path) -> None:
    # safetensors writes a view's buffer as it lies in memory, whatever its strides.
    tensors = {hf_name(name): np.ascontiguousarray(weight) for name, weight in weights.items()}
    safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})


def _rope_in_both_spellings(arch: Architecture) -> dict[str, Any]:
    """transformers 4 ignores `rope_parameters`, and would silently use a base of 10,000."""
    scaling = {"default": {}, "linear": {"factor": arch.rope.factor}, "llama3": dict(vars(arch.rope))}
    parameters = scaling[arch.rope.rope_type] | {"rope_type": arch.rope.rope_type}
    parameters["rope_theta"] = arch.rope.rope_theta
    return {
        "rope_parameters": parameters,
        "rope_theta": arch.rope.rope_theta,
        "rope_scaling": None if arch.rope.rope_type == "default" else parameters,
    }
