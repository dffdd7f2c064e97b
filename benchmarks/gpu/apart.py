"""Runs one of `jobs` in a process of its own, which gives the device's memory back."""

import multiprocessing
from multiprocessing.connection import Connection
from typing import Any

from benchmarks import contender
from benchmarks.work import Line


def run(name: str, *arguments: Any) -> list[Line]:
    """A job that fails or crashes closes its pipe, which raises `EOFError` here."""
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    process = context.Process(target=_serve, args=(theirs, name, arguments))
    process.start()
    theirs.close()
    try:
        return ours.recv()
    finally:
        process.kill()
        process.join()


def _serve(pipe: Connection, name: str, arguments: tuple[Any, ...]) -> None:
    contender.hide_torch()
    from benchmarks.gpu import jobs

    pipe.send(getattr(jobs, name)(*arguments))
