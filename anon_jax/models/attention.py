"""Grouped-query attention under any mask: the plain form, and fused kernels for GPU and TPU.

Shapes: B rows, H heads, K key-value heads, T queries, S keys, D head size. Each query must see a key.
"""

import functools
from collections.abc import Callable
from typing import Any
from unittest import mock

import jax
import jax.numpy as jnp

from anon_jax.errors import require, require_choice
from anon_jax.models.layers import FEW_TOKENS, product
from anon_jax.models.sharding import AnyMesh, device_kind, sharding

FUSED_BLOCK = 128  # A fused kernel takes whole blocks of tokens. Other lengths, and decoding, run plain.


def plain(q_BHTD: jax.Array, k_BKSD: jax.Array, v_BKSD: jax.Array, visible_BTS: jax.Array) -> jax.Array:
    (B, H, T, D), K, dtype = q_BHTD.shape, k_BKSD.shape[1], k_BKSD.dtype.name

    def direct(q: jax.Array, k: jax.Array) -> jax.Array:
        return product("bkqd,bksd->bkqs", q, k, dtype)

    def swapped(q: jax.Array, k: jax.Array) -> jax.Array:
        """As in `layers.project`: the CPU kernel would repack the whole cache at every step."""
        return jax.lax.optimization_barrier(product("bksd,bkqd->bksq", k, q, dtype)).swapaxes(2, 3)

    q = q_BHTD.reshape(B, K, -1, D) * D**-0.5
    few = T <= FEW_TOKENS
    scores = jax.lax.platform_dependent(q, k_BKSD, cpu=swapped, default=direct) if few else direct(q, k_BKSD)
    scores = jnp.where(visible_BTS[:, None], scores.reshape(B, H, T, -1), -1e30)
    weights = _softmax(scores).reshape(B, K, H // K * T, -1)
    return product("bkqs,bksd->bkqd", weights, v_BKSD, dtype).reshape(B, H, T, D)


@jax.custom_jvp
def _softmax(x: jax.Array) -> jax.Array:
    """Its gradient needs the result alone. That of `jax.nn.softmax` goes back through each step."""
    return jax.nn.softmax(x)


_softmax.defjvps(lambda dx, p, _: p * (dx - (p * dx).sum(-1, keepdims=True)))


def blocked(q_BHTD: jax.Array, k_BKTD: jax.Array, v_BKTD: jax.Array, visible_BTT: jax.Array) -> jax.Array:
    """No token sees a later one, so a block of queries needs the keys only up to its own end."""
    length = q_BHTD.shape[2]
    size = max(256, length // 4)
    parts = [(slice(start, start + size), slice(start + size)) for start in range(0, length, size)]
    mixed = [plain(q_BHTD[:, :, t], k_BKTD[:, :, s], v_BKTD[:, :, s], visible_BTT[:, t, s]) for t, s in parts]
    return jnp.concatenate(mixed, 2)


def cudnn(q_BHTD: jax.Array, k_BKSD: jax.Array, v_BKSD: jax.Array, visible_BTS: jax.Array) -> jax.Array:
    from jax._src.cudnn import fused_attention_stablehlo  # Private, so no other kernel depends on it.

    q, k, v = (x.swapaxes(1, 2).astype(k_BKSD.dtype) for x in (q_BHTD, k_BKSD, v_BKSD))
    # JAX 0.10 would have cuDNN compute a gradient for the mask. 0.11.2 does not, and lacks this function.
    with mock.patch.object(fused_attention_stablehlo, "should_export_dbias", lambda *_: False, create=True):
        mixed = jax.nn.dot_product_attention(q, k, v, mask=visible_BTS[:, None], implementation="cudnn")
    return mixed.swapaxes(1, 2).astype(jnp.float32)


def splash(
    q_BHTD: jax.Array, k_BKSD: jax.Array, v_BKSD: jax.Array, visible_BTS: jax.Array, interpret: bool = False
) -> jax.Array:
    """Skips the blocks that the mask hides, which in a packed row are most of them."""
    from jax.experimental.pallas.ops.tpu import splash_attention

    (B, H, T, D), K = q_BHTD.shape, k_BKSD.shape[1]
    size = next(size for size in (512, 256, FUSED_BLOCK) if T % size == 0)
    names = ("q", "kv", "kv_compute", "q_dkv", "kv_dkv", "kv_dkv_compute", "q_dq", "kv_dq")
    sizes: dict[str, Any] = {f"block_{name}": size for name in names}
    blocks = splash_attention.BlockSizes(**sizes)

    def row(arrays: tuple[jax.Array, ...]) -> jax.Array:
        *qkv, visible = arrays
        kernel = splash_attention.make_splash_mqa_single_device(
            visible[None], block_sizes=blocks, interpret=interpret
        )
        # This flag only names a scope, and JAX fails on it when the kernel is made under `jit`.
        kernel.fwd_mask_info = kernel.fwd_mask_info._replace(is_dynamic_mask=None)
        return jax.vmap(kernel)(*qkv)

    q = (q_BHTD * D**-0.5).astype(k_BKSD.dtype).reshape(B, K, H // K, T, D)
    return jax.lax.map(row, (q, k_BKSD, v_BKSD, visible_BTS)).reshape(B, H, T, D).astype(jnp.float32)


KERNELS: dict[str, Callable[..., jax.Array]] = {"plain": plain, "cudnn": cudnn, "splash": splash}
CHOICES = ("auto", *KERNELS)


def choose(name: str, mesh: AnyMesh, dtype: str, head_dim: int) -> str:
    """Resolves "auto" to the fused kernel that these devices can run, if there is one."""
    require_choice("attention", name, CHOICES)
    kind, fused = device_kind(mesh), "plain"
    if dtype == "bfloat16" and kind.startswith("TPU"):
        fused = "splash"
    if dtype == "bfloat16" and "NVIDIA" in kind and head_dim <= _largest_head(mesh) and head_dim % 8 == 0:
        fused = "cudnn"
    needs = "a TPU" if name == "splash" else "an Ampere or later GPU, heads of up to 128 (256 on Hopper),"
    require(name in ("auto", "plain", fused), f"{name} attention needs {needs} and bfloat16")
    return fused if name == "auto" else name


def _largest_head(mesh: AnyMesh) -> int:
    """That cuDNN can train under a mask. Blackwell takes heads of 256 only without one."""
    if isinstance(mesh, jax.sharding.AbstractMesh):
        return 256 if device_kind(mesh).startswith("NVIDIA H") else 128
    capability = float(mesh.local_devices[0].compute_capability)
    if capability < 8:
        return 0
    return 256 if capability == 9 else 128


def attend(
    name: str, mesh: AnyMesh, q: jax.Array, k: jax.Array, v: jax.Array, visible: jax.Array
) -> jax.Array:
    """For whole rows, without a cache."""
    if name == "plain" or q.shape[2] % FUSED_BLOCK:
        return blocked(q, k, v, visible)
    batch = ("batch", len(q))  # The compiler cannot partition a kernel, so each device runs its own part.
    heads, rows = sharding(mesh, batch, ("heads", k.shape[1])).spec, sharding(mesh, batch).spec
    per_device = functools.partial(jax.shard_map, mesh=mesh, out_specs=heads, check_vma=False)
    return per_device(KERNELS[name], in_specs=(heads, heads, heads, rows))(q, k, v, visible)
