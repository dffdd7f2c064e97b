import subprocess
import sys

from anon_jax.anonymizer import progress
from anon_jax.files import outputs

_KILLED_WHILE_WRITING = """
import os, sys
from anon_jax.anonymizer import progress
from anon_jax.anonymizer.pipeline import Result
from anon_jax.files import outputs
with progress.opened(sys.argv[1], "job") as done:
    done.add([0], ["ann"], [Result("secret", "unchanged")])
    done.settle([0], [Result("plain", "rewritten")])
    with outputs.created(sys.argv[1]):
        os._exit(0)
"""


def test_a_job_that_was_killed_in_its_last_write_leaves_nothing_behind(tmp_path):
    output = tmp_path / "out.csv"
    subprocess.run([sys.executable, "-c", _KILLED_WHILE_WRITING, output], check=True)
    left = [path.read_bytes() for path in tmp_path.iterdir()]
    assert len(left) == 3 and b"secret" not in b"".join(left)
    with progress.opened(str(output), "job") as done, outputs.created(str(output)):
        assert [result.text for result in done] == ["plain"]
    assert list(tmp_path.iterdir()) == [output]
