"""Locks that a killed process cannot keep."""

import contextlib
import logging
import os
import secrets
import threading
import time
from collections.abc import Iterator

import filelock
from etils import epath

from anon_jax.errors import Busy
from anon_jax.runtime import hosts, preemption, storage

_log = logging.getLogger(__name__)

BEAT_SECONDS = 5.0
_MISSED_BEATS = 8  # A lease that has not changed for this many is abandoned.


@contextlib.contextmanager
def hold(path: epath.Path, wait: bool = False) -> Iterator[None]:
    """The leader holds the lock for all hosts. If another run has it, waits or raises `Busy`."""
    with contextlib.ExitStack() as stack:
        while not hosts.lead(lambda: _try(stack, path)):
            if not wait:
                raise Busy(f"another run is using {path.parent}; wait for it, or choose another --workdir")
            preemption.check()
            time.sleep(1)
        yield


def _try(stack: contextlib.ExitStack, path: epath.Path) -> bool:
    if storage.is_remote(path):
        lease = _Lease(path)
        if taken := lease.take():
            stack.callback(lease.release)
        return taken
    try:
        stack.enter_context(filelock.FileLock(os.fspath(path), blocking=False))
    except filelock.Timeout:
        return False
    return True


class _Lease:
    """A bucket has no locks, so the holder keeps rewriting a file. No two clocks are compared."""

    def __init__(self, path: epath.Path):
        self._path, self._name, self._released = path, secrets.token_hex(16), threading.Event()
        self._thread = threading.Thread(target=self._renew, daemon=True)

    def take(self) -> bool:
        if seen := self._read():
            _log.info("%s is locked; waiting to see whether its run is alive", self._path.parent)
            for _ in range(_MISSED_BEATS):
                time.sleep(BEAT_SECONDS)
                if not (now := self._read()):
                    break
                if now != seen:
                    return False
        self._path.write_text(self._name)
        time.sleep(BEAT_SECONDS)  # Of runs that found it free together, the last to write wins.
        if self._read() != self._name:
            return False
        self._thread.start()
        return True

    def release(self) -> None:
        self._released.set()
        self._thread.join()
        self._path.unlink(missing_ok=True)

    def _renew(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            try:
                if (seen := self._read()) and not seen.startswith(self._name):
                    _log.error("anon-jax: error: another run has taken over %s", self._path.parent)
                    os._exit(Busy.status)  # At once, before anything more is written there.
                self._path.write_text(f"{self._name} {time.monotonic()}")
            except Exception as error:  # The network may come back before the lease runs out.
                _log.warning("could not renew %s (%s)", self._path, type(error).__name__)

    def _read(self) -> str:
        try:
            return self._path.read_text()
        except FileNotFoundError:
            return ""
