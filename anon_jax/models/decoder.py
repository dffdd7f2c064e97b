"""The decoder. Attribute names follow Hugging Face's, so a weight's path is its name in a checkpoint.

Shapes: B rows, T new tokens, S keys, W width, H heads, K key-value heads, D head size, V vocabulary.
"""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.sharding import Mesh

from anon_jax.models import layers
from anon_jax.models.architecture import NO_LORA, Architecture, Lora
from anon_jax.models.sharding import Axis, constrain


@dataclasses.dataclass(frozen=True)
class Spec:
    """Everything about a model but its weights. Models with equal specs share compiled code."""

    arch: Architecture
    mesh: Mesh
    dtype: str = "float32"
    remat: bool = False
    lora: Lora = NO_LORA


class KeyValues(NamedTuple):
    k: jax.Array  # [B, K, S, D]
    v: jax.Array


Cache = list[KeyValues]  # One entry a layer.


class View(NamedTuple):
    """What the new tokens see, and where their keys go in the cache."""

    cos: jax.Array
    sin: jax.Array
    visible: jax.Array  # [B, T, S]
    slot: jax.Array | int


def _linear(spec: Spec, name: str, out: tuple[int, Axis], in_: tuple[int, Axis], bias: bool) -> layers.Linear:
    lora = spec.lora if name in spec.lora.targets else NO_LORA
    return layers.Linear((out[0], in_[0]), (out[1], in_[1]), bias=bias, lora=lora, dtype=spec.dtype)


class Attention(nnx.Module):
    def __init__(self, spec: Spec):
        self.spec, arch = spec, spec.arch
        width = (arch.width, ("width", arch.width))
        heads = (arch.heads * arch.head_dim, ("heads", arch.heads))
        kv_heads = (arch.kv_heads * arch.head_dim, ("heads", arch.kv_heads))
        self.q_proj = _linear(spec, "q_proj", heads, width, arch.attention_bias)
        self.k_proj = _linear(spec, "k_proj", kv_heads, width, arch.attention_bias)
        self.v_proj = _linear(spec, "v_proj", kv_heads, width, arch.attention_bias)
        self.o_proj = _linear(spec, "o_proj", width, heads, arch.attention_bias)

    def __call__(self, x_BTW: jax.Array, view: View, cache: KeyValues | None) -> tuple[jax.Array, KeyValues]:
        def split_heads(projection: layers.Linear) -> jax.Array:
            y = projection(x_BTW).reshape(*x_BTW.shape[:2], -1, self.spec.arch.head_dim)
            return constrain(y.swapaxes(1, 2), self.spec.mesh, "batch", "heads")

        q = layers.rotate(split_heads(self.q_proj), view.cos, view.sin)
        k = layers.rotate(split_heads(self.k_proj), view.cos, view.sin).astype(self.spec.dtype)
        v = split_heads(self.v_proj).astype(self.spec.dtype)
        if cache is not None:
            k = jax.lax.dynamic_update_slice_in_dim(cache.k, k, view.slot, axis=2)
            v = jax.lax.dynamic_update_slice_in_dim(cache.v, v, view.slot, axis=2)
        mixed_BTHD = layers.attend(q, k, v, view.visible).swapaxes(1, 2)
        return self.o_proj(mixed_BTHD.reshape(*x_BTW.shape[:2], -1)), KeyValues(k, v)


class Mlp(nnx.Module):
    def __init__(self, spec: Spec):
        arch = spec.arch
        width, inner = (arch.width, ("width", arch.width)), (arch.mlp_width, ("mlp", arch.mlp_width))
        self.gate_proj = _linear(spec, "gate_proj", inner, width, arch.mlp_bias)
        self.up_proj = _linear(spec, "up_proj", inner, width, arch.mlp_bias)
        self.down_proj = _linear(spec, "down_proj", width, inner, arch.mlp_bias)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.down_proj(jax.nn.silu(self.gate_proj(x)) * self.up_proj(x))


class Block(nnx.Module):
    def __init__(self, spec: Spec):
        self.input_layernorm = layers.RMSNorm(spec.arch.width, spec.arch.norm_eps)
        self.self_attn = Attention(spec)
        self.post_attention_layernorm = layers.RMSNorm(spec.arch.width, spec.arch.norm_eps)
        self.mlp = Mlp(spec)

    def __call__(self, x: jax.Array, view: View, cache: KeyValues | None) -> tuple[jax.Array, KeyValues]:
        mixed, cache = self.self_attn(self.input_layernorm(x), view, cache)
        x += mixed
        return x + self.mlp(self.post_attention_layernorm(x)), cache


class Decoder(nnx.Module):
    def __init__(self, spec: Spec):
        self.spec, arch = spec, spec.arch
        self.embed_tokens = layers.Table(arch.vocab, arch.width)
        self.layers = nnx.List(Block(spec) for _ in range(arch.layers))
        self.norm = layers.RMSNorm(arch.width, arch.norm_eps)
        if not arch.tied:
            self.lm_head = layers.Table(arch.vocab, arch.width)

    def __call__(
        self,
        tokens_BT: jax.Array,
        positions_BT: jax.Array,
        visible_BTS: jax.Array,
        cache: Cache | None = None,
        slot: jax.Array | int = 0,
    ) -> tuple[jax.Array, Cache]:
        """Returns final hidden states and all keys and values.

        The keys are those of the new tokens (S = T) or, given a cache, the cache with the new tokens
        written from `slot` on.
        """
        spec = self.spec
        angles = positions_BT[:, None, :, None] * layers.rope_frequencies(spec.arch.rope, spec.arch.head_dim)
        view = View(jnp.cos(angles), jnp.sin(angles), visible_BTS, slot)
        x = self.embed_tokens.weight[...][tokens_BT].astype(jnp.float32)
        updated = []
        for index, block in enumerate(self.layers):
            run = jax.checkpoint(block.__call__) if spec.remat and cache is None else block
            x, key_values = run(constrain(x, spec.mesh, "batch"), view, cache[index] if cache else None)
            updated.append(key_values)
        return self.norm(x), updated

    @property
    def head_VW(self) -> jax.Array:
        return (self.embed_tokens if self.spec.arch.tied else self.lm_head).weight[...]

    def logits(self, hidden: jax.Array) -> jax.Array:
        flat = layers.project(hidden.reshape(-1, hidden.shape[-1]), self.head_VW, self.spec.dtype)
        return flat.reshape(*hidden.shape[:-1], -1)
