import os
import subprocess
import sys

import pytest

from anon_jax.cli import main
from benchmarks import scaling
from tests import processes


def test_help_imports_no_heavy_library():
    script = (
        "import sys; from anon_jax.cli import main\n"
        "for name in main.COMMANDS: main.dispatch([name, '--help'])\n"
        "sys.exit(' '.join({'jax', 'transformers', 'numpy'} & set(sys.modules)) or 0)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.count("usage:") == len(main.COMMANDS)


def test_help_lists_that_commands_flags_alone(command):
    _, out, _ = command("anonymize", "--help")
    assert "--text_column" in out and "--workdir" not in out and "--logtostderr" not in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["trian"], "did you mean 'train'"),
        (["train", "--config=smoke"], "--workdir"),
        (["train", "--config=smoke", "--workdir=w", "--config.sft.stpes=3"], "did you mean 'sft.steps'"),
        (["train", "--config=smoke", "--workdir=w", "--config.sft.data=gone.jsonl"], "gone.jsonl"),
        (["train", "--config=smoke", "--workdir=w", "--config.model.source=./gone"], "no model folder"),
        (["train", "--config=smoke", "--workdir=w", "--config.mesh.tensor=3"], "does not fit 4 device"),
        (["export", "--model=./gone", "--output=out"], "no model folder"),
        (["anonymize", "--model=./gone", "--input=gone.txt"], "gone.txt"),
        (["generate", "--model=m", "--input=-", "--temperature=warm"], "temperature"),
    ],
)
def test_a_mistake_gets_one_line_and_writes_nothing(refusal, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(*arguments)
    assert not list(tmp_path.iterdir())


def test_stray_text_is_not_echoed(refusal):
    assert "Bergen" not in refusal("anonymize", "--model=m", "--input=-", "I live in Bergen")


def test_a_second_run_compiles_nothing(llama, tmp_path):
    environment = {k: v for k, v in os.environ.items() if "_CACHE_" not in k} | processes.PLAIN_INSTALL
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "JAX_NUM_CPU_DEVICES": "1"}
    (tmp_path / "in.txt").write_text("I live by the sea.\n")
    arguments = ["generate", f"--model={llama}", f"--input={tmp_path}/in.txt", "--max_new_tokens=4"]
    assert [scaling.run(arguments, environment).compiled > 0 for _ in range(2)] == [True, False]


def test_anonymizing_imports_nothing_that_only_training_or_evaluation_needs():
    code = "import sys, anon_jax.experiment.anonymizing; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert {"tensorboardX", "orbax.checkpoint", "scipy.stats"}.isdisjoint(modules.split())
