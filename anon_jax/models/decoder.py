"""The decoder of every family. Attributes follow Hugging Face's, so a weight's path is its name in a file.

Shapes: B rows, T new tokens, S keys, W width, H heads, K key-value heads, D head size, V vocabulary.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.experimental.scheduling_groups import xla_metadata_call

from anon_jax.models import attention, layers, sharding
from anon_jax.models.architecture import Layer
from anon_jax.models.cache import Cache, KeyValues, Update, write
from anon_jax.models.delta_net import DeltaNet
from anon_jax.models.experts import Experts
from anon_jax.models.quantization import Matrix
from anon_jax.models.sharding import constrain
from anon_jax.models.spec import Spec


class AttentionView(NamedTuple):
    """What the new tokens see in one kind of layer, and where their keys go in the cache."""

    cos: jax.Array
    sin: jax.Array
    visible: jax.Array  # [B, T, S]
    offset: Any  # [B], or None without a cache


class Attention(nnx.Module):
    def __init__(self, spec: Spec):
        self.spec, arch = spec, spec.arch
        heads = (arch.heads * arch.head_dim, ("heads", arch.heads))
        kv_heads = (arch.kv_heads * arch.head_dim, ("heads", arch.kv_heads))
        queries = (heads[0] * (1 + arch.gated_attention), heads[1])
        self.q_proj = spec.linear("q_proj", queries, spec.width, arch.qkv_bias)
        self.k_proj = spec.linear("k_proj", kv_heads, spec.width, arch.qkv_bias)
        self.v_proj = spec.linear("v_proj", kv_heads, spec.width, arch.qkv_bias)
        self.o_proj = spec.linear("o_proj", spec.width, heads, arch.output_bias)
        if arch.qk_norm:
            self.q_norm, self.k_norm = spec.norm(arch.head_dim), spec.norm(arch.head_dim)

    def __call__(
        self, x_BTW: jax.Array, view: AttentionView, cache: KeyValues | None
    ) -> tuple[jax.Array, KeyValues]:
        spec, arch = self.spec, self.spec.arch

        def split(projection: layers.Linear, heads: int) -> jax.Array:
            y = projection(x_BTW).reshape(*x_BTW.shape[:2], heads, -1)
            return constrain(y.swapaxes(1, 2), spec.mesh, "batch", "heads")

        q, gate = jnp.split(split(self.q_proj, arch.heads), [arch.head_dim], -1)
        k, v = split(self.k_proj, arch.kv_heads), split(self.v_proj, arch.kv_heads)
        if arch.qk_norm:
            q, k = self.q_norm(q), self.k_norm(k)
        q, k = layers.rotate(q, view.cos, view.sin) * arch.query_scale, layers.rotate(k, view.cos, view.sin)
        keys = KeyValues(k.astype(spec.dtype), v.astype(spec.dtype))
        if cache is None:
            mixed = attention.attend(spec.attention, spec.mesh, q, keys.k, keys.v, view.visible)
        else:
            keys = write(cache, keys, view.offset)
            mixed = attention.plain(q, keys.k, keys.v, view.visible)
        mixed_BTHD = layers.keep(mixed.swapaxes(1, 2))
        if arch.gated_attention:
            mixed_BTHD *= jax.nn.sigmoid(gate.swapaxes(1, 2))
        return self.o_proj(mixed_BTHD.reshape(*x_BTW.shape[:2], -1)), keys


class Mlp(nnx.Module):
    def __init__(self, spec: Spec):
        arch = spec.arch
        self.activation, inner = arch.activation, (arch.mlp_width, ("mlp", arch.mlp_width))
        self.gate_proj = spec.linear("gate_proj", inner, spec.width, arch.mlp_bias)
        self.up_proj = spec.linear("up_proj", inner, spec.width, arch.mlp_bias)
        self.down_proj = spec.linear("down_proj", spec.width, inner, arch.mlp_bias)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.down_proj(layers.ACTIVATIONS[self.activation](self.gate_proj(x)) * self.up_proj(x))


class DecoderBlock(nnx.Module):
    def __init__(self, spec: Spec, layer: Layer):
        self.is_recurrent, self.output_norms = bool(layer.delta), spec.arch.output_norms
        self.residual_scale = spec.arch.residual_scale
        self.input_layernorm = spec.norm(spec.arch.width)
        if layer.delta:
            self.linear_attn = DeltaNet(spec, layer.delta)
        else:
            self.self_attn = Attention(spec)
        self.post_attention_layernorm = spec.norm(spec.arch.width)
        self.mlp = Experts(spec, layer.experts) if layer.experts else Mlp(spec)
        if self.output_norms:
            self.pre_feedforward_layernorm = spec.norm(spec.arch.width)
            self.post_feedforward_layernorm = spec.norm(spec.arch.width)

    def __call__(self, x: jax.Array, view: AttentionView, cache: Any) -> tuple[jax.Array, Update]:
        update: Update
        if self.is_recurrent:
            mixed, update = self.linear_attn(self.input_layernorm(x), view.visible, cache)
        else:
            mixed, update = self.self_attn(self.input_layernorm(x), view, cache)
        if self.output_norms:
            x += self.post_attention_layernorm(mixed) * self.residual_scale
            fed = self.post_feedforward_layernorm(self.mlp(self.pre_feedforward_layernorm(x)))
        else:
            x += mixed * self.residual_scale
            fed = self.mlp(self.post_attention_layernorm(x))
        return x + fed * self.residual_scale, update


@functools.cache
def _block_runner(remat: bool, isolate: bool) -> Callable[..., tuple[jax.Array, Update]]:
    """Under `jit`, one block of each kind is traced and differentiated for all.

    XLA's CPU backend would move all recomputation forward, and so save no memory. `isolate` prevents that.
    """
    run = jax.checkpoint(DecoderBlock.__call__, policy=None if remat else layers.KEPT)
    return jax.jit(xla_metadata_call(run, inlineable="false") if isolate else run)


class Decoder(nnx.Module):
    def __init__(self, spec: Spec):
        self.spec, arch = spec, spec.arch
        self.embed_tokens = layers.Embedding(arch.vocab, arch.width, spec.int8)
        self.layers = nnx.List(DecoderBlock(spec, layer) for layer in arch.layers)
        self.norm = spec.norm(arch.width)
        if not arch.tied:
            self.lm_head = layers.Embedding(arch.vocab, arch.width, spec.int8)

    def __call__(
        self,
        tokens_BT: jax.Array,
        positions_BT: jax.Array,
        visible_BTS: jax.Array,
        cache: Cache | None = None,
        offset_B: jax.Array | None = None,
    ) -> tuple[jax.Array, list[Update]]:
        """Returns final hidden states and each layer's update.

        The states carry the family's `logit_scale`, so any product of them with the head gives logits.

        The keys are those of the new tokens (S = T) or, given a cache, the cache with the new tokens
        written from each row's offset on.
        """
        spec = self.spec
        key_positions = positions_BT[:, None] if cache is None else jnp.arange(visible_BTS.shape[-1])

        @functools.cache
        def view(layer: Layer) -> AttentionView:
            angles = positions_BT[:, None, :, None] * layers.rope_frequencies(layer.rope, spec.arch.head_dim)
            near = positions_BT[..., None] - key_positions < layer.window if layer.window else True
            return AttentionView(jnp.cos(angles), jnp.sin(angles), visible_BTS & near, offset_B)

        x = self.embed_tokens(tokens_BT, spec.mesh.size) * spec.arch.embedding_scale
        updates = []
        run = _block_runner(spec.remat, cache is None and sharding.on_cpu(spec.mesh))
        for index, (block, layer) in enumerate(zip(self.layers, spec.arch.layers, strict=True)):
            x, update = run(block, constrain(x, spec.mesh, "batch"), view(layer), cache and cache[index])
            updates.append(update)
        return self.norm(x) * spec.arch.logit_scale, updates

    @property
    def head_VW(self) -> Matrix:
        return (self.embed_tokens if self.spec.arch.tied else self.lm_head).matrix

    def logits(self, hidden: jax.Array) -> jax.Array:
        return logits(self.spec, hidden, self.head_VW)


def logits(spec: Spec, hidden: jax.Array, head_VW: Matrix) -> jax.Array:
    flat = layers.project(hidden, head_VW, spec.dtype)
    between = [None] * (hidden.ndim - 2)
    return constrain(flat.reshape(*hidden.shape[:-1], -1), spec.mesh, "batch", *between, "vocab")
