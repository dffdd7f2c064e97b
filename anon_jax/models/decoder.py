"""The decoder. Attribute names follow Hugging Face's, so a weight's path is its name in a checkpoint.

Shapes: B rows, T new tokens, S keys, W width, H heads, K key-value heads, D head size, V vocabulary.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jax.experimental.scheduling_groups import xla_metadata_call
from jax.sharding import Mesh

from anon_jax.models import attention, layers, sharding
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
    attention: str = "plain"  # A name in `attention.KERNELS`.


class KeyValues(NamedTuple):
    k: jax.Array  # [B, K, S, D]
    v: jax.Array


Cache = list[KeyValues]  # One entry a layer.


class View(NamedTuple):
    """What the new tokens see, and where their keys go in the cache."""

    cos: jax.Array
    sin: jax.Array
    visible: jax.Array  # [B, T, S]
    slots: Any  # [B], or None without a cache


def _linear(spec: Spec, name: str, out: tuple[int, Axis], in_: tuple[int, Axis], bias: bool) -> layers.Linear:
    lora = spec.lora if name in spec.lora.targets else NO_LORA
    return layers.Linear((out[0], in_[0]), (out[1], in_[1]), bias=bias, lora=lora, dtype=spec.dtype)


def _write(old_BKSD: jax.Array, new_BKTD: jax.Array, slots_B: jax.Array) -> jax.Array:
    write = functools.partial(jax.lax.dynamic_update_slice_in_dim, axis=0)
    return jax.vmap(jax.vmap(write, (0, 0, None)))(old_BKSD, new_BKTD, slots_B)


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
        if cache is None:
            mixed = attention.attend(self.spec.attention, self.spec.mesh, q, k, v, view.visible)
        else:
            k, v = _write(cache.k, k, view.slots), _write(cache.v, v, view.slots)
            mixed = attention.plain(q, k, v, view.visible)
        mixed_BTHD = layers.keep(mixed.swapaxes(1, 2))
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


@functools.cache
def _block_runner(remat: bool, isolate: bool) -> Callable[..., tuple[jax.Array, KeyValues]]:
    """Blocks are alike, so under `jit` one is traced and differentiated for all.

    XLA's CPU backend would move all recomputation forward, and so save no memory. `isolate` prevents that.
    """
    run = jax.checkpoint(Block.__call__, policy=None if remat else layers.KEPT)
    return jax.jit(xla_metadata_call(run, inlineable="false") if isolate else run)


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
        slots_B: jax.Array | None = None,
    ) -> tuple[jax.Array, Cache]:
        """Returns final hidden states and all keys and values.

        The keys are those of the new tokens (S = T) or, given a cache, the cache with the new tokens
        written from each row's slot on.
        """
        spec = self.spec
        angles = positions_BT[:, None, :, None] * layers.rope_frequencies(spec.arch.rope, spec.arch.head_dim)
        view = View(jnp.cos(angles), jnp.sin(angles), visible_BTS, slots_B)
        x = self.embed_tokens.weight[...][tokens_BT].astype(jnp.float32)
        updated = []
        run = _block_runner(spec.remat, cache is None and sharding.on_cpu(spec.mesh))
        for index, block in enumerate(self.layers):
            x, key_values = run(
                block, constrain(x, spec.mesh, "batch"), view, cache[index] if cache else None
            )
            updated.append(key_values)
        return self.norm(x), updated

    @property
    def head_VW(self) -> jax.Array:
        return (self.embed_tokens if self.spec.arch.tied else self.lm_head).weight[...]

    def logits(self, hidden: jax.Array) -> jax.Array:
        flat = layers.project(hidden.reshape(-1, hidden.shape[-1]), self.head_VW, self.spec.dtype)
        return flat.reshape(*hidden.shape[:-1], -1)
