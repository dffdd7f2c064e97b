"""SIGTERM, the notice that a machine is about to be taken away."""

import contextlib
import signal
import threading
from collections.abc import Iterator

from anon_jax.errors import Preempted
from anon_jax.runtime import hosts

_notices: list[threading.Event] = []  # Holds one while SIGTERM is deferred.


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """Holds SIGTERM back until the next `check`, or the end of the block."""
    if _notices or threading.current_thread() is not threading.main_thread():
        yield
        return
    _notices.append(received := threading.Event())
    previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
    try:
        yield
        check()
    finally:
        signal.signal(signal.SIGTERM, previous or signal.SIG_DFL)
        _notices.clear()


def check() -> None:
    """All hosts must make it together."""
    if _notices and hosts.anyone(_notices[0].is_set()):
        raise Preempted
