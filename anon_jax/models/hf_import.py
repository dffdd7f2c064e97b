"""Loads a Hugging Face model or PEFT adapter, from the hub or a folder, without PyTorch."""

import concurrent.futures
import dataclasses
import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from etils import epath

from anon_jax.errors import require, require_choice
from anon_jax.models import (
    attention,
    families,
    fingerprints,
    hf_files,
    peft_config,
    plain_tokenizer,
    quantization,
)
from anon_jax.models.architecture import NO_LORA, Architecture, Lora
from anon_jax.models.model import Model, Weights, is_adapter, layout, loaded_dtype
from anon_jax.models.sharding import AnyMesh, MeshShape
from anon_jax.models.spec import Spec
from anon_jax.runtime import hosts, storage
from anon_jax.tokens.chat import ChatTokenizer

DTYPES = ("float32", "bfloat16")
_ALIGNMENT = 64  # Bytes.
_PREFIXES = re.compile(r"^(?:(?:base_model|model|language_model)\.)+")
_IGNORED = re.compile(r"(?:vision_tower|visual|multi_modal_projector|mtp)\..*|.*rotary_emb\.inv_freq")


@dataclasses.dataclass(frozen=True)
class Pretrained:
    """A model with what must travel with it."""

    model: Model
    tokenizer: ChatTokenizer
    config: dict[str, Any]  # config.json
    base: str  # The hub name or folder of the weights under the adapter.


@dataclasses.dataclass(frozen=True)
class StoredModel:
    """A model or an adapter in its files, checked against its config. No weight has been read."""

    name: str
    folder: Path
    config: dict[str, Any]
    arch: Architecture
    tensors: hf_files.Tensors
    lora: Lora = NO_LORA
    under: "StoredModel | None" = None  # What an adapter adapts, which may itself be an adapter.

    @property
    def root(self) -> "StoredModel":
        return self.under.root if self.under else self

    def merged_weight(self, name: str) -> np.ndarray:
        """With each adapter's product added, in float32 so that no small update is rounded away."""
        if not self.under:
            return self.tensors.read(name)
        weight, stem = self.under.merged_weight(name), name.removesuffix("weight")
        if stem + "lora_A" not in self.tensors.shapes:
            return weight
        a, b = (self.tensors.read(stem + part).astype(np.float32) for part in ("lora_A", "lora_B"))
        return weight.astype(np.float32) + self.lora.alpha / self.lora.rank * (b @ a)

    def tokenizer(self) -> ChatTokenizer:
        hf = plain_tokenizer.PlainTokenizer(self.root.folder) if self._is_plain() else self._hf_tokenizer()
        return ChatTokenizer(hf, self._stop_ids())

    def _is_plain(self) -> bool:
        """Whether its tokenizer is a pinned model's, which no adapter changes."""
        if not self.under:
            return plain_tokenizer.reads(self.folder)
        has_own = hf_files.has_whole_tokenizer(self.folder) or hf_files.chat_template(self.folder)
        return not has_own and self.under._is_plain()

    def _hf_tokenizer(self) -> Any:
        """An adapter's own tokenizer and chat template come before those of the model under it."""
        if not self.under:
            return hf_files.tokenizer(self.folder)
        if not hf_files.has_whole_tokenizer(self.folder):
            inherited = self.under._hf_tokenizer()
            inherited.chat_template = hf_files.chat_template(self.folder) or inherited.chat_template
            return inherited
        own = hf_files.tokenizer(self.folder)
        if len(own) > self.root.tensors.shapes["embed_tokens.weight"][0]:  # Some base tokenizers do so too.
            require(
                len(own) <= len(self.under._hf_tokenizer()),
                f"the tokenizer of the adapter in {self.name} adds tokens that have no embeddings",
            )
        own.chat_template = own.chat_template or self.under._hf_tokenizer().chat_template
        return own

    def _stop_ids(self) -> list[Any]:
        inherited = self.under._stop_ids() if self.under else _end_ids(families.text_config(self.config))
        generation = self.folder / "generation_config.json"
        return inherited + (_end_ids(storage.read_json(generation)) if generation.exists() else [])


def _end_ids(settings: dict[str, Any]) -> list[Any]:
    ids = settings.get("eos_token_id")
    return ids if isinstance(ids, list) else [ids]


def examine(source: str) -> StoredModel:
    name, folder = hf_files.canonical(source), hf_files.locate(source)
    if not (folder / "config.json").exists():
        return _examine_adapter(name, folder)
    require(
        not (folder / "adapter_config.json").exists(),
        f"{name} holds both config.json and adapter_config.json; keep model and adapter in two folders",
    )
    config = storage.read_json(folder / "config.json")
    arch, tensors = families.architecture(config), hf_files.Tensors(folder, "model", _our_name)
    has_spare_head = arch.tied and "lm_head.weight" in tensors.shapes
    tensors.require(shapes(dataclasses.replace(arch, tied=False) if has_spare_head else arch))
    if has_spare_head:
        same = np.array_equal(tensors.read("lm_head.weight"), tensors.read("embed_tokens.weight"))
        require(same, f"the config in {folder} ties the embeddings, but its lm_head differs from them")
    return StoredModel(name, folder, config, arch, tensors)


def base_of(name: str, folder: Path | epath.Path) -> str:
    """The model under an adapter. A workdir names it by a relative path, so that it can move."""
    base = storage.read_json(folder / "adapter_config.json").get("base_model_name_or_path")
    require(base, f"the adapter in {name} names no base model")
    beside = hf_files.is_folder(name) and (str(base).startswith(".") or (folder / str(base)).is_dir())
    named = str(storage.resolve(name) / str(base)) if beside else str(base)
    return hf_files.canonical(fingerprints.find_base(folder, named))


def _examine_adapter(name: str, folder: Path) -> StoredModel:
    rank, alpha, targets = peft_config.read(name, folder)
    under = examine(base_of(name, folder))
    lora = Lora(rank, alpha, targets).within(under.arch)
    tensors = hf_files.Tensors(folder, "adapter_model", _our_name)
    tensors.require({key: shape for key, shape in shapes(under.arch, lora).items() if is_adapter(key)})
    return StoredModel(name, folder, under.config, under.arch, tensors, lora, under)


def shapes(arch: Architecture, lora: Lora = NO_LORA) -> dict[str, tuple[int, ...]]:
    return {
        name: param.shape for name, param in layout(Spec(arch, MeshShape().abstract(1), lora=lora)).items()
    }


def _our_name(key: str) -> str | None:
    name = _PREFIXES.sub("", key)
    return None if _IGNORED.fullmatch(name) else re.sub(r"(lora_[AB])\.weight$", r"\1", name)


def _aligned(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast into memory that a CPU device takes over. It would copy an array at any other address."""
    size = values.size * dtype.itemsize
    memory = np.empty(size + _ALIGNMENT, np.uint8)
    cast = memory[-memory.ctypes.data % _ALIGNMENT :][:size].view(dtype).reshape(values.shape)
    cast[...] = values
    return cast


def load(
    source: str,
    mesh: AnyMesh,
    dtype: str = "float32",
    remat: bool = False,
    load_base: Callable[[str], Pretrained] | None = None,
    kernel: str = "auto",
    int8: bool = False,
) -> Pretrained:
    """Loads each tensor straight into its shards. With a caching `load_base`, adapters share one base."""
    require_choice("dtype", dtype, DTYPES)
    stored = examine(source)
    chosen = attention.choose(kernel, mesh, dtype, stored.arch.head_dim)
    spec = Spec(stored.arch, mesh, dtype, remat, stored.lora, chosen, int8)
    parameters = layout(spec)

    def read(name: str, index: Any) -> np.ndarray:
        return _aligned(stored.tensors.read(name, index), loaded_dtype(spec, name))

    def place(name: str) -> Weights:
        if name + quantization.SCALE in parameters:  # A scale needs its whole row, which a shard may lack.
            rounded = quantization.quantize(stored.tensors.read(name))
            parts = {name: rounded.values, name + quantization.SCALE: rounded.scale}
            placed = {key: hosts.put(part, parameters[key].sharding) for key, part in parts.items()}
        else:
            placed = {name: jax.make_array_from_callback(*parameters[name], functools.partial(read, name))}
        return jax.block_until_ready(placed)

    names = [name for name in parameters if name in stored.tensors.shapes]
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        weights = {name: weight for placed in pool.map(place, names) for name, weight in placed.items()}
    if not stored.under:
        return Pretrained(Model(weights, spec), stored.tokenizer(), stored.config, stored.name)
    alike = functools.partial(load, mesh=mesh, dtype=dtype, remat=remat, kernel=kernel, int8=int8)
    base = (load_base or alike)(stored.under.name)
    frozen = base.model.merged()
    model = Model(frozen.weights | weights, dataclasses.replace(spec, merged=frozen.spec.merged))
    return Pretrained(model, stored.tokenizer(), base.config, stored.under.name)
