"""GPU checks and benchmarks, offline, on random weights. It exits with 1 if a bar is missed.

The steps share one deadline. Each runs in other processes, so this one imports neither JAX nor PyTorch.
"""

import argparse
import functools
import json
import os
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from benchmarks import compare, work
from benchmarks.gpu import apart
from benchmarks.work import Line, Text


class Size(NamedTuple):
    device: str
    shapes: tuple[str, ...]  # The peers run the first.
    tokens: int  # In a text, at most.


class Comparison(NamedTuple):
    peer: str
    settings: dict[str, Any]
    bar: float  # For our speed over the peer's.


FULL, REHEARSAL = Size("cuda", ("Qwen2.5-1.5B", "Llama-3.1-8B"), 112), Size("cpu", ("tiny",), 16)
COMPARISONS = {
    "grpo": Comparison("TRL", {"batch": work.GROUP_SIZE}, 3.0),
    "dp": Comparison("Opacus", {"batch": 64}, 1.2),
    "sft": Comparison("TRL", {"batch": work.SFT_BATCH}, 1.2),
    "many": Comparison("generate", {"batch": 32}, 2.0),
    "one": Comparison("generate", {}, 3.0),
}
STEPS = ("checks", *COMPARISONS, "peaks")


def _ratios(name: str, folder: Path, device: str) -> list[Line]:
    """Our drafting is off: a random model repeats itself, so nearly every draft would be right."""
    peer, settings, bar = COMPARISONS[name]
    case = compare.CASES[name]._replace(peers={peer: [settings]}, rounds=2)
    saved = json.loads((folder / "texts.json").read_text())["plain" if name == "dp" else "chat"]
    texts = [Text(*fields) for fields in saved]
    (row,) = compare.run_case(case, str(folder / "model"), texts, "bfloat16", device, drafts=False)
    return [
        Line(f"{name}: speed over {peer}'s", row["ratio"], bar),
        Line(f"{name}: {peer}'s peak memory over ours", row["peak_gb"][1] / row["peak_gb"][0], 1.0),
    ]


def _steps(chosen: list[str], size: Size, folder: Path) -> dict[str, Callable[[], list[Line]]]:
    steps: dict[str, Callable[[], list[Line]]] = {}
    if "checks" in chosen:
        steps["checks"] = functools.partial(apart.run, "checks", size.shapes[0])
    for name in (name for name in COMPARISONS if name in chosen):
        steps.setdefault("saving", functools.partial(apart.run, "save", size.shapes[0], size.tokens, folder))
        steps[name] = functools.partial(_ratios, name, folder, size.device)
    if "peaks" in chosen:
        steps |= {shape: functools.partial(apart.run, "speed", shape) for shape in size.shapes}
    return steps


def _verdict(line: Line, is_rehearsal: bool) -> str:
    if is_rehearsal and line.needs_gpu:
        return "ran"
    return "met" if line.figure >= line.bar else "MISSED"


def _time_out(*_: Any) -> None:
    raise TimeoutError


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STEPS, default=list(STEPS))
    parser.add_argument("--seconds", type=float, default=570, help="Jobs not done by then count as missed.")
    parser.add_argument(
        "--rehearse", action="store_true", help="Tiny shapes on the CPU, with no speed judged."
    )
    flags = parser.parse_args()
    size = REHEARSAL if flags.rehearse else FULL
    os.environ.update(JAX_PLATFORMS=size.device, HF_HUB_OFFLINE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    os.environ.update(TRANSFORMERS_VERBOSITY="error", TQDM_DELAY="inf")  # Progress bars would cut the lines.
    deadline, verdicts = time.monotonic() + flags.seconds, []
    signal.signal(signal.SIGALRM, _time_out)
    with tempfile.TemporaryDirectory() as folder:
        for name, step in _steps(flags.only, size, Path(folder)).items():
            try:
                signal.setitimer(signal.ITIMER_REAL, max(0.01, deadline - time.monotonic()))
                lines = step()
            except Exception as error:  # The other steps still say something.
                lines = [Line(f"{name}: {error!r}", float("nan"), 0.0, needs_gpu=False)]
            signal.setitimer(signal.ITIMER_REAL, 0)
            for line in lines:
                verdicts.append(_verdict(line, flags.rehearse))
                print(f"{verdicts[-1]:<6}  {line.figure:6.3g}  bar {line.bar:<4}  {line.name}", flush=True)
    sys.exit("MISSED" in verdicts)


if __name__ == "__main__":
    main()
