"""An encoder with an adapter and several yes-or-no labels for each token, as a value that the loop trains.

It is stored as a PEFT adapter for token classification, with its labels in `labels.json`.
"""

import dataclasses
import functools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors.numpy
from flax import nnx

from anon_jax.errors import require
from anon_jax.models import encoder, hf_files, hf_import, peft_config
from anon_jax.models.architecture import NO_LORA, Lora
from anon_jax.models.model import Weights, is_adapter
from anon_jax.models.sharding import AnyMesh, sharding
from anon_jax.runtime import storage

LABELS_FILE = "labels.json"
FORMAT = 1
_HF_NAMES = {
    "query": "attention.self.query",
    "key": "attention.self.key",
    "value": "attention.self.value",
    "mix": "attention.output.dense",
    "up": "intermediate.dense",
    "down": "output.dense",
}
_FIRST_BIAS = -2.0  # Most tokens have no label.


class ClassifierSpec(NamedTuple):
    shape: encoder.Shape
    mesh: AnyMesh
    lora: Lora = NO_LORA


@functools.cache
def _skeleton(spec: ClassifierSpec) -> tuple[Any, dict[str, tuple[Any, Any]]]:
    graph, state = nnx.split(encoder.Encoder(spec.shape, spec.lora))
    return graph, {".".join(map(str, path)): (path, param) for path, param in nnx.to_flat_state(state)}


def _is_trained(name: str) -> bool:
    return is_adapter(name) or name.startswith("classifier.")


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class TokenClassifier:
    """With a copy on every device."""

    weights: Weights = dataclasses.field(repr=False)
    spec: ClassifierSpec = dataclasses.field(metadata={"static": True})

    def logits(self, tokens_BT: jax.Array, positions_BT: jax.Array, segments_BT: jax.Array) -> jax.Array:
        """A row holds several texts. A token sees those of its own segment."""
        graph, params = _skeleton(self.spec)
        flat = {path: param.replace(self.weights[name]) for name, (path, param) in params.items()}
        module = nnx.merge(graph, nnx.from_flat_state(flat))
        visible_BTT = segments_BT[:, :, None] == segments_BT[:, None, :]
        return module.logits(module.encode(tokens_BT, 0 * tokens_BT, positions_BT, visible_BTT))

    def split(self) -> tuple[Weights, "TokenClassifier"]:
        """The adapter and the head, and the frozen rest."""
        trainable = {name: weight for name, weight in self.weights.items() if _is_trained(name)}
        frozen = {name: weight for name, weight in self.weights.items() if name not in trainable}
        return trainable, TokenClassifier(frozen, self.spec)

    def update(self, weights: Weights) -> "TokenClassifier":
        return TokenClassifier(self.weights | weights, self.spec)

    def constrain(self, like_weights: Weights) -> Weights:
        return jax.lax.with_sharding_constraint(like_weights, sharding(self.spec.mesh))


def create(base: str, labels: Sequence[str], lora: Lora, mesh: AnyMesh, seed: int) -> TokenClassifier:
    """A new adapter and head on a pretrained encoder."""
    shape, weights = _read_base(base, labels)
    spec, rng = ClassifierSpec(shape, mesh, lora), np.random.default_rng(seed)
    for name, (_, param) in _skeleton(spec)[1].items():
        size = param.get_value().shape
        if name.endswith(("lora_A", "classifier.weight")):
            weights[name] = rng.uniform(-1, 1, size) * size[1] ** -0.5
        elif _is_trained(name):
            weights[name] = np.full(size, _FIRST_BIAS if name == "classifier.bias" else 0.0)
    return _placed(weights, spec)


def base_of(folder: Path) -> str:
    require(
        (folder / LABELS_FILE).exists(), f"{folder} is not a finder or verifier: it holds no {LABELS_FILE}"
    )
    return hf_import.base_of(str(folder), folder)


def resume(folder: Path, mesh: AnyMesh) -> TokenClassifier:
    """With its adapter apart, to train further."""
    return _placed(*_read(folder, mesh))


def load(folder: Path, mesh: AnyMesh, compact: bool = False) -> TokenClassifier:
    """With its adapter merged, for inference."""
    weights, spec = _read(folder, mesh)
    for stem in [name.removesuffix("lora_A") for name in weights if name.endswith("lora_A")]:
        a, b = weights.pop(stem + "lora_A"), weights.pop(stem + "lora_B")
        weights[stem + "weight"] = weights[stem + "weight"] + spec.lora.alpha / spec.lora.rank * (b @ a)
    return _placed(weights, ClassifierSpec(spec.shape, mesh), compact)


def _read(folder: Path, mesh: AnyMesh) -> tuple[dict[str, np.ndarray], ClassifierSpec]:
    base, stored = base_of(folder), storage.read_versioned(folder / LABELS_FILE, FORMAT)
    shape, weights = _read_base(base, stored["labels"])
    rank, alpha, _ = peft_config.read(str(folder), folder)
    spec = ClassifierSpec(shape, mesh, Lora(rank, alpha))
    params = _skeleton(spec)[1]
    adapter = hf_files.Tensors(folder, "adapter_model", functools.partial(_our_name, shape))
    adapter.require({name: p.get_value().shape for name, (_, p) in params.items() if _is_trained(name)})
    return weights | {name: adapter.read(name).astype(np.float32) for name in adapter.shapes}, spec


def write(folder: Path, trained: dict[str, np.ndarray], spec: ClassifierSpec, base: str) -> None:
    """`trained` holds the adapter and the head. They are stored in 16 bits."""
    family = "roberta" if spec.shape.first_position else "bert"
    tensors = {_hf_name(name, family): weight.astype(np.float16) for name, weight in trained.items()}
    safetensors.numpy.save_file(tensors, folder / "adapter_model.safetensors", metadata={"format": "pt"})
    settings = {
        "peft_type": "LORA",
        "task_type": "TOKEN_CLS",
        "base_model_name_or_path": base,
        "r": spec.lora.rank,
        "lora_alpha": spec.lora.alpha,
        "target_modules": ["query", "key", "value", "dense"],
    }
    storage.write_json(folder / "adapter_config.json", settings)
    storage.write_versioned(folder / LABELS_FILE, FORMAT, {"labels": spec.shape.labels})


def _read_base(base: str, labels: Sequence[str]) -> tuple[encoder.Shape, dict[str, np.ndarray]]:
    folder = hf_files.locate(base)
    shape = encoder.shape_of(storage.read_json(folder / "config.json"))
    weights = encoder.read_weights(folder, shape)
    body = {name: w for name, w in weights.items() if not name.startswith(("classifier.", "pooler."))}
    return dataclasses.replace(shape, head="tokens", labels=tuple(labels)), body


def _placed(weights: dict[str, np.ndarray], spec: ClassifierSpec, compact: bool = False) -> TokenClassifier:
    names = list(weights)  # Each is dropped once it is placed, so that no second copy of all is held.
    return TokenClassifier({n: encoder.placed(weights.pop(n), spec.mesh, compact) for n in names}, spec)


def _hf_name(name: str, family: str) -> str:
    if not is_adapter(name):
        return f"base_model.model.{name}"
    _, layer, projection, part = name.split(".")
    return f"base_model.model.{family}.encoder.layer.{layer}.{_HF_NAMES[projection]}.{part}.weight"


def _our_name(shape: encoder.Shape, key: str) -> str | None:
    return encoder.our_name(shape, re.sub(r"^base_model\.model\.|(?<=lora_[AB])\.weight$", "", key))
