"""Batches as a function of the seed and the step, so that a resumed run sees what an unbroken one would."""

import functools
from collections.abc import Sequence
from typing import Generic, TypeVar

import numpy as np

T = TypeVar("T")


class Mixture(Generic[T]):
    """An endless stream over several data sets, mixed by weight and reshuffled each epoch.

    Draws follow the weights exactly rather than by chance: the k-th item of a set with weight w is due
    at time (k + 1/2) / w, and the stream is in order of time.
    """

    def __init__(self, sets: Sequence[Sequence[T]], weights: Sequence[float] = (), seed: int = 0):
        """With no `weights`, each set counts by its size."""
        self._sets, self._seed = sets, seed
        self._weights = np.array(weights or [len(items) for items in sets], float)
        self._weights /= self._weights.sum()
        self._order = functools.lru_cache(2 * len(sets))(self._shuffle)

    def batch(self, step: int, size: int) -> list[T]:
        """Items `step * size` to `(step + 1) * size` of the stream."""
        start, slack = step * size, len(self._sets)
        first = np.maximum(np.floor(self._weights * (start - slack)).astype(int), 0)
        due = sorted(
            ((k + 0.5) / weight, which, k)
            for which, weight in enumerate(self._weights)
            if weight
            for k in range(first[which], first[which] + size + 3 * slack)
        )
        skip = start - first.sum()
        return [self._item(which, k) for _, which, k in due[skip : skip + size]]

    def _item(self, which: int, k: int) -> T:
        epoch, offset = divmod(k, len(self._sets[which]))
        return self._sets[which][self._order(which, epoch)[offset]]

    def _shuffle(self, which: int, epoch: int) -> np.ndarray:
        return np.random.default_rng([self._seed, which, epoch]).permutation(len(self._sets[which]))
