"""Runs a whole trainer one step at a time, so that two trainers can take turns."""

import queue
import threading
from collections.abc import Callable

from benchmarks.work import Result, Round, Text


def on_demand(trainer: Callable[[queue.Queue, queue.Queue], None]) -> Round:
    """`trainer` takes each step's texts from the first queue, and puts its result on the second."""
    inbox: queue.Queue = queue.Queue()
    outbox: queue.Queue = queue.Queue()

    def guarded() -> None:
        try:
            trainer(inbox, outbox)
        except Exception as error:
            outbox.put(error)

    threading.Thread(target=guarded, daemon=True).start()

    def step(texts: list[Text]) -> Result:
        inbox.put(texts)
        if isinstance(result := outbox.get(), Exception):
            raise result
        return result

    return step
