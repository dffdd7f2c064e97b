"""One side of a comparison, in a process of its own so that its peak memory is its own."""

import importlib
import multiprocessing
import os
import time
from importlib.machinery import PathFinder
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from benchmarks.work import Result, Text, Work


class Timed(NamedTuple):
    result: Result
    seconds: float
    compile_seconds: float  # So far.
    peak_bytes: int  # So far: on the device, or else resident in the process.


class Contender:
    def __init__(self, module: str, function: str, job: Work, options: dict[str, Any]):
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, module, function, job, options), daemon=True
        )
        self._process.start()
        theirs.close()
        self.options, self._compile_seconds = options, 0.0

    def run(self, texts: list[Text]) -> Timed:
        self._pipe.send(texts)
        timed = self._pipe.recv()
        self._compile_seconds = timed.compile_seconds
        return timed

    def run_compiled(self, texts: list[Text]) -> Timed:
        """Compiling is reported apart. A rollout can need a new shape, and its round is then run again."""
        while True:
            before = self._compile_seconds
            if (timed := self.run(texts)).compile_seconds == before:
                return timed

    def close(self) -> None:
        self._process.kill()
        self._process.join()


def peak_resident(pid: int | str = "self") -> int:
    """Linux only. `getrusage` would count the parent's memory in a child's peak."""
    with open(f"/proc/{pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


def hide_torch() -> None:
    """A plain install has no PyTorch. transformers and tensorboardX import it if it is there."""
    find_spec = PathFinder.find_spec
    PathFinder.find_spec = lambda name, *rest: None if name == "torch" else find_spec(name, *rest)  # type: ignore


def _serve(pipe: Connection, module: str, function: str, job: Work, options: dict[str, Any]) -> None:
    os.environ.update(TRANSFORMERS_VERBOSITY="error", TQDM_DISABLE="1", HF_HUB_DISABLE_TELEMETRY="1")
    os.environ.update(JAX_PLATFORMS=job.device, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    if module.endswith("ours"):
        hide_torch()
    side = importlib.import_module(module)
    run = getattr(side, function)(job, **options)
    while True:
        texts = pipe.recv()
        started = time.perf_counter()
        result = run(texts)
        seconds = time.perf_counter() - started
        pipe.send(Timed(result, seconds, side.compile_seconds(), side.device_peak() or peak_resident()))
