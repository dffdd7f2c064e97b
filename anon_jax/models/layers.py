"""The decoder's parts. Weights start as shapes with logical axes, in Hugging Face's [out, in] layout.

Matrix products take their inputs in the compute type and accumulate in float32. All else is float32.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.ad_checkpoint import checkpoint_name
from jax.experimental.scheduling_groups import xla_metadata_call

from anon_jax.models import quantization
from anon_jax.models.architecture import Lora, Rope
from anon_jax.models.quantization import Matrix, Quantized
from anon_jax.models.sharding import Axis

_FEW_ROWS = 64
FEW_TOKENS = 16  # A sequence is fed no more in a step of decoding, and no fewer in training.

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "silu": jax.nn.silu,
    "gelu": functools.partial(jax.nn.gelu, approximate=False),
    "gelu_pytorch_tanh": jax.nn.gelu,
}

# The backward pass is left the results of products, and computes the cheap steps between them again.
keep = functools.partial(checkpoint_name, name="product")
KEPT = jax.checkpoint_policies.save_only_these_names("product")


def weight(shape: tuple[int, ...], *axes: Axis) -> Any:
    return nnx.Param(jax.ShapeDtypeStruct(shape, jnp.float32), logical_axes=axes)


def scale_for(param: Any) -> Any:
    """The scales of an 8-bit matrix, sharded as its rows are."""
    return weight(param.get_value().shape[:-1], *param.logical_axes[:-1])


def matrix(param: Any, scale: Any) -> Matrix:
    return param[...] if scale is None else Quantized(param[...], scale[...])


def precision(dtype: str) -> jax.lax.Precision | None:
    """An accelerator would round float32 inputs."""
    return jax.lax.Precision.HIGHEST if dtype == "float32" else None


def _product(spec: str, a: jax.Array, b: Matrix, dtype: str) -> jax.Array:
    if isinstance(b, Quantized):
        return _int8_product(spec, a, b, dtype)
    a, b = a.astype(dtype), b.astype(dtype)
    return jnp.einsum(spec, a, b, precision=precision(dtype), preferred_element_type=jnp.float32)


def _int8_product(spec: str, a: jax.Array, b: Quantized, dtype: str) -> jax.Array:
    """The scales go to whichever of `a` and the result has b's rows as its last axes."""
    unscaled = functools.partial(_product, spec, dtype=dtype)
    _, right, out = spec.replace("->", ",").split(",")
    if right[-1] in out:
        return quantization.multiply(unscaled, a * b.scale, b.values)
    return quantization.multiply(unscaled, a, b.values) * b.scale


@functools.partial(jax.custom_vjp, nondiff_argnums=(0, 3))
def product(spec: str, a: jax.Array, b: Matrix, dtype: str) -> jax.Array:
    """An einsum of two arrays. JAX's own gradient would run in float32, the output's type."""
    return _product(spec, a, b, dtype)


def _product_backward(spec: str, dtype: str, saved: Any, gradient: jax.Array) -> tuple[jax.Array, Any]:
    (a, b), (left, right, out) = saved, spec.replace("->", ",").split(",")
    for_a = _product(f"{out},{right}->{left}", gradient, b, dtype).astype(a.dtype)
    if isinstance(b, Quantized):
        return for_a, None
    return for_a, _product_of_columns(f"{out},{left}->{right}", gradient, a, dtype).astype(b.dtype)


def _product_of_columns(spec: str, a: jax.Array, b: jax.Array, dtype: str) -> jax.Array:
    """XLA's fast CPU kernel sums only over its left operand's last axis. So the smaller one is transposed."""
    left, right, out = spec.replace("->", ",").split(",")
    if len(left) < 2 or left[-2] != right[-2] or left[-2] in out:
        return _product(spec, a, b, dtype)
    if a.shape[-1] > b.shape[-1]:
        (a, left), (b, right) = (b, right), (a, left)

    def transposed(a: jax.Array, b: jax.Array) -> jax.Array:
        rows = jax.lax.optimization_barrier(a.astype(dtype).mT)
        result = left[:-2] + left[-1] + right[-1]
        found = _product(f"{left[:-2]}{left[-1]}{left[-2]},{right}->{result}", rows, b, dtype)
        return jnp.einsum(f"{result}->{out}", jax.lax.optimization_barrier(found))

    direct = functools.partial(_product, f"{left},{right}->{out}", dtype=dtype)
    return jax.lax.platform_dependent(a, b, cpu=transposed, default=direct)


product.defvjp(lambda spec, a, b, dtype: (_product(spec, a, b, dtype), (a, b)), _product_backward)


def project(x: jax.Array, weight_OI: Matrix, dtype: str) -> jax.Array:
    """x W^T, for x of [B, I] or [B, T, I]. The result is flat, [B T, O]."""

    def direct(x: jax.Array, weight: Matrix) -> jax.Array:
        return product("ti,oi->to", x, weight, dtype)

    # XLA's CPU kernels want other arrangements when there are few rows.
    def doubled(x: jax.Array, weight: Matrix) -> jax.Array:
        """Two bfloat16 rows run ten times faster than one."""
        return direct(jnp.tile(x, (2, 1)), weight)[:1]

    def swapped(x: jax.Array, weight: jax.Array) -> jax.Array:
        """The kernel repacks its right operand at every call. The barrier stops XLA from swapping back."""
        return jax.lax.optimization_barrier(product("oi,ti->ot", weight, x, dtype)).T

    rows = x.reshape(-1, x.shape[-1])
    is_decoding = len(rows) <= len(x) * FEW_TOKENS  # Under DP-SGD's `vmap`, one short row stands for many.
    if dtype == "bfloat16" and len(rows) == 1:
        return jax.lax.platform_dependent(rows, weight_OI, cpu=doubled, default=direct)
    if (
        dtype == "float32"
        and 1 < len(rows) <= _FEW_ROWS
        and is_decoding
        and not isinstance(weight_OI, Quantized)
    ):
        return jax.lax.platform_dependent(rows, weight_OI, cpu=swapped, default=direct)
    return direct(rows, weight_OI)


class Embedding(nnx.Module):
    """One vector for each token: the embedding, or the output head."""

    def __init__(self, vocab: int, width: int, int8: bool = False):
        self.weight = weight((vocab, width), ("vocab", vocab), ("width", width))
        self.weight_scale = scale_for(self.weight) if int8 else None

    @property
    def matrix(self) -> Matrix:
        return matrix(self.weight, self.weight_scale)

    def __call__(self, tokens: jax.Array, mesh_size: int) -> jax.Array:
        def look_up(table: Matrix, tokens: jax.Array) -> jax.Array:
            return quantization.to_float32(table[tokens])

        # In a decoding loop, XLA's CPU backend would widen the whole table. It keeps a call together.
        # But CPU devices may deadlock on a collective in a call that can run beside another.
        if self.weight[...].dtype == jnp.float32 or mesh_size > 1:
            return look_up(self.matrix, tokens)
        in_a_call = xla_metadata_call(look_up, inlineable="false")
        return jax.lax.platform_dependent(self.matrix, tokens, cpu=in_a_call, default=look_up)


class Linear(nnx.Module):
    def __init__(
        self,
        shape: tuple[int, int],
        axes: tuple[Axis, Axis],
        *,
        bias: bool,
        lora: Lora,
        dtype: str,
        int8: bool = False,
        merged_rank: int = 0,
        gathered: jax.NamedSharding | None = None,
    ):
        self.dtype, self.merged_rank, self.gathered = dtype, merged_rank, gathered
        self.weight = weight(shape, *axes)
        self.weight_scale = scale_for(self.weight) if int8 else None
        if merged_rank:
            self.merged_A = weight((merged_rank, shape[1]), None, axes[1])
            self.merged_B = weight((shape[0], merged_rank), axes[0], None)
        self.bias = weight(shape[:1], axes[0]) if bias else None
        self.lora_scale = lora.alpha / lora.rank if lora.rank else 0.0
        if lora.rank:
            self.lora_A = weight((lora.rank, shape[1]), None, axes[1])
            self.lora_B = weight((shape[0], lora.rank), axes[0], None)

    def __call__(self, x: jax.Array) -> jax.Array:
        values = self.weight[...]
        if self.gathered is not None:
            values = jax.lax.with_sharding_constraint(values, self.gathered)
        y = project(x, matrix(values, self.weight_scale), self.dtype)
        if self.merged_rank:
            y += self._low_rank(x, self.merged_A[...], self.merged_B[...], 1.0)
        if self.lora_scale:
            y += self._low_rank(x, self.lora_A[...], self.lora_B[...], self.lora_scale)
        if self.bias is not None:
            y += self.bias[...]
        return keep(y).reshape(*x.shape[:-1], -1)

    def _low_rank(self, x: jax.Array, a_RI: jax.Array, b_OR: jax.Array, scale: float) -> jax.Array:
        low = keep(product("ti,ri->tr", x.reshape(-1, x.shape[-1]), a_RI, self.dtype) * scale)
        return product("tr,or->to", low, b_OR, self.dtype)


class RMSNorm(nnx.Module):
    def __init__(self, width: int, eps: float, offset: float = 0.0):
        self.eps, self.offset = eps, offset
        self.weight = weight((width,), None)

    def __call__(self, x: jax.Array) -> jax.Array:
        scale = self.offset + self.weight[...].astype(jnp.float32)
        # XLA's CPU backend sums the gradient ten times more slowly if a batch of one keeps its axis.
        rows = x[0] if len(x) == 1 else x
        normed = rows * jax.lax.rsqrt(jnp.mean(rows * rows, -1, keepdims=True) + self.eps)
        return (normed * scale).reshape(x.shape)


def rope_frequencies(rope: Rope | None, head_dim: int) -> np.ndarray:
    if rope is None:  # Turning by zero lets layers with and without RoPE share one traced block.
        return np.zeros(head_dim // 2, np.float32)
    size = int(head_dim * rope.partial_rotary_factor)
    frequencies = rope.rope_theta ** -(np.arange(0, size, 2) / size)
    if rope.rope_type == "linear":
        frequencies /= rope.factor
    if rope.rope_type == "llama3":  # Slow waves are stretched, fast ones kept, and those between blended.
        turns = rope.original_max_position_embeddings * frequencies / (2 * np.pi)
        kept = np.clip((turns - rope.low_freq_factor) / (rope.high_freq_factor - rope.low_freq_factor), 0, 1)
        frequencies *= kept + (1 - kept) / rope.factor
    return frequencies.astype(np.float32)


def rotate(x: jax.Array, cos: jax.Array, sin: jax.Array) -> jax.Array:
    first, second, rest = jnp.split(x, [cos.shape[-1], 2 * cos.shape[-1]], axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin, rest], axis=-1)
