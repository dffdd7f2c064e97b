"""Frozen matrices in 8 bits: W[o, i] = scale[o] * values[o, i], with values from -127 to 127.

The values are exact in bfloat16, so a product widens them, and applies the scale to its activations.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental.scheduling_groups import xla_metadata_call

SCALE = "_scale"  # After a matrix's name, it names that matrix's scales.
_LARGEST = 127
_CHUNK = 2**16  # Weights that are held in float32 at one time.


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Quantized:
    values: Any  # [..., O, I] int8
    scale: Any  # [..., O] float32

    def __getitem__(self, rows: jax.Array) -> "Quantized":
        return Quantized(self.values[rows], self.scale[rows])


Matrix = jax.Array | Quantized


def quantize(weight: np.ndarray) -> Quantized:
    """On the host, to the nearest value. A row's largest weight sets its scale."""
    rows = weight.reshape(-1, weight.shape[-1])
    values, scale = np.empty(rows.shape, np.int8), np.empty(len(rows), np.float32)
    step = max(1, _CHUNK // rows.shape[1])
    for start in range(0, len(rows), step):
        part = slice(start, start + step)
        chunk = rows[part].astype(np.float32)
        scale[part] = np.abs(chunk).max(-1) / _LARGEST
        with np.errstate(invalid="ignore"):  # A row of zeros or with a NaN is given by its scale alone.
            values[part] = np.rint(chunk / scale[part, None])
    return Quantized(values.reshape(weight.shape), scale.reshape(weight.shape[:-1]))


def to_float32(matrix: Matrix) -> jax.Array:
    """For a few rows. A whole matrix goes through `multiply`."""
    if isinstance(matrix, Quantized):
        return matrix.values * matrix.scale[..., None]
    return matrix.astype(jnp.float32)


def multiply(
    product: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array, values: jax.Array
) -> jax.Array:
    """Runs a `product` that widens `values`, so that the wide copy lives only while it runs.

    Widening depends on nothing but the weights, so XLA is free to do it for all of them at once, or before a
    decoding loop. A barrier makes it wait for x. The CPU backend drops barriers, but keeps a call together.
    """

    def after_barrier(x: jax.Array, values: jax.Array) -> jax.Array:
        return product(*jax.lax.optimization_barrier((x, values)))

    in_a_call = xla_metadata_call(product, inlineable="false")
    return jax.lax.platform_dependent(x, values, cpu=in_a_call, default=after_barrier)
