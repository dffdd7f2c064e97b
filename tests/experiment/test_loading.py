"""When a run fetches its models' weights, and how long it holds them."""

import dataclasses
import gc
import json
import shutil
import weakref
from pathlib import Path

import pytest

from anon_jax.errors import UserError
from anon_jax.experiment import config, runner
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.experiment.stages.anonymization.evaluate import EvaluateStage
from anon_jax.models import hf_files, hf_import
from tests import support

TWO_STAGES = {"stages": "export,evaluate", "model.source": "me/first", "evaluate.attackers": "me/second"}
TWO_STAGES |= {"evaluate.methods": "untrained"}


@pytest.fixture
def fetched(llama, tmp_path, monkeypatch):
    """Stands in for the hub. Lists each model whose weights were asked for, and if the export was done."""
    found = {}

    def download(name, files):
        folder = tmp_path / "hub" / name
        folder.mkdir(parents=True, exist_ok=True)
        for path in (path for pattern in files for path in llama.glob(pattern)):
            if not (folder / path.name).exists():
                shutil.copy(path, folder)
        if any(folder.glob("*.safetensors")):
            found.setdefault(name, (tmp_path / "run/export").exists())
        return folder

    monkeypatch.setattr(hf_files, "_download", download)
    monkeypatch.setattr(EvaluateStage, "run", lambda *_: None)
    return found


def test_weights_are_fetched_when_their_stage_begins(fetched, tmp_path):
    runner.run(config.load("smoke", TWO_STAGES), str(tmp_path / "run"), lambda text: None)
    assert fetched == {"me/first": False, "me/second": True}


def test_a_later_stages_config_is_refused_before_any_weights_are_fetched(fetched, tmp_path):
    (tmp_path / "hub/me/second").mkdir(parents=True)
    (tmp_path / "hub/me/second/config.json").write_text(json.dumps({"model_type": "mamba"}))
    with pytest.raises(UserError, match="mamba"):
        runner.run(config.load("smoke", TWO_STAGES), str(tmp_path / "run"))
    assert not fetched and not (tmp_path / "run").exists()


def test_an_evaluation_frees_each_model_before_it_loads_the_next(command, llama, tmp_path, monkeypatch):
    arrays, alive, load = [], {}, hf_import.load

    def watched(source, *arguments):
        alive[Path(source).name] = sum(array() is not None for array in arrays)
        found = load(source, *arguments)
        arrays.extend(map(weakref.ref, found.model.weights.values()))
        return found

    monkeypatch.setattr(hf_import, "load", watched)
    roles = {"rewriter": "model", "first": "attacker", "second": "attacker"}
    flags = [f"--{role}={shutil.copytree(llama, tmp_path / name)}" for name, role in roles.items()]
    gc.disable()  # A run cannot wait for it.
    try:
        status, _, err = command("evaluate", *flags, "--data=toy", "--limit=1", "--encoder=")
    finally:
        gc.enable()
    assert status == 0, err
    assert alive == dict.fromkeys(roles, 0)


def test_the_next_adapter_finds_its_base_still_loaded(llama, tmp_path):
    base, models = support.load(llama), ModelRegistry()
    adapted = dataclasses.replace(base, model=support.with_random_lora(base.model))
    for name in ("first", "second"):
        support.save(adapted, tmp_path / name)
    first = models.pretrained(str(tmp_path / "first")).model.weights
    models.keep_only([str(tmp_path / "second")])
    assert len(models.loaded) == 1
    second = models.pretrained(str(tmp_path / "second")).model.weights
    assert second["embed_tokens.weight"] is first["embed_tokens.weight"]


def test_a_running_stage_holds_only_other_models_in_8_bits(fetched, tmp_path, monkeypatch):
    found = {}

    def note(stage, run, name):
        for source in ("me/first", "me/second"):
            found[source] = run.models_by_stage().local_model(source).model.spec.int8

    monkeypatch.setattr(EvaluateStage, "run", note)
    recipe = config.load("smoke", TWO_STAGES | {"stages": "evaluate", "model.int8": "others"})
    runner.run(recipe, str(tmp_path / "run"), lambda text: None)
    assert found == {"me/first": False, "me/second": True}
