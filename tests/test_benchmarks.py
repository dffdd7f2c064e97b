"""The benchmarks' code, on a tiny model. These figures mean nothing."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks import compare, contender
from benchmarks.gpu import jobs
from benchmarks.work import Text

ROOT = Path(__file__).parent.parent
TEXTS = [Text([{"role": "user", "content": "a small town " * n}], "the sea " * n, 3 + n) for n in range(1, 9)]


@pytest.mark.parametrize(("name", "settings"), [("many", {"batch": 4}), ("sft", {"batch": 2})])
def test_both_sides_do_the_same_work(llama, name, settings):
    case = compare.CASES[name]._replace(texts=8, rounds=1, peers={"peer": [settings]})
    (row,) = compare.run_case(case, str(llama), TEXTS, "float32", "cpu")
    assert row["tokens"][0] == row["tokens"][1] > 0
    assert row.get("same_output", 1) == 1


def test_both_sides_choose_the_same_options(llama):
    options = (" sea", " a small town", " town", " the sea the sea")
    begun = {"role": "assistant", "content": "the"}
    texts = [Text([*text.prompt, begun], "", 0, options[n % 3 :]) for n, text in enumerate(TEXTS)]
    case = compare.CASES["score"]._replace(texts=8, rounds=1, peers={"peer": [{"batch": 3}]})
    (row,) = compare.run_case(case, str(llama), texts, "float32", "cpu")
    assert row["tokens"][0] == row["tokens"][1] > 0
    assert row["same_output"] == 1


def test_opacus_does_the_same_work(llama):
    texts = [Text("Text:", " the sea" * n, n) for n in range(1, 6)]
    case = compare.CASES["dp"]._replace(texts=5, rounds=1, peers={"Opacus": [{"batch": 2}]})
    (row,) = compare.run_case(case, str(llama), texts, "float32", "cpu")
    assert row["tokens"][0] == row["tokens"][1] > 0
    assert list(row["peak_gb_by_batch"]) == [2, 16]


def test_the_gpu_scripts_checks_hold_on_the_cpu():
    for line in (jobs.check_attention(4, 2, 16), jobs.check_experts(), jobs.check_drafting()):
        assert line.figure >= line.bar


def test_the_gpu_script_fails_when_out_of_time_and_itself_imports_no_framework():
    line = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "benchmarks.gpu",
        "--rehearse",
        "--seconds=0",
        "--only=dp",
    ]
    result = subprocess.run(line, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 1 and result.stdout.count("MISSED") == 2
    imported = {line.split()[-1] for line in result.stderr.splitlines()}
    assert "benchmarks.compare" in imported
    assert not imported & {"jax", "torch", "transformers", "tensorflow_datasets"}


def test_our_side_cannot_import_torch():
    code = "from benchmarks import contender; contender.hide_torch(); import tensorboardX; import torch"
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert "No module named 'torch'" in result.stderr


def test_a_round_that_compiled_is_run_again():
    class Pipe:
        seconds = iter([5.0, 9.0, 9.0, 9.0])

        def send(self, texts):
            pass

        def recv(self):
            return contender.Timed(None, 1.0, next(self.seconds), 0)

    side = contender.Contender.__new__(contender.Contender)
    side._pipe, side._compile_seconds = Pipe(), 5.0
    side.run_compiled([])
    assert side.run_compiled([]).compile_seconds == 9 and list(Pipe.seconds) == [9]
