import json

import pytest

from anon_jax.errors import UserError
from anon_jax.experiment import config, runner, sweep
from tests import processes

BRIEF = {"stages": "sft,grpo", "sft.steps": "2", "sft.validate_every": "0", "grpo.steps": "1"}
BRIEF |= {"grpo.validate_every": "0", "grpo.limit": "8"}
BRIEF["grpo.weight_decay"] = "0.1"  # So that the learning rate shows even if all rewards are equal.


def flags(workdir, overrides):
    return [
        "sweep",
        "--config=smoke",
        f"--workdir={workdir}",
        *(f"--config.{k}={v}" for k, v in overrides.items()),
    ]


def results(folder):
    return json.loads((folder / "results.json").read_text())["runs"]


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1e-3, 2e-3", ["1e-3", "2e-3"]),
        ("(0.5,0.5),[0.7, 0.3]", ["(0.5,0.5)", "[0.7, 0.3]"]),
        ("\"Be brief, please.\",'',it's plain", ["Be brief, please.", "", "it's plain"]),
    ],
)
def test_a_grids_values_may_hold_commas(text, values):
    assert sweep.parse_grid([f"config.key={text}"]) == {"key": values}


@pytest.mark.parametrize("grid", [["seed"], ["seed="], ["seed=1,,2"], ["=1"], ["a=(1,2"], ["a=1", "a=2"]])
def test_a_malformed_grid_is_refused(grid):
    with pytest.raises(UserError, match="--grid"):
        sweep.parse_grid(grid)


def test_a_configs_own_sweep_is_crossed_with_seeds(command, tmp_path):
    status, out, _ = command(
        "sweep", "--config=reward_ablation", f"--workdir={tmp_path}/s", "--seeds=0,1", "--list"
    )
    assert status == 0 and len(out.splitlines()) == 8 and not list(tmp_path.iterdir())
    points = sweep.points("reward_ablation", {}, {}, ["0", "1"])
    assert points[7].recipe.stages["grpo"].reward.terms == ("privacy", "similarity")
    runs = sweep.Sweep(f"{tmp_path}/s", points)
    assert [len({runs._identities(p)[name].key for p in points}) for name in ("sft", "grpo")] == [2, 8]


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ([], "give --grid"),
        (["--grid=sft.step=1,2"], "did you mean 'sft.steps'"),
        (["--grid=sft.steps=1,2", "--point=2"], "from 0 to 1"),
        (["--grid=sft.steps=1,2", "--config.sft.steps=3"], "both swept and set"),
        (["--grid=seed=1,2", "--seeds=3"], "not in both"),
        (
            [f"--grid={key}={','.join(map(str, range(1, 99)))}" for key in ("seed", "a", "b", "c", "d")],
            "at most",
        ),
    ],
)
def test_refusals_leave_no_folder(refusal, tmp_path, extra, message):
    assert message in refusal(*flags(tmp_path / "sweep", {}), *extra)
    assert not list(tmp_path.iterdir())


def test_a_workdir_is_no_sweep(refusal, smoke):
    assert "neither empty nor a sweep" in refusal(*flags(smoke, {}), "--seeds=0")


def test_points_share_a_stage_and_equal_lone_runs(command, tmp_path):
    line, grid = flags(tmp_path / "sweep", BRIEF), "--grid=grpo.learning_rate=1e-3,1e-2"
    assert command(*line, grid, "--point=0")[0] == 0
    assert [run["status"] for run in results(tmp_path / "sweep")] == ["finished", "pending"]
    assert command(*line, grid, "--point=1")[0] == 0

    first, second = (tmp_path / "sweep" / run["workdir"] for run in results(tmp_path / "sweep"))
    assert (first / "sft/checkpoints").exists() and not (second / "sft").exists()
    runner.run(config.load("smoke", BRIEF | {"grpo.learning_rate": "1e-2"}), str(tmp_path / "lone"))
    weights = [
        (f / "grpo/model/adapter_model.safetensors").read_bytes() for f in (first, second, tmp_path / "lone")
    ]
    assert weights[0] != weights[1] == weights[2]

    status, out, _ = command(*line, grid)
    assert status == 0 and "last training reward" in out and out.count("grpo.learning_rate=1e-2") == 3
    assert (tmp_path / "sweep/results.png").read_bytes().startswith(b"\x89PNG")


def test_a_crash_or_a_bad_value_ends_only_its_own_point(tmp_path):
    (tmp_path / "terms.py").write_text("import os\n\ndef crash(*_):\n    os._exit(9)\n")
    overrides = BRIEF | {"grpo.reward.weights": "1", "sft.steps": "40"}  # Enough for a reply to be scored.
    terms = f"{tmp_path}/terms.py:crash,nonsense,utility"
    line = [*flags(tmp_path / "sweep", overrides), f"--grid=grpo.reward.terms={terms}"]
    ((status, out, err),) = processes.finish(processes.start(*line, JAX_NUM_CPU_DEVICES="1"))
    assert status == 1 and "2 of 3 runs did not finish" in err, err
    assert [run["status"] for run in results(tmp_path / "sweep")] == ["failed", "failed", "finished"]
    assert "status 9" in out and "unknown reward term 'nonsense'" in out
