import pytest


def test_a_pod_recipe_is_planned_without_weights(command):
    status, out, _ = command("plan", "--config=pod", "--slice=v5p-32")
    assert status == 0 and "8.03B parameters" in out and "16 x TPU v5, as data 1 x fsdp 16 x tensor 1" in out
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in out.splitlines()]
    assert ["mlp.up_proj", "14336 x 4096", "-, fsdp", "14336 x 256"] in cells
    assert ["sft", "41.94M", "1.01 GB"] in [row[:3] for row in cells]


def test_this_machine_and_a_workdirs_model_are_planned_too(command, smoke):
    status, out, _ = command("plan", "--config=smoke", f"--config.model.source={smoke}", "--lower")
    assert status == 0 and "1 x cpu" in out and "Lowered grpo: update" in out


def test_a_run_that_cannot_fit_is_shown_and_refused(command):
    status, out, err = command(
        "plan", "--config=pod", "--slice=v5e-8", "--config.mesh.data=-1", "--config.mesh.fsdp=1"
    )
    assert status == 1 and "16.23 GB" in out
    assert "sft cannot fit" in err and "mesh.fsdp=-1" in err


@pytest.mark.parametrize("recipe", ["agentstealth", "seal", "grasp"])
def test_the_papers_recipes_fit_a_pod(command, recipe):
    assert command("plan", f"--config={recipe}", "--slice=v5p-64")[0] == 0


def test_teachers_judges_and_merged_copies_are_counted(command):
    _, out, _ = command("plan", "--config=agentstealth", "--slice=h100-1")
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in out.splitlines()]
    weights = {row[0]: float(row[2].split()[0]) for row in cells if len(row) == 7 and "GB" in row[2]}
    # Qwen2.5-32B; Llama-3.1-8B once, then twice; and all those with Gemma-3-27B and Qwen2.5-7B.
    assert weights == pytest.approx({"teach": 65.5, "sft": 16.1, "grpo": 32.2, "evaluate": 167}, rel=0.01)


def test_every_model_of_a_synthesis_recipe_is_planned(command):
    _, out, _ = command("plan", "--config=actg", "--slice=h100-1", "--config.model.source=gemma-3-1b")
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in out.splitlines()]
    weights = {row[0]: float(row[2].split()[0]) for row in cells if len(row) == 7 and "GB" in row[2]}
    assert (
        min(weights[stage] for stage in ("label", "anchors", "steer", "fidelity"))
        > 65
        > weights["synthesize"]
    )
    assert ["32.76B", "label, anchors, steer, fidelity"] in [row[1:] for row in cells]


def test_a_private_stage_is_planned_with_a_gradient_for_each_unit(command):
    whole = ("plan", "--config=actg", "--slice=h100-1", "--config.generator.lora.rank=0")
    flags = ("--config.model.source=qwen2.5-1.5b", "--config.stages=label,features,generator")
    flags += ("--config.corpus.features=none",)
    status, _, err = command(*whole, *flags)
    assert status == 1 and "generator cannot fit" in err and "batching.row_length" in err
    assert command(*whole, *flags, "--config.batching.row_length=96")[0] == 0
    assert command(*whole, *flags, "--config.privacy.epsilon=inf")[0] == 0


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
        (["--slice=h100-8", "--lower"], "model.attention=plain"),
    ],
)
def test_refusals(refusal, flags, message):
    assert message in refusal("plan", "--config=pod", *flags)
