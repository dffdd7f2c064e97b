"""SIGTERM, the notice that a machine is about to be taken away."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator

from anon_jax.errors import Preempted
from anon_jax.runtime import hosts


@contextlib.contextmanager
def deferred() -> Iterator[Callable[[], bool]]:
    """Holds SIGTERM back until the block ends. Yields a check, which all hosts must make together."""
    received = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
            stack.callback(signal.signal, signal.SIGTERM, previous or signal.SIG_DFL)
        yield lambda: hosts.anyone(received.is_set())
    if hosts.anyone(received.is_set()):
        raise Preempted
