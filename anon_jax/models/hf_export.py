"""Writes a model as a folder that transformers loads, or its adapter as one that PEFT loads."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors.numpy
from etils import epath

from anon_jax.models import families
from anon_jax.models.architecture import Lora
from anon_jax.models.hf_import import Pretrained
from anon_jax.models.model import is_adapter
from anon_jax.runtime import hosts, storage
from anon_jax.tokens.chat import ChatTokenizer

DTYPES = ("float32", "bfloat16", "float16")
SHARD_BYTES = 2 * 10**9

Tensors = Iterable[tuple[str, np.ndarray]]  # Under our names, each made when it is asked for.


def hf_name(name: str, within: str = "model") -> str:
    """A weight's name in Hugging Face's or PEFT's files."""
    if is_adapter(name):
        return f"base_model.model.{within}.{name}.weight"
    return name if name.startswith("lm_head") else f"{within}.{name}"


def save(pretrained: Pretrained, target: epath.Path, finish: Callable[[Path], object] = str) -> None:
    """Saves the adapter or, if there is none, the whole model. All hosts gather, and the leader writes."""
    model, config, tokenizer = pretrained.model, pretrained.config, pretrained.tokenizer
    tensors = ((name, hosts.fetch(weight)) for name, weight in sorted(model.split()[0].items()))

    def write() -> None:
        storage.remove(target)
        with storage.whole_folder(target) as folder:
            if model.spec.lora.rank:
                write_adapter(folder, tensors, config, tokenizer, model.spec.lora, pretrained.base)
            else:
                dtype = model.weights["embed_tokens.weight"].dtype.name
                write_model(folder, tensors, config, tokenizer, dtype)
            finish(folder)

    hosts.lead(write, together=tensors)


def write_model(
    folder: Path,
    tensors: Tensors,
    config: dict[str, Any],
    tokenizer: ChatTokenizer,
    dtype: str,
    shard_bytes: int = SHARD_BYTES,
) -> None:
    """Holds one file's worth of weights at a time."""
    shards: list[list[str]] = []
    held: dict[str, np.ndarray] = {}
    total = 0

    def flush() -> None:
        _save_tensors(held, folder / str(len(shards)))
        shards.append(list(held))
        held.clear()

    for key, tensor in _as_stored(tensors, dtype):
        if held and sum(other.nbytes for other in held.values()) + tensor.nbytes > shard_bytes:
            flush()
        held[key], total = tensor, total + tensor.nbytes
    flush()

    files: dict[str, str] = {}
    for number, keys in enumerate(shards):
        part = f"-{number + 1:05}-of-{len(shards):05}" if len(shards) > 1 else ""
        (folder / str(number)).rename(folder / f"model{part}.safetensors")
        files |= dict.fromkeys(keys, f"model{part}.safetensors")
    if len(shards) > 1:
        index = {"metadata": {"total_size": total}, "weight_map": files}
        storage.write_json(folder / "model.safetensors.index.json", index)

    config = families.exported_config(config) | {"dtype": dtype, "torch_dtype": dtype}
    storage.write_json(folder / "config.json", config)
    ids = {"bos_token_id": tokenizer.hf.bos_token_id, "pad_token_id": tokenizer.hf.pad_token_id}
    storage.write_json(folder / "generation_config.json", ids | {"eos_token_id": list(tokenizer.stop_ids)})
    tokenizer.hf.save_pretrained(folder)


def write_adapter(
    folder: Path,
    tensors: Tensors,
    config: dict[str, Any],
    tokenizer: ChatTokenizer,
    lora: Lora,
    base: str,
    dtype: str = "float32",
) -> None:
    # transformers loads these two only with their vision towers, whose projections have the same names.
    sees = config["model_type"] in ("gemma3", "mistral3")
    stored = _as_stored(tensors, dtype, "model.language_model" if sees else "model")
    _save_tensors(dict(stored), folder / "adapter_model.safetensors")
    settings = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": base,
        "r": lora.rank,
        "lora_alpha": lora.alpha,
        "target_modules": list(lora.targets),
        "exclude_modules": r".*vision_tower.*" if sees else None,
    }
    storage.write_json(folder / "adapter_config.json", settings)
    tokenizer.hf.save_pretrained(folder)


def _as_stored(tensors: Tensors, dtype: str, within: str = "model") -> Iterator[tuple[str, np.ndarray]]:
    for name, tensor in tensors:
        # safetensors writes a view's buffer as it lies in memory, whatever its strides.
        tensor, key = np.ascontiguousarray(tensor, jnp.dtype(dtype)), hf_name(name, within)
        stem, stacked, projection = key.partition(".experts.")
        if stacked:
            yield from ((f"{stem}.experts.{i}.{projection}.weight", part) for i, part in enumerate(tensor))
        else:
            yield key, tensor


def _save_tensors(tensors: dict[str, np.ndarray], path: Path) -> None:
    try:
        safetensors.numpy.save_file(tensors, path, metadata={"format": "pt"})
    except safetensors.SafetensorError as error:
        raise OSError(f"cannot write the weights: {error}") from error
