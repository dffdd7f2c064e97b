"""The grouped matrix product of an accelerator: each run of rows is multiplied by a matrix of its own.

Shapes: N rows, sorted by group; E groups; I and O a matrix's inputs and outputs; S a group's rows in a round.

A TPU has `ragged_dot`. On a GPU, XLA expands that to every matrix times every row, so there the groups take
their rows in rounds, each one batched product over the matrices where they lie.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from anon_jax.models import layers, quantization

_SMALLEST_ROUND = 64  # Fewer rows than this take as long as their matrix takes to read.
_OVER_ROWS = jax.lax.RaggedDotDimensionNumbers((([0], [0]), ([], [])), [0], [])


@functools.partial(jax.custom_vjp, nondiff_argnums=(3, 4))
def product(
    x_NI: jax.Array, weight_EOI: jax.Array, sizes_E: jax.Array, dtype: str, platform: str
) -> jax.Array:
    """x W^T. As in `layers.product`, its gradient too takes its inputs in `dtype`."""
    kernel = _KERNELS[platform][0]
    return _in_dtype(lambda x, weight: kernel(x, weight, sizes_E), x_NI, weight_EOI, dtype)


def _forward(x_NI: jax.Array, weight_EOI: jax.Array, sizes_E: jax.Array, dtype: str, platform: str) -> Any:
    return product(x_NI, weight_EOI, sizes_E, dtype, platform), (x_NI, weight_EOI, sizes_E)


def _backward(dtype: str, platform: str, saved: Any, gradient_NO: jax.Array) -> Any:
    x_NI, weight_EOI, sizes_E = saved
    kernel, outer = _KERNELS[platform]
    for_x = _in_dtype(
        lambda y, weight: kernel(y, weight.swapaxes(1, 2), sizes_E), gradient_NO, weight_EOI, dtype
    )
    if weight_EOI.dtype == jnp.int8:  # Frozen.
        return for_x.astype(x_NI.dtype), None, None
    for_weight = outer(gradient_NO.astype(dtype), x_NI.astype(dtype), sizes_E)
    return for_x.astype(x_NI.dtype), for_weight.astype(weight_EOI.dtype), None


product.defvjp(_forward, _backward)


def _in_dtype(multiply: Callable[..., jax.Array], x: jax.Array, weight: jax.Array, dtype: str) -> jax.Array:
    def cast(x: jax.Array, weight: jax.Array) -> jax.Array:
        return multiply(x.astype(dtype), weight.astype(dtype))

    return quantization.multiply(cast, x, weight) if weight.dtype == jnp.int8 else cast(x, weight)


@jax.custom_batching.sequential_vmap  # JAX cannot vmap `ragged_dot` over shared matrices, as DP-SGD would.
def _ragged(x_NI: jax.Array, weight_EOI: jax.Array, sizes_E: jax.Array) -> jax.Array:
    precision = layers.precision(x_NI.dtype.name)
    return jax.lax.ragged_dot(x_NI, weight_EOI.swapaxes(1, 2), sizes_E, precision, jnp.float32)


@jax.custom_batching.sequential_vmap
def _ragged_outer(y_NO: jax.Array, x_NI: jax.Array, sizes_E: jax.Array) -> jax.Array:
    precision = layers.precision(x_NI.dtype.name)
    return jax.lax.ragged_dot_general(y_NO, x_NI, sizes_E, _OVER_ROWS, precision, jnp.float32)


def _batched(x_NI: jax.Array, weight_EOI: jax.Array, sizes_E: jax.Array) -> jax.Array:
    def step(rows_ES: jax.Array, y_NO: jax.Array) -> jax.Array:
        y_ESO = layers.product("esi,eoi->eso", _take(x_NI, rows_ES), weight_EOI, x_NI.dtype.name)
        return y_NO.at[rows_ES].set(y_ESO, mode="drop")

    return _in_rounds(step, jnp.zeros((len(x_NI), weight_EOI.shape[1])), sizes_E, len(x_NI))


def _batched_outer(y_NO: jax.Array, x_NI: jax.Array, sizes_E: jax.Array) -> jax.Array:
    def step(rows_ES: jax.Array, total_EOI: jax.Array) -> jax.Array:
        y_ESO, x_ESI = _take(y_NO, rows_ES), _take(x_NI, rows_ES)
        return total_EOI + layers.product("eso,esi->eoi", y_ESO, x_ESI, x_NI.dtype.name)

    return _in_rounds(step, jnp.zeros((len(sizes_E), y_NO.shape[1], x_NI.shape[1])), sizes_E, len(x_NI))


def _in_rounds(step: Callable[..., jax.Array], result: jax.Array, sizes_E: jax.Array, rows: int) -> jax.Array:
    """A round takes twice the mean group. A group that has run out is given the row past the last."""
    size = max(_SMALLEST_ROUND, 2 * rows // len(sizes_E))
    ends_E = sizes_E.cumsum()

    def one_round(number: jax.Array, result: jax.Array) -> jax.Array:
        rows_ES = (ends_E - sizes_E)[:, None] + number * size + jnp.arange(size)
        return step(jnp.where(rows_ES < ends_E[:, None], rows_ES, rows), result)

    return jax.lax.fori_loop(0, -(-sizes_E.max() // size), one_round, result)


def _take(x: jax.Array, rows: jax.Array) -> jax.Array:
    return x.at[rows].get(mode="fill", fill_value=0)


# The product, and each group's sum of outer products, which is its matrix's gradient.
_KERNELS: dict[str, tuple[Any, Any]] = {"tpu": (_ragged, _ragged_outer), "cuda": (_batched, _batched_outer)}
