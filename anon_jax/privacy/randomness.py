"""The randomness that privacy rests on. It comes from the operating system, and is never saved."""

import os

import jax
import jax.numpy as jnp
import numpy as np

from anon_jax.runtime import hosts


class Entropy:
    """All hosts draw together, and get the leader's bits. With a seed, nothing made from it is private."""

    def __init__(self, seed: int | None = None):
        self._bytes = os.urandom if seed is None else np.random.default_rng(seed).bytes

    def generator(self) -> np.random.Generator:
        return np.random.default_rng(self._words(8))

    def keys(self, count: int) -> np.ndarray:
        """For `noised`: 64 fresh bits each. `jax.random.key` would keep 32."""
        return self._words(2 * count).reshape(count, 2)

    def poisson(self, units: int, rate: float) -> np.ndarray:
        """Each index, independently with probability `rate`."""
        return np.flatnonzero(self.generator().random(units) < rate)

    def _words(self, count: int) -> np.ndarray:
        return np.frombuffer(hosts.agree(self._bytes(4 * count)), np.uint32)


def noised(x: jax.Array, key: jax.Array, deviation: float) -> jax.Array:
    """In float32: bfloat16's normal draws take 128 values, all within 2.9 deviations."""
    draws = jax.random.normal(jax.random.wrap_key_data(key, impl="threefry2x32"), x.shape, jnp.float32)
    return x.astype(jnp.float32) + deviation * draws
