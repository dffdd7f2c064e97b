"""Loads a Hugging Face model or PEFT adapter, from the hub or a folder, without PyTorch."""

import dataclasses
import functools
import json
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import huggingface_hub
import jax
import jax.numpy as jnp
import safetensors
import transformers
from jax.sharding import Mesh

from anon_jax.data.chat import ChatTokenizer
from anon_jax.errors import UserError, require, require_choice
from anon_jax.models import attention
from anon_jax.models.architecture import Architecture, Lora
from anon_jax.models.decoder import Spec
from anon_jax.models.model import Model, Slot, Weights, is_adapter, layout

DTYPES = ("float32", "bfloat16")
_HUB_FILES = ["*.json", "model*.safetensors", "adapter_model.safetensors", "*.jinja", "*.model", "merges.txt"]
# PEFT options that change what an adapter computes without adding tensors.
_UNSUPPORTED_LORA = ("use_dora", "rank_pattern", "alpha_pattern", "alora_invocation_tokens", "fan_in_fan_out")


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A model with what must travel with it."""

    model: Model
    tokenizer: ChatTokenizer
    config: dict[str, Any]  # config.json
    base: str  # The hub name or folder of the weights under the adapter.


def hf_name(name: str) -> str:
    """A weight's name in Hugging Face's or PEFT's files."""
    if is_adapter(name):
        return f"base_model.model.model.{name}.weight"
    return name if name.startswith("lm_head") else f"model.{name}"


def locate(source: str) -> Path:
    """The folder that holds a model, downloaded first if `source` is a hub name."""
    path = Path(source).expanduser()
    if path.exists():
        found = (path / "config.json").is_file() or (path / "adapter_config.json").is_file()
        require(found, f"{source} is not a model folder: it holds no config.json or adapter_config.json")
        return path.resolve()
    is_path = source.startswith((".", "/", "~")) or source.count("/") > 1 or not source
    require(not is_path, f"no model folder at {source!r}")
    return _download(source)


@functools.cache
def _download(name: str) -> Path:
    try:
        return Path(huggingface_hub.snapshot_download(name, allow_patterns=_HUB_FILES, tqdm_class=_Progress))
    except (OSError, ValueError, huggingface_hub.errors.HfHubHTTPError) as error:
        cause = type(error).__name__
        raise UserError(f"model {name!r} is no folder, and the hub did not provide it ({cause})") from error


class _Progress(huggingface_hub.utils.tqdm):
    """A bar only for a download that takes time, so that a cached model loads in silence."""

    def __init__(self, *args: Any, **options: Any):
        super().__init__(*args, **options | {"delay": 2})


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from error
    require(isinstance(content, dict), f"{path} must hold a JSON object")
    return content


def load(
    source: str,
    mesh: Mesh,
    dtype: str = "float32",
    remat: bool = False,
    load_base: Callable[[str], Pretrained] | None = None,
    kernel: str = "auto",
) -> Pretrained:
    """Loads each tensor straight into its shards. With a caching `load_base`, adapters share one base."""
    require_choice("dtype", dtype, DTYPES)
    folder = locate(source)
    if not (folder / "config.json").exists():
        return _load_adapter(
            folder, load_base or (lambda base: load(base, mesh, dtype, remat, kernel=kernel))
        )
    config = read_json(folder / "config.json")
    arch = Architecture.from_config(config)
    spec = Spec(arch, mesh, dtype, remat, attention=attention.choose(kernel, mesh, dtype, arch.head_dim))
    index = folder / "model.safetensors.index.json"
    files = set(read_json(index)["weight_map"].values()) if index.exists() else {"model.safetensors"}
    slots, paths = layout(spec), [folder / name for name in sorted(files)]
    # Some checkpoints hold a copy of a tied head.
    spare = {"lm_head.weight": slots["embed_tokens.weight"]} if spec.arch.tied else {}
    weights = _read_weights(paths, slots, dtype, spare)
    if spare and (head := weights.pop("lm_head.weight", None)) is not None:
        same = jnp.array_equal(head, weights["embed_tokens.weight"])
        require(same, f"the config in {folder} ties the embeddings, but its lm_head differs from them")
    base = str(folder) if Path(source).expanduser().exists() else source
    return Pretrained(Model(weights, spec), _load_tokenizer(folder, config), config, base)


def _load_adapter(folder: Path, load_base: Callable[[str], Pretrained]) -> Pretrained:
    config = read_json(folder / "adapter_config.json")
    require_choice("adapter type", str(config.get("peft_type")), ["LORA"])
    for option in _UNSUPPORTED_LORA:
        require(not config.get(option), f"the adapter in {folder} uses {option}, which is not supported")
    source, rank, targets = config["base_model_name_or_path"], config["r"], config["target_modules"]
    require(source, f"the adapter in {folder} names no base model")
    require(isinstance(targets, list), f"the adapter in {folder} must list its target_modules by name")
    base = load_base(str((folder / source).resolve()) if (folder / source).is_dir() else source)
    alpha = config["lora_alpha"] * (rank**0.5 if config.get("use_rslora") else 1.0)
    lora = Lora(rank, alpha, tuple(target.rpartition(".")[2] for target in targets))
    spec = dataclasses.replace(base.model.spec, lora=lora)
    slots = {name: slot for name, slot in layout(spec).items() if is_adapter(name)}
    adapter = _read_weights([folder / "adapter_model.safetensors"], slots, "float32")
    return dataclasses.replace(base, model=Model(base.model.merged().weights | adapter, spec))


def _load_tokenizer(folder: Path, config: dict[str, Any]) -> ChatTokenizer:
    found = any((folder / name).exists() for name in ("tokenizer.json", "tokenizer.model", "vocab.json"))
    require(found, f"{folder} holds no tokenizer")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the tokenizer in {folder} ({type(error).__name__})") from error
    generation = folder / "generation_config.json"
    stop_ids: list[Any] = []
    for settings in (config, read_json(generation) if generation.exists() else {}):
        ids = settings.get("eos_token_id")
        stop_ids += ids if isinstance(ids, list) else [ids]
    return ChatTokenizer(tokenizer, stop_ids)


def _read_weights(
    files: Iterable[Path], slots: dict[str, Slot], dtype: str, optional: dict[str, Slot] | None = None
) -> Weights:
    required, slots = slots, slots | (optional or {})
    wanted = {hf_name(name): name for name in slots}
    weights = {}
    for path in files:
        try:
            keys = safetensors.safe_open(path, framework="numpy").keys()
        except (OSError, safetensors.SafetensorError) as error:
            raise UserError(f"cannot read the weights in {path}: {error}") from error
        for key in keys:
            if key in wanted:
                weights[wanted[key]] = _read_shards(path, key, slots[wanted[key]], dtype)
            else:
                is_derived = key.endswith("rotary_emb.inv_freq")
                require(is_derived, f"{path} holds a tensor that the model does not use: {key}")
    for name in required:
        require(name in weights, f"the weights in {path.parent} lack the tensor {hf_name(name)}")
    return weights


def _read_shards(path: Path, key: str, slot: Slot, dtype: str) -> jax.Array:
    """Maps the file anew for each tensor, so that the pages read do not stay resident beside the weights."""
    tensor = safetensors.safe_open(path, framework="numpy").get_slice(key)
    shape = tuple(tensor.get_shape())
    require(shape == slot.shape, f"tensor {key} has shape {shape}, but the config implies {slot.shape}")
    return jax.make_array_from_callback(
        shape, slot.sharding, lambda index: tensor[index].astype(jnp.dtype(dtype), copy=False)
    ).block_until_ready()
