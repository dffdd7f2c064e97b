"""GPU checks and benchmarks, offline, on random weights. It exits with 1 if a bar is missed.

Each job has a process of its own, which gives the device's memory back, and all share one deadline.
"""

import argparse
import functools
import multiprocessing
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any

from benchmarks import contender

Line = tuple[str, float, float]  # A name, a figure, and the bar that it must reach.


def _job(name: str, *arguments: str) -> list[Line]:
    from benchmarks.gpu import jobs

    with multiprocessing.get_context("spawn").Pool(1, contender.hide_torch) as pool:
        return pool.apply(getattr(jobs, name), arguments)


def _ratios(name: str, bars: tuple[float, ...], folder: str, device: str) -> list[Line]:
    """Our drafting is off: a random model repeats itself, so nearly every draft would be right."""
    from benchmarks import compare

    case, texts = compare.CASES[name], compare.load_texts(folder, "builtin", "")
    first = {
        peer: [{"batch": case.texts}] if name == "sft" else tried[:1] for peer, tried in case.peers.items()
    }
    rows = compare.run_case(
        case._replace(peers=first, rounds=2), folder, texts, "bfloat16", device, drafts=False
    )
    return [
        line
        for row, bar in zip(rows, bars, strict=True)
        for line in (
            (f"{name}: speed over {row['peer']}", row["ratio"], bar),
            (f"{name}: its peak memory over ours", row["peak_gb"][1] / row["peak_gb"][0], 1.0),
        )
    ]


def _time_out(*_: Any) -> None:
    raise TimeoutError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=570, help="Jobs not done by then count as missed.")
    parser.add_argument(
        "--rehearse", action="store_true", help="Tiny shapes on the CPU, to test this script."
    )
    flags = parser.parse_args()
    device, shapes = ("cpu", ["tiny"]) if flags.rehearse else ("cuda", ["Qwen2.5-1.5B", "Llama-3.1-8B"])
    os.environ.update(JAX_PLATFORMS=device, HF_HUB_OFFLINE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    deadline, missed = time.monotonic() + flags.seconds, False
    signal.signal(signal.SIGALRM, _time_out)
    with tempfile.TemporaryDirectory() as folder:
        steps: dict[str, Callable[[], list[Line]]] = {
            "attention": functools.partial(_job, "check_attention", shapes[0]),
            "drafting": functools.partial(_job, "check_drafting"),
            **{shape: functools.partial(_job, "speed", shape) for shape in shapes},
            "saving": functools.partial(_job, "save", shapes[0], folder),
        }
        for name, bars in {"sft": (1.2,), "many": (2.0,), "grpo": (3.0,), "one": (3.0, 1.5)}.items():
            steps[name] = functools.partial(_ratios, name, bars, folder, device)
        for name, step in steps.items():
            try:
                signal.setitimer(signal.ITIMER_REAL, max(0.01, deadline - time.monotonic()))
                lines = step()
            except Exception as error:  # The other steps still say something.
                lines = [(f"{name}: {error!r}", float("nan"), 0.0)]
            signal.setitimer(signal.ITIMER_REAL, 0)
            for label, figure, bar in lines:
                missed |= not figure >= bar
                print(
                    f"{'met' if figure >= bar else 'MISSED':<6}  {figure:6.3g}  bar {bar:<4}  {label}",
                    flush=True,
                )
    sys.exit(missed)


if __name__ == "__main__":
    main()
