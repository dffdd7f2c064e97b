"""Runs `anon-jax anonymize` on ten times the rows, and twice on the same, from an empty compilation cache."""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import tabulate

from anon_jax.datasets import sources
from anon_jax.files import user_files

# The command, in a process that reports on itself.
_CHILD = """
import atexit
from benchmarks import contender
from anon_jax.cli import main
main._prepare_process()
contender.hide_torch()
import jax
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event.rpartition("/")[2]))
compiled = lambda: events.count("compile_requests_use_cache") - events.count("cache_hits")
atexit.register(lambda: print(compiled(), contender.peak_resident()))
main.main()
"""


class Measured(NamedTuple):
    seconds: float
    compiled: int  # Programs.
    peak_gb: float
    log: str


def run(arguments: list[str], environment: Mapping[str, str]) -> Measured:
    started = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", _CHILD, *arguments],
        env=environment,
        cwd=Path(__file__).parents[1],
        capture_output=True,
        text=True,
    )
    if done.returncode not in (0, 3):  # 3: a text was withheld.
        raise RuntimeError(done.stderr)
    compiled, peak = map(int, done.stdout.split()[-2:])
    return Measured(time.perf_counter() - started, compiled, peak / 1e9, done.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, help="Without one, the default.")
    parser.add_argument("--data_dir", default="")
    parser.add_argument("--rows", type=int, default=100)
    flags = parser.parse_args()
    texts = [{"text": record.text} for record in sources.load("synthpai", "train", flags.data_dir)]
    table = []
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/xla"}
        arguments = ["anonymize", f"--input={folder}/in.jsonl"]
        arguments += [f"--model={flags.model.resolve()}"] if flags.model else []
        for count in (1, flags.rows, 10 * flags.rows):
            user_files.write_table(f"{folder}/in.jsonl", "jsonl", texts[:count])
            table += [(count, which, *run(arguments, environment)[:3]) for which in ("first", "second")]
    headers = ("rows", "run", "seconds", "programs compiled", "peak GB")
    print(tabulate.tabulate(table, headers, tablefmt="github", floatfmt=("", "", ".1f", "", ".2f")))


if __name__ == "__main__":
    main()
