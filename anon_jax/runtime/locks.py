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

from anon_jax.errors import Busy, UserError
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
        try:
            lease = _Lease(path)
            if taken := lease.take():
                stack.callback(lease.release)
        except Exception as error:  # Those of the client, its credentials and the network share no base.
            raise UserError(f"cannot lock {path.parent}: {error}") from error
        return taken
    try:
        stack.enter_context(filelock.FileLock(os.fspath(path), blocking=False))
    except filelock.Timeout:
        return False
    return True


class _Lease:
    """A bucket has no locks, so the holder keeps rewriting a file. No two clocks are compared.

    Each write names the file's generation that it replaces, or 0 for none, and the bucket refuses it if that
    is no longer the latest. So of the runs that race for a lease, exactly one gets it.
    """

    def __init__(self, path: epath.Path):
        import google.cloud.storage  # Of the extra `gcs`.

        bucket, _, self._key = str(path).removeprefix("gs://").partition("/")
        self._bucket = google.cloud.storage.Client(project=None).bucket(bucket)
        self._path, self._name, self._generation = path, secrets.token_hex(16), 0
        self._released = threading.Event()
        self._thread = threading.Thread(target=self._renew, daemon=True)

    def take(self) -> bool:
        _, self._generation = self._read()
        if self._generation:
            _log.info("%s is locked; waiting to see whether its run is alive", self._path.parent)
            for _beat in range(_MISSED_BEATS):
                time.sleep(BEAT_SECONDS)
                _, latest = self._read()
                if not latest:
                    self._generation = 0
                    break
                if latest != self._generation:
                    return False
        if taken := self._write():
            self._thread.start()
        return taken

    def release(self) -> None:
        from google.api_core.exceptions import NotFound, PreconditionFailed

        self._released.set()
        self._thread.join()
        with contextlib.suppress(NotFound, PreconditionFailed):
            self._bucket.delete_blob(self._key, if_generation_match=self._generation)

    def _renew(self) -> None:
        while not self._released.wait(BEAT_SECONDS):
            try:
                if not self._write():
                    _log.error("anon-jax: error: another run has taken over %s", self._path.parent)
                    os._exit(Busy.status)  # At once, before anything more is written there.
            except Exception as error:  # The network may come back before the lease runs out.
                _log.warning("could not renew %s (%s)", self._path, type(error).__name__)

    def _write(self) -> bool:
        """Whether the lease is ours afterwards."""
        from google.api_core.exceptions import PreconditionFailed

        blob = self._bucket.blob(self._key)
        blob.metadata = {"holder": self._name}
        try:
            blob.upload_from_string(self._name, if_generation_match=self._generation)
            holder, generation = self._name, blob.generation
        except PreconditionFailed:  # The newer write may be our own, whose answer was lost.
            holder, generation = self._read()
        if holder == self._name:
            self._generation = generation
        return holder == self._name

    def _read(self) -> tuple[str, int]:
        """The file's holder and generation."""
        blob = self._bucket.get_blob(self._key)
        return ((blob.metadata or {}).get("holder", ""), blob.generation) if blob else ("", 0)
