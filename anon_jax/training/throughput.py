"""A stage's speed: time and utilisation for its log, and the profiler."""

import collections
import time

import jax
from etils import epath

from anon_jax.models import devices
from anon_jax.models.sharding import AnyMesh

_WINDOW = 10  # Steps overlap, so a rate is taken over several.


class Throughput:
    def __init__(self, mesh: AnyMesh, directory: epath.Path):
        self._peaks, self._directory, self._tracing = devices.peaks(mesh), directory, False
        self._laps: collections.deque[tuple[float, float]] = collections.deque(maxlen=_WINDOW)
        self.restart()

    def restart(self) -> None:
        """Leaves the time since the last step, such as a validation's, out of the next."""
        self._since = time.perf_counter()

    def lap(self, flops: float) -> dict[str, float]:
        """Call it when a step's results have arrived."""
        since, self._since = self._since, time.perf_counter()
        self._laps.append((flops, self._since - since))
        rate = sum(work for work, _ in self._laps) / sum(seconds for _, seconds in self._laps)
        metrics = {"seconds": self._since - since, "tflops": rate / 1e12}
        return metrics | ({"utilization": rate / self._peaks[0]} if self._peaks else {})

    def trace(self, wanted: bool) -> None:
        if wanted and not self._tracing:
            jax.profiler.start_trace(str(self._directory))
        if self._tracing and not wanted:
            jax.profiler.stop_trace()
        self._tracing = wanted

    def close(self) -> None:
        self.trace(False)
