import signal

from etils import epath

from anon_jax.runtime import locks, storage
from tests import processes


def sigkill_before(renamed, count=1):
    """A prelude, with which the process dies as it is about to give something its final name."""
    return f"""
import os, signal, sys
seen = []
def watch(event, arguments):
    if event == "os.rename" and str(arguments[1]).endswith({renamed!r}):
        seen.append(event)
        if len(seen) == {count}:
            os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(watch)
"""


def test_a_run_stopped_again_and_again_ends_with_the_same_weights(short, tmp_path):
    def run(prelude=""):
        ((status, _, err),) = processes.finish(
            processes.start(*processes.TRAIN, f"--workdir={tmp_path}", prelude=prelude)
        )
        assert "Traceback" not in err, err
        return status

    def checkpoints():
        return sorted(path.name for path in (tmp_path / "sft/checkpoints").iterdir())

    assert run(processes.sigterm_at(14)) == 143 and checkpoints() == ["10", "13"]
    assert run(sigkill_before("checkpoints/30")) == -signal.SIGKILL and len(checkpoints()) == 3
    assert run(sigkill_before("grpo/model")) == -signal.SIGKILL and list(tmp_path.glob("grpo/.partial-*"))
    assert run(sigkill_before("run.json", 7)) == -signal.SIGKILL and (tmp_path / "export").exists()
    assert run() == 0 and checkpoints() == ["30", "40"] and not list(tmp_path.rglob(".partial-*"))

    for name in ("export/model.safetensors", "evaluate/rewrites.jsonl"):
        assert (tmp_path / name).read_bytes() == (short / name).read_bytes()
    for name in ("sft/metrics.jsonl", "grpo/metrics.jsonl"):
        ours, expected = (storage.read_lines(epath.Path(folder / name)) for folder in (tmp_path, short))
        assert [(row["step"], row["loss"]) for row in ours] == [
            (row["step"], row["loss"]) for row in expected
        ]


def test_a_second_run_is_kept_out_of_a_workdir(command, tmp_path):
    with locks.hold(epath.Path(tmp_path / ".lock")):
        status, _, err = command("train", "--config=smoke", f"--workdir={tmp_path}")
    assert status == 75 and "another run is using" in err and not (tmp_path / "run.json").exists()
