"""BERT and RoBERTa, with a head for each token or for the whole input, or with LUAR's.

Shapes: B rows, T tokens, W width.
"""

import dataclasses
import functools
import re
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.experimental.scheduling_groups import xla_metadata_call

from anon_jax.errors import require, require_choice
from anon_jax.models import attention, families, hf_files, layers
from anon_jax.models.architecture import NO_LORA, Lora
from anon_jax.models.sharding import AnyMesh, sharding
from anon_jax.runtime import hosts, storage

KINDS = ("bert", "roberta", "xlm-roberta")
_HEADS = {"ForTokenClassification": "tokens", "ForSequenceClassification": "sequence"}
# LUAR's config.json leaves out its encoder, which is DistilRoBERTa.
_LUAR = {"vocab_size": 50265, "num_hidden_layers": 6, "max_position_embeddings": 514, "type_vocab_size": 1}
_LUAR_EPS = 1e-5
# From Hugging Face's names to ours, applied in order.
_RENAMES = {
    r"^(?:bert|roberta|transformer)\.": "",
    r"\.gamma$": ".weight",
    r"\.beta$": ".bias",
    r"^embeddings\.LayerNorm": "norm",
    r"^embeddings\.": "",
    r"^encoder\.layer\.": "layers.",
    r"attention\.self\.": "",
    r"attention\.output\.dense": "mix",
    r"attention\.output\.LayerNorm": "attention_norm",
    r"intermediate\.dense": "up",
    r"output\.dense": "down",
    r"output\.LayerNorm": "mlp_norm",
    r"^(?:pooler|classifier)\.dense": "pooler",
    r"^classifier\.out_proj": "classifier",
    r"^linear": "projection",
}


@dataclasses.dataclass(frozen=True)
class Shape:
    vocab: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    positions: int
    first_position: int  # RoBERTa counts from past its padding id.
    types: int
    norm_eps: float
    activation: str
    head: str  # tokens, sequence, or empty for none.
    labels: tuple[str, ...]
    episode_width: int = 0  # Of LUAR's embeddings.


def _linear(outputs: int, inputs: int, lora: Lora = NO_LORA) -> layers.Linear:
    return layers.Linear((outputs, inputs), (None, None), bias=True, lora=lora, dtype="float32")


class LayerNorm(nnx.Module):
    def __init__(self, shape: Shape):
        self.eps = shape.norm_eps
        self.weight, self.bias = layers.weight((shape.width,), None), layers.weight((shape.width,), None)

    def __call__(self, x: jax.Array) -> jax.Array:
        x -= x.mean(-1, keepdims=True)
        return (
            x * jax.lax.rsqrt((x * x).mean(-1, keepdims=True) + self.eps) * self.weight[...] + self.bias[...]
        )


class EncoderBlock(nnx.Module):
    def __init__(self, shape: Shape, lora: Lora):
        self.shape, width = shape, shape.width
        self.query, self.key, self.value, self.mix = (_linear(width, width, lora) for _ in range(4))
        self.up, self.down = _linear(shape.mlp_width, width, lora), _linear(width, shape.mlp_width, lora)
        self.attention_norm, self.mlp_norm = LayerNorm(shape), LayerNorm(shape)

    def __call__(self, x_BTW: jax.Array, visible_BTT: jax.Array) -> jax.Array:
        q, k, v = (
            project(x_BTW).reshape(*x_BTW.shape[:2], self.shape.heads, -1).swapaxes(1, 2)
            for project in (self.query, self.key, self.value)
        )
        mixed = attention.plain(q, k, v, visible_BTT).swapaxes(1, 2).reshape(x_BTW.shape)
        x = self.attention_norm(x_BTW + self.mix(mixed))
        return self.mlp_norm(x + self.down(layers.ACTIVATIONS[self.shape.activation](self.up(x))))


# One block is traced for all. If 16-bit blocks were inlined, XLA would widen all their weights at once.
_run_block = jax.jit(EncoderBlock.__call__)
_run_compact_block = jax.jit(xla_metadata_call(EncoderBlock.__call__, inlineable="false"))


class Encoder(nnx.Module):
    def __init__(self, shape: Shape, lora: Lora = NO_LORA):
        self.shape = shape
        self.word_embeddings = layers.Embedding(shape.vocab, shape.width)
        self.position_embeddings = layers.Embedding(shape.positions, shape.width)
        self.token_type_embeddings = layers.Embedding(shape.types, shape.width)
        self.norm = LayerNorm(shape)
        self.layers = nnx.List(EncoderBlock(shape, lora) for _ in range(shape.layers))
        if shape.head == "sequence":
            self.pooler = _linear(shape.width, shape.width)
        if shape.head:
            self.classifier = _linear(len(shape.labels), shape.width)
        if shape.episode_width:
            self.projection = _linear(shape.episode_width, shape.width)

    def __call__(self, tokens_BT: jax.Array, types_BT: jax.Array, mask_BT: jax.Array) -> jax.Array:
        return self.encode(tokens_BT, types_BT, jnp.arange(tokens_BT.shape[1]), mask_BT[:, None])

    def encode(
        self, tokens_BT: jax.Array, types_BT: jax.Array, positions_BT: jax.Array, visible_BTT: jax.Array
    ) -> jax.Array:
        positions = self.shape.first_position + positions_BT
        x = self.word_embeddings.weight[...][tokens_BT].astype(jnp.float32)
        x += self.token_type_embeddings.weight[...][types_BT]
        x = self.norm(x + self.position_embeddings.weight[...][positions])
        for block in self.layers:
            run = _run_compact_block if block.up.weight[...].dtype == jnp.float16 else _run_block
            x = run(block, x, visible_BTT)
        return x

    def logits(self, hidden_BTW: jax.Array) -> jax.Array:
        if self.shape.head == "sequence":
            return self.classifier(jnp.tanh(self.pooler(hidden_BTW[:, 0])))
        return self.classifier(hidden_BTW)

    def episode(self, means_BW: np.ndarray) -> np.ndarray:
        """LUAR's embedding of an author: attention among the passages' means, a maximum, a projection."""
        mixed = np.asarray(jax.nn.softmax(means_BW @ means_BW.T / self.shape.width**0.5)) @ means_BW
        return hosts.fetch(self.projection(jnp.asarray(mixed.max(0))))


def shape_of(raw: dict[str, Any]) -> Shape:
    if str(raw.get("model_type")).upper() == "LUAR":
        inner = shape_of({**_LUAR, "layer_norm_eps": _LUAR_EPS, **raw, "model_type": "roberta"})
        return dataclasses.replace(inner, episode_width=raw.get("embedding_size", 512))
    require_choice("encoder", str(raw.get("model_type")), KINDS)
    config = families.parse(raw)
    require_choice("activation", config.hidden_act, layers.ACTIVATIONS)
    is_plain = raw.get("position_embedding_type", "absolute") == "absolute" and not raw.get("is_decoder")
    require(is_plain, "relative positions and BERT as a decoder are not supported")
    hf_class = (config.architectures or [""])[0]
    return Shape(
        vocab=config.vocab_size,
        width=config.hidden_size,
        mlp_width=config.intermediate_size,
        layers=config.num_hidden_layers,
        heads=config.num_attention_heads,
        positions=config.max_position_embeddings,
        first_position=0 if config.model_type == "bert" else config.pad_token_id + 1,
        types=config.type_vocab_size,
        norm_eps=config.layer_norm_eps,
        activation=config.hidden_act,
        head=next((head for suffix, head in _HEADS.items() if hf_class.endswith(suffix)), ""),
        labels=tuple(label for _, label in sorted(config.id2label.items())),
    )


def load(folder: Path, mesh: AnyMesh, compact: bool = False) -> Encoder:
    """With a copy on every device."""
    encoder = Encoder(shape_of(storage.read_json(folder / "config.json")))
    weights = read_weights(folder, encoder.shape)
    for name, param in _params(encoder).items():
        param.set_value(placed(weights.pop(name), mesh, compact))
    return encoder


def placed(weight: np.ndarray, mesh: AnyMesh, compact: bool) -> jax.Array:
    """With `compact`, a matrix is held in half the memory. Products are float32 either way."""
    whole = hosts.put(np.asarray(weight, np.float32), sharding(mesh))
    # NumPy's cast takes fifteen times as long. Waiting frees each whole matrix before the next is placed.
    return whole.astype(jnp.float16).block_until_ready() if compact and weight.ndim > 1 else whole


def read_weights(folder: Path, shape: Shape) -> dict[str, np.ndarray]:
    tensors = hf_files.Tensors(folder, "model", functools.partial(our_name, shape))
    tensors.require({name: param.get_value().shape for name, param in _params(Encoder(shape)).items()})
    return {name: tensors.read(name).astype(np.float32, copy=False) for name in tensors.shapes}


def _params(encoder: Encoder) -> dict[str, nnx.Param]:
    return {".".join(map(str, path)): x for path, x in nnx.iter_graph(encoder) if isinstance(x, nnx.Param)}


def our_name(shape: Shape, key: str) -> str | None:
    has_own_pooler = shape.head == "sequence" and not shape.first_position
    if re.search(r"^(?:cls|lm_head)\.|position_ids$", key) or ("pooler." in key and not has_own_pooler):
        return None
    for pattern, replacement in _RENAMES.items():
        key = re.sub(pattern, replacement, key)
    return key
