"""GPU checks and benchmarks, offline, on random weights. It exits with 1 if a bar is missed.

Each job has a process of its own, which gives the device's memory back, and all share one deadline.
"""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from typing import Any

import tabulate

from benchmarks.gpu import jobs

_RATIO_BARS = {"grpo": 3.0, "many": 2.0, "sft": 1.2}


def _jobs(small: str, large: str, folder: str) -> list[tuple[str, tuple[Any, ...]]]:
    return [
        ("check_attention", (small,)),
        ("check_drafting", ()),
        *(("speed", (shape,)) for shape in dict.fromkeys((small, large))),
        ("save", (small, folder)),
    ]


def _ratios(name: str, folder: str, device: str) -> list[jobs.Line]:
    """A random model copies nothing, so drafts are wasted here and these ratios are the floor."""
    from benchmarks import compare

    case, texts = compare.CASES[name], compare.load_texts(folder, "builtin", "")
    first = {peer: settings[:1] for peer, settings in case.peers.items()}
    if name == "sft":  # A GPU wants the whole batch at once.
        first = {peer: [{"batch": case.texts}] for peer in case.peers}
    lines = []
    for row in compare.run_case(case._replace(peers=first, rounds=2), folder, texts, "bfloat16", device):
        bar = _RATIO_BARS.get(name, 1.5 if "lookup" in row["peer"] else 3.0)
        ours, theirs = row["peak_gb"]
        lines += [
            (f"{name}: speed over {row['peer']}", row["ratio"], bar),
            (f"{name}: its peak memory over ours", theirs / ours, 1.0),
        ]
    return lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=570, help="Jobs not done by then count as missed.")
    parser.add_argument(
        "--rehearse", action="store_true", help="Tiny shapes on the CPU, to test this script."
    )
    flags = parser.parse_args()
    device, small, large = (
        ("cpu", "tiny", "tiny") if flags.rehearse else ("cuda", "Qwen2.5-1.5B", "Llama-3.1-8B")
    )
    os.environ.update(JAX_PLATFORMS=device, HF_HUB_OFFLINE="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
    deadline, lines = time.monotonic() + flags.seconds, []
    with tempfile.TemporaryDirectory() as folder:
        for name, arguments in _jobs(small, large, folder):
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                pending = pool.apply_async(getattr(jobs, name), arguments)
                try:
                    lines += pending.get(max(0, deadline - time.monotonic()))
                except Exception as error:  # The other jobs still say something.
                    lines.append((f"{name} {arguments[:1]}: {error!r}"[:200], float("nan"), 0.0))
        for name in ("sft", "many", "grpo", "one"):
            if time.monotonic() < deadline - 60:
                lines += _ratios(name, folder, device)
            else:
                lines.append((f"{name}: out of time", float("nan"), 0.0))
    table = [(*line, "met" if line[1] >= line[2] else "MISSED") for line in lines]
    print(tabulate.tabulate(table, ("check", "figure", "bar", ""), tablefmt="github", floatfmt=".3g"))
    sys.exit(any(row[-1] != "met" for row in table))


if __name__ == "__main__":
    main()
