"""`anon-jax` in processes of its own, which tests can signal."""

import os
import socket
import subprocess
import sys
from pathlib import Path

# Every stage, briefly, on a sharded mesh. A full fine-tuning comes first, and an adapter on top of it.
SHORT = {
    "mesh.fsdp": "2",
    "sft.steps": "40",
    "sft.checkpoint_every": "10",
    "sft.validate_every": "0",
    "grpo.steps": "3",
    "grpo.validate_every": "0",
    "grpo.limit": "8",
    "evaluate.limit": "2",
}
TRAIN = ["train", "--config=smoke", *(f"--config.{key}={value}" for key, value in SHORT.items())]

PLAIN_INSTALL = {"PYTHONPATH": str(Path(__file__).with_name("plain_install"))}

_MAIN = """
from anon_jax.cli import main
main.main()
"""


def start(*arguments, prelude="", **environment):
    return subprocess.Popen(
        [sys.executable, "-c", prelude + _MAIN, *map(str, arguments)],
        env=os.environ | PLAIN_INSTALL | environment,
        cwd=Path(__file__).parents[1],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(*processes):
    """Each one's exit status, output and errors."""
    try:
        streams = [process.communicate(timeout=1200) for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [(process.returncode, *both) for process, both in zip(processes, streams, strict=True)]


def two_hosts(arguments, preludes=("", ""), **environment):
    joining = [f"--coordinator=127.0.0.1:{free_port()}", "--processes=2"]
    return finish(
        *(
            start(
                *arguments,
                *joining,
                f"--process_id={i}",
                prelude=prelude,
                **environment | {"JAX_NUM_CPU_DEVICES": "2", "PYTHONHASHSEED": str(i)},
            )
            for i, prelude in enumerate(preludes)
        )
    )


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def sigterm_at(step):
    """A prelude, with which the process gets SIGTERM as it builds this SFT step's batch."""
    return f"""
import os, signal
from anon_jax.tokens.mixtures import Mixture
batch = Mixture.batch
def signalled(self, step, size):
    if step + 1 == {step}:
        os.kill(os.getpid(), signal.SIGTERM)
    return batch(self, step, size)
Mixture.batch = signalled
"""
