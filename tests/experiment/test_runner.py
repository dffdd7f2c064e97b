import json
import shutil

import pytest

from anon_jax.errors import UserError
from anon_jax.experiment import config, runner
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.training import checkpoints
from tests import support

ROW = {"text": "I fix boats in Bergen.", "rewrite": "I work in a town.", "profile": {"location": "Bergen"}}


def train(workdir, overrides=None):
    shown = []
    runner.run(config.load("smoke", overrides or {}), str(workdir), shown.append)
    return "".join(shown)


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_run_leaves_its_config_metrics_and_samples(smoke):
    saved = json.loads((smoke / "run.json").read_text())
    assert config.resolve(saved["config"]) == config.load("smoke", {})
    assert saved["finished"] == ["sft", "grpo", "evaluate", "export"] and "jax" in saved["versions"]
    for stage in ("sft", "grpo"):
        steps = [row["step"] for row in rows(smoke / stage / "metrics.jsonl")]
        assert steps == list(range(1, saved["config"][stage]["steps"] + 1))
        assert {"text", "rewrite"} <= rows(smoke / stage / "samples.jsonl")[-1].keys()
        assert list((smoke / stage).glob("events.out.tfevents.*"))


def test_both_training_stages_learn_something(smoke):
    first, *_, last = rows(smoke / "sft" / "validation.jsonl")
    assert last["loss"] < first["loss"] - 1
    assert max(row["gradient_norm"] for row in rows(smoke / "grpo" / "metrics.jsonl")) > 0


def test_the_export_is_the_last_stages_model(smoke):
    tokens, models = (5, 80, 300, 7), ModelRegistry(mesh=support.MeshShape(1, 2, 2))
    before, after = (
        support.logits(models.pretrained(str(m)).model, tokens) for m in (smoke / "sft/model", smoke)
    )
    exported = support.oracle_logits(support.oracle(smoke / "export"), tokens)
    assert abs(exported - after).max() < 1e-4 < abs(exported - before).max()


def test_a_finished_run_reports_again_and_changes_nothing(smoke):
    before = contents(smoke)
    shown = train(smoke, {"batching.sequences": "3"})
    assert "leak removed" in shown and "gave a reward" in shown and f"--model={smoke}/export" in shown
    assert contents(smoke) == before


def test_adapters_load_as_they_were_trained_after_their_base_is_replaced(smoke, tmp_path):
    def logits(folder):
        return support.logits(ModelRegistry().pretrained(str(folder)).model, (5, 80, 300, 7))

    workdir = shutil.copytree(smoke, tmp_path / "copy")
    train(workdir, {"stages": "sft,grpo,export", "export.adapter": "true"})
    train(workdir, {"stages": "sft", "sft.steps": "1", "sft.validate_every": "0"})
    (adapter,), (export,) = workdir.glob("grpo.*/model"), workdir.glob("export.*/adapter_config.json")
    expected = logits(smoke)
    assert (logits(adapter) == expected).all() and (logits(export.parent) == expected).all()
    assert (logits(workdir) != expected).any()

    shutil.rmtree(*workdir.glob("sft.*"))
    with pytest.raises(UserError, match="was trained on is no longer at"):
        logits(adapter)


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(UserError, match="neither empty nor a workdir"):
        train(tmp_path)
    assert contents(tmp_path) == {tmp_path / "thesis.tex": b"mine"}


def test_a_moved_and_interrupted_run_ends_with_the_same_weights(smoke, tmp_path, monkeypatch):
    workdir = shutil.copytree(smoke, tmp_path / "copy", ignore=shutil.ignore_patterns("grpo", "export"))
    saved = json.loads((workdir / "run.json").read_text())
    (workdir / "run.json").write_text(json.dumps(saved | {"finished": ["sft"]}))
    save = checkpoints.Checkpoints.save

    def save_and_stop(*arguments):
        save(*arguments)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(checkpoints.Checkpoints, "save", save_and_stop)
        train(workdir)
    train(workdir)
    for name in ("export/model.safetensors", "grpo/samples.jsonl", "evaluate/rewrites.jsonl"):
        assert (workdir / name).read_bytes() == (smoke / name).read_bytes()


@pytest.mark.parametrize(
    ("key", "row", "message"),
    [
        ("sft.data", {"text": ROW["text"]}, "line 1: no 'rewrite'"),
        ("grpo.data", {"text": ROW["text"]}, "needs rows with a 'profile'"),
        ("sft.data", {"body": ROW["text"]}, "text"),
    ],
)
def test_unfit_data_is_refused_before_the_workdir_is_made(tmp_path, key, row, message):
    (tmp_path / "mine.jsonl").write_text(json.dumps(row | {"split": "train"}))
    with pytest.raises(UserError, match=message) as caught:
        train(tmp_path / "run", {key: str(tmp_path / "mine.jsonl")})
    assert "Bergen" not in str(caught.value) and not (tmp_path / "run").exists()


def test_evaluating_on_training_text_is_refused(tmp_path):
    path = tmp_path / "mine.jsonl"
    path.write_text(json.dumps(ROW | {"split": "train"}))
    (tmp_path / "test.jsonl").write_text(json.dumps(ROW | {"split": "test"}))
    with pytest.raises(UserError, match="are in the training data"):
        train(tmp_path / "run", {"sft.data": str(path), "evaluate.data": str(tmp_path / "test.jsonl")})


def test_an_over_long_example_is_named_and_can_be_mended(tmp_path):
    path = tmp_path / "mine.jsonl"
    overrides = {"sft.data": str(path), "stages": "sft", "sft.steps": "1", "sft.max_length": "100"}
    path.write_text("\n".join(json.dumps(ROW | {"split": "train", "rewrite": "x " * n}) for n in (1, 200)))
    with pytest.raises(UserError, match="line 2: an example is too long"):
        train(tmp_path / "run", overrides)
    path.write_text(json.dumps(ROW | {"split": "train"}))
    train(tmp_path / "run", overrides)
    assert (tmp_path / "run/sft/model/model.safetensors").exists()


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "run.json").write_text('{"format": 4}')
    with pytest.raises(UserError, match="upgrade anon_jax"):
        train(tmp_path)
