"""Two real processes of two CPU devices each, on loopback, with their workdir in an emulated bucket."""

import json

import pytest
import safetensors.numpy

from tests import processes, support

# Orbax would ask Google about the bucket's layout, whatever the emulator's address.
PRELUDE = """
import sys
sys.modules["google.cloud.storage_control_v2"] = None
from anon_jax.runtime import locks
locks.BEAT_SECONDS = 0.3
"""


def rows(data):
    return [json.loads(line) for line in data.splitlines()]


def test_two_hosts_stop_together_resume_and_get_the_result_of_one(short, bucket):
    train = [*processes.TRAIN, "--workdir=gs://bucket/run"]
    stopped = processes.two_hosts(train, (PRELUDE, PRELUDE + processes.sigterm_at(14)), **bucket.environment)
    assert [status for status, *_ in stopped] == [143, 143], stopped
    assert "run/sft/checkpoints/13/commit_success.txt" in bucket.names() and "run/.lock" not in bucket.names()

    leader, other = processes.two_hosts(train, (PRELUDE, PRELUDE), **bucket.environment)
    assert (leader[0], other[0]) == (0, 0), (leader, other)
    assert "--model=gs://bucket/run/export" in leader[1] and "leak removed" not in other[1]
    for name in ("sft/metrics.jsonl", "grpo/metrics.jsonl"):
        ours, expected = rows(bucket.read(f"run/{name}")), rows((short / name).read_bytes())
        for key in {"step", "loss", "reward", "gradient_norm"} & expected[0].keys():
            assert [row[key] for row in ours] == pytest.approx([row[key] for row in expected], abs=2e-3)
    for name in ("evaluate/rewrites.jsonl", "export/config.json"):
        assert bucket.read(f"run/{name}") == (short / name).read_bytes()
    reports = (bucket.read("run/evaluate/report.json"), (short / "evaluate/report.json").read_bytes())
    ours, expected = (json.loads(report) for report in reports)
    assert ours["rows"] == expected["rows"]
    weights = safetensors.numpy.load(bucket.read("run/export/model.safetensors"))
    support.assert_trees_close(weights, safetensors.numpy.load_file(short / "export/model.safetensors"), 2e-3)
    steps = {name.split("/")[3] for name in bucket.names() if name.startswith("run/sft/checkpoints/")}
    assert steps - {""} == {"30", "40"}


_ONE_HOST_FAILS = """
import os, signal, sys, jax, numpy as np
from etils import epath
from anon_jax.errors import Preempted
from anon_jax.runtime import hosts, preemption
from anon_jax.training.checkpoints import Checkpoints, TrainState

coordinator, index, folder = sys.argv[1], int(sys.argv[2]), epath.Path(sys.argv[3])
hosts.join(coordinator, 2, index)
cut = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
state = lambda step: TrainState({"w": hosts.put(np.full(8, step, np.float32), cut)}, ())
checkpoints = Checkpoints(folder)
for step in (1, 2):
    checkpoints.save(step, state(step))
restore = checkpoints._handler.restore
if index:
    checkpoints._handler.restore = lambda path, args: 1 / 0 if path.name == "2" else restore(path, args=args)
step, found = checkpoints.restore(state(0))
print(" ".join(map(str, ["restored", step, set(hosts.fetch(found.trainable["w"]).tolist())])))
try:
    with preemption.deferred():
        if index:
            os.kill(os.getpid(), signal.SIGTERM)
        preemption.check()
except Preempted:
    sys.exit(143)
"""


def test_hosts_fall_back_and_stop_together_when_only_one_has_cause(tmp_path):
    coordinator = f"127.0.0.1:{processes.free_port()}"
    started = [processes.start(coordinator, i, tmp_path, prelude=_ONE_HOST_FAILS) for i in range(2)]
    for status, out, err in processes.finish(*started):
        assert status == 143 and "restored 1 {1.0}" in out, err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--processes=2"], "go with --coordinator"),
        (["--coordinator=127.0.0.1", "--processes=2"], "HOST:PORT"),
        (["--coordinator=127.0.0.1:1", "--processes=2", "--process_id=2"], "one less than processes"),
        (["--workdir=s3://bucket/run"], "gs://BUCKET/FOLDER"),
    ],
)
def test_refusals(refusal, tmp_path, flags, message):
    assert message in refusal("train", "--config=smoke", f"--workdir={tmp_path}", *flags)
