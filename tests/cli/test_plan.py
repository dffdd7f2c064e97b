import json
import os
import re
from pathlib import Path

import pytest

from anon_jax.experiment import config
from anon_jax.experiment.plan import host, workload
from anon_jax.experiment.stages import KINDS
from anon_jax.models import devices, hf_files

ROOT = Path(__file__).parents[2]
RECIPES = sorted(path.stem for path in ROOT.glob("configs/*.py") if path.stem not in ("__init__", "base"))
ROWS = re.findall(r"^\| (`.*`) \| `(\S+-\d+)` \|", (ROOT / "docs/scaling.md").read_text(), re.MULTILINE)
SLICES = {recipe: name for recipes, name in ROWS for recipe in re.findall(r"`(\w+)`", recipes)}


@pytest.fixture(autouse=True)
def _offline(monkeypatch):
    monkeypatch.setattr(hf_files, "_download", None)


@pytest.fixture
def plan(command):
    def run(recipe, *flags):
        status, out, err = command("plan", f"--config={recipe}", "--json", *flags)
        assert out, err
        found = json.loads(out)
        assert status == (0 if found["fits"] else 1) and all(fault in err for fault in found["faults"][:1])
        return found

    return run


def column(found, key):
    return {name: stage[key] for name, stage in found["runs"][0].items()}


def adapter(folder, base):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "adapter_config.json").write_text(json.dumps({"base_model_name_or_path": str(base)}))
    return folder


@pytest.mark.parametrize("recipe", RECIPES)
def test_every_recipe_fits_the_slice_that_the_manual_names(plan, recipe, tmp_path, monkeypatch):
    flags = [f"--slice={SLICES[recipe]}"] if recipe in SLICES else ["--slice=cpu-1", "--host_gb=16"]
    if recipe == "synthesis":
        flags.append("--config.privacy.size=9000")
    if recipe == "papers_cpu":  # It reads other runs' models.
        monkeypatch.chdir(tmp_path)
        for name in ("agentstealth", "seal", "grasp", "agentstealth/sft/model", "grasp/sft_judge/model"):
            adapter(tmp_path / name, "smollm2-360m")
    found = plan(recipe, *flags)
    assert found["faults"] == []
    for stage in found["runs"][0].values():
        for step in stage["traffic"]:
            if step["for_one"].startswith("decoding step"):
                assert step["received_gb"] < 0.01 * 2 * found["models"][step["model"]]["parameters"] / 1e9


def test_every_kind_of_stage_has_a_workload():
    recipe = config.load("smoke", {})
    assert min(workload._prompts(recipe, kind()) for kind in KINDS.values()) == 0


def test_a_pod_recipe_is_shown_with_its_sharding_licence_and_time(command):
    status, out, _ = command("plan", "--config=pod", "--slice=v6e-16")
    assert (
        status == 0
        and "8.03B parameters" in out
        and "16 x TPU v6 lite, as data 1 x fsdp 16 x tensor 1" in out
    )
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in out.splitlines()]
    assert ["mlp.up_proj", "14336 x 4096", "-, fsdp", "14336 x 256"] in cells
    assert ["sft", "41.94M", "1.01 GB"] in [row[:3] for row in cells]
    assert "Llama Community License" in out and "rough estimate" in out and "on 8 replicas of tensor 2" in out


def test_this_machine_and_a_workdirs_model_are_planned_too(command, smoke):
    status, out, _ = command("plan", "--config=smoke", f"--config.model.source={smoke}", "--lower")
    assert status == 0 and "1 x cpu" in out and "Lowered grpo: update" in out


@pytest.mark.slow
@pytest.mark.parametrize("recipe", ["actg", "adaptive", "agentstealth", "grasp", "reanon", "seal"])
def test_a_papers_whole_sweep_fits_its_slice(plan, recipe):
    assert plan(recipe, f"--slice={SLICES[recipe]}", "--sweep")["faults"] == []


def test_a_private_stage_lowers_its_own_step(command):
    private = ["--config.stages=sft", "--config.privacy.epsilon=4", "--config.privacy.size=100"]
    status, out, _ = command("plan", "--config=smoke", *private, "--lower")
    assert status == 0 and "Lowered sft: private update" in out


def test_a_run_that_cannot_fit_is_shown_and_refused(command):
    status, out, err = command(
        "plan", "--config=pod", "--slice=v5e-8", "--config.mesh.data=-1", "--config.mesh.fsdp=1"
    )
    assert status == 1 and "16.23 GB" in out
    assert "sft cannot fit" in err and "mesh.fsdp=-1" in err


def test_a_stage_holds_its_merged_copies_and_an_evaluation_its_largest_turn(plan):
    found = plan("agentstealth", "--slice=h100-1")
    # Qwen2.5-32B; Llama-3.1-8B once, then twice; and Qwen2.5-32B or Gemma-3-27B, whose cache is larger.
    expected = {"teach": 65.5, "sft": 16.1, "grpo": 32.2, "evaluate": 54.1, "export": 0}
    assert column(found, "weights_gb") == pytest.approx(expected, rel=0.01)


def test_a_teacher_in_8_bits_takes_half_and_leaves_the_student_as_it_is(plan):
    weights = column(plan("agentstealth_gpu", "--slice=h100-1"), "weights_gb")
    assert [weights[name] for name in ("teach", "sft", "grpo")] == pytest.approx([32.8, 6.2, 12.4], rel=0.03)
    assert "model.int8=others" in plan("grasp", "--slice=h100-1")["faults"][0]
    assert plan("grasp", "--slice=h100-1", "--config.model.int8=others")["fits"]


def test_models_that_one_method_uses_count_together(plan, tmp_path):
    over = adapter(tmp_path / "second", adapter(tmp_path / "first", "llama-3.1-8b"))
    method = f"--config.evaluate.methods=feedback model={over} attacker=qwen2.5-7b judge=untrained"
    found = plan("pod", "--slice=h100-1", "--config.stages=evaluate", method, "--config.evaluate.encoder=")
    assert column(found, "weights_gb") == pytest.approx({"evaluate": 2 * 16.06 + 15.23}, rel=0.01)


def test_every_model_of_a_synthesis_recipe_is_planned(plan):
    found = plan("actg", "--slice=h100-1")
    weights = column(found, "weights_gb")
    assert [name for name in weights if weights[name] > 65] == ["label", "anchors", "steer", "fidelity"]
    assert [*found["gated"]] == ["google/gemma-3-1b-pt", "google/gemma-3-27b-it"]
    assert 65.5 + 54.9 + 2 < found["download_gb"] < found["disk_gb"] < 140  # The three, as published.


def test_a_private_stage_is_planned_with_a_gradient_for_each_unit(plan):
    flags = ("--slice=h100-1", "--config.generator.lora.rank=0", "--config.model.source=qwen2.5-1.5b")
    flags += ("--config.stages=label,features,generator", "--config.corpus.features=none")
    (fault,) = plan("actg", *flags)["faults"]
    assert "generator cannot fit" in fault and "batching.row_length" in fault
    assert plan("actg", *flags, "--config.batching.row_length=96")["fits"]
    assert plan("actg", *flags, "--config.privacy.epsilon=inf")["fits"]


@pytest.mark.parametrize(
    ("recipe", "flags", "extras"),
    [
        ("smoke", [], []),
        ("injuries_cpu", [], ["aim"]),
        ("injuries_cpu", ["--config.features.method=histogram"], []),
        ("adaptive_cpu", [], ["search"]),
        ("adaptive_cpu", ["--sweep"], ["mipro", "search"]),
        ("quickstart", ["--config.data_dir=gs://bucket/data"], ["gcs"]),
    ],
)
def test_extras_follow_from_the_recipe(plan, recipe, flags, extras):
    assert plan(recipe, "--slice=cpu-1", *flags)["extras"] == extras


def test_a_sweep_downloads_once_and_writes_for_each_point(plan, command):
    one, three = plan("quickstart", "--slice=l40s-1"), plan("quickstart", "--slice=l40s-1", "--seeds=0,1,2")
    assert three["download_gb"] == one["download_gb"]
    for key in ("workdir_gb", "estimated_hours"):
        assert three[key] == pytest.approx(3 * one[key], abs=0.003)
    status, out, err = command("plan", "--config=smoke", "--slice=l40s-1", "--grid=sft.steps=1,0")
    assert status == 1 and '{"sft.steps": "1"}' in out and "steps must be positive" in err


def test_the_workdirs_size_is_near_that_of_a_real_run(plan, smoke):
    written = sum(path.stat().st_size for path in smoke.glob("*/checkpoints/**/*") if path.is_file())
    written += sum(path.stat().st_size for path in smoke.rglob("*.safetensors"))
    assert written / 1e9 <= plan("smoke")["workdir_gb"] + 0.001 <= 2 * written / 1e9 + 0.002


def test_a_slice_may_be_given_by_its_memory(plan):
    card, given = plan("quickstart", "--slice=rtx4090-1"), plan("quickstart", "--slice=24gb-1")
    assert given["fits"] and given["device_gb"] == card["device_gb"]
    assert given["estimated_hours"] is None and card["estimated_hours"] > 0
    assert "which has 1.98 GB" in plan("quickstart", "--slice=2gb-1")["faults"][0]


def test_a_hosts_memory_and_disk_are_checked(plan, monkeypatch):
    faults = plan("pod", "--slice=v6e-16", "--host_gb=2", "--disk_gb=30")["faults"]
    assert len(faults) == 2 and "of memory, and has 2.00 GB" in faults[0] and "has 30 GB" in faults[1]
    monkeypatch.setattr(host, "own_free_disk", lambda: 10**8)
    for is_cached in (True, False):
        monkeypatch.setattr(hf_files, "is_cached", lambda name, found=is_cached: found)
        assert plan("quickstart")["fits"] == is_cached


def test_heads_that_do_not_divide_are_pointed_out(command):
    model = "--config.model.source=gemma-3-1b"
    _, out, _ = command("plan", "--config=pod", "--slice=v6e-16", model, "--config.mesh.tensor=8")
    assert "mesh.tensor=8 does not divide the 4 heads" in out


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--slice=v6e-16", "--config.mesh.tensor=3"], "does not fit 16 device(s)"),
        (["--slice=v7e-16"], "unknown kind of device 'v7e'"),
        (["--slice=sixteen"], "such as v6e-16"),
        (["--slice=0gb-1"], "unknown kind of device"),
        (["--disk_gb=-1"], "0 or more"),
        (["--slice=h100-8", "--lower"], "model.attention=plain"),
    ],
)
def test_refusals(refusal, flags, message):
    assert message in refusal("plan", "--config=pod", *flags)


@pytest.mark.parametrize("name", ["train", "sweep", "plan"])
@pytest.mark.parametrize(
    "own", [{}, {"XLA_CLIENT_MEM_FRACTION": "0.5"}, {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.5"}]
)
def test_a_run_takes_the_share_of_a_gpu_that_the_plan_counts_on(name, own, command, monkeypatch, tmp_path):
    from jaxlib import xla_client

    others = {key: value for key, value in os.environ.items() if "MEM_FRACTION" not in key}
    monkeypatch.setattr(os, "environ", others | own)
    command(name, "--config=no_such_recipe", *[f"--workdir={tmp_path}"] * (name != "plan"))
    taken = xla_client.generate_pjrt_gpu_plugin_options()["memory_fraction"]
    assert taken == (0.5 if own else devices.USABLE)
