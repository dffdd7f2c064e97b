"""The most arithmetic and memory traffic that this machine gives either framework, as measured."""

import concurrent.futures
import multiprocessing
import os
import timeit
from collections.abc import Callable
from typing import Any, NamedTuple


class Ceilings(NamedTuple):
    flops: float
    bandwidth: float


def measure(dtype: str, device: str) -> Ceilings:
    """A large matrix product, and a matrix far larger than any cache times a vector."""
    found = []
    for side in (_jax, _torch):
        with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            found.append(pool.submit(side, dtype, device).result())
    return Ceilings(*map(max, zip(*found, strict=True)))


def _rates(ones: Callable[..., Any], product: Callable[[Any, Any], Any], dtype: str, device: str) -> Ceilings:
    def fastest(a: Any, b: Any) -> float:
        return min(timeit.repeat(lambda: product(a, b), number=1, repeat=12))

    size, rows = (2048, 2**16) if device == "cpu" else (16384, 2**19)
    square, tall = ones((size, size), dtype), ones((rows, 4096), "float32")
    vector = ones((4096,), "float32")
    return Ceilings(2 * size**3 / fastest(square, square), tall.nbytes / fastest(tall, vector))


def _jax(dtype: str, device: str) -> Ceilings:
    os.environ["JAX_PLATFORMS"] = device
    import jax.numpy as jnp

    def product(a: Any, b: Any) -> Any:
        return jnp.dot(a, b, preferred_element_type=jnp.float32).block_until_ready()

    return _rates(jnp.ones, product, dtype, device)


def _torch(dtype: str, device: str) -> Ceilings:
    import torch

    def ones(shape: tuple[int, ...], name: str) -> Any:
        return torch.ones(shape, dtype=getattr(torch, name), device=device)

    return _rates(ones, lambda a, b: (a @ b).flatten()[0].item(), dtype, device)
