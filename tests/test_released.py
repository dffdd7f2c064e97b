"""What users stored with commit 1ae21cf opens through today's commands. See fixtures/make_1ae21cf.py."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import anon_jax
from anon_jax.experiment import config
from anon_jax.experiment.workdir import Workdir

STORED = Path(__file__).parent / "fixtures/1ae21cf"
MADE_IN = "/tmp/released"


def read(path):
    return json.loads(Path(path).read_text())


def rows(text):
    return [json.loads(line) for line in text.splitlines()]


def results(workdir):
    """Weights, metrics and texts, each with the time at which it was written."""
    files = [path for path in Path(workdir).rglob("*") if path.suffix in (".safetensors", ".jsonl")]
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in files}


@pytest.fixture(autouse=True)
def made(tmp_path, monkeypatch):
    """Moves to a copy of the files, and returns the release's command lines and what they gave."""
    folder = shutil.copytree(STORED, tmp_path / "stored")
    for file in folder.rglob("*.json"):
        file.write_bytes(file.read_bytes().replace(MADE_IN.encode(), bytes(folder)))
    monkeypatch.chdir(folder)
    return read("made.json")


@pytest.fixture
def succeed(command):
    def run(*arguments):
        status, out, err = command(*arguments)
        assert status == 0, err
        return out

    return run


def test_a_finished_workdir_shows_its_report_and_trains_nothing(made, succeed):
    before = results("finished")
    shown = succeed(*made["lines"]["finished"])
    for figure in ("0.67 [0.50, 1.00]", "0.33 [0.00, 1.00]", "0.87 [0.85, 0.89]", "0.77 [0.70, 0.85]"):
        assert figure in made["printed"]["finished"] and figure in shown
    assert results("finished") == before


def test_a_finished_workdir_is_changed_and_changed_back(made, succeed):
    before = results("finished")
    line = made["lines"]["finished"]
    succeed(*(word for word in line if "config.stages" not in word), "--config.stages=export")
    (adapter,) = Path("finished").glob("grpo.*/model")
    (scores,) = anon_jax.load_model(str(adapter)).score(["I live in"], [[" Porto", " Oslo"]])
    assert list(scores) == pytest.approx(made["scores"]["finished"], abs=1e-4)
    succeed(*line)
    assert results("finished").items() >= before.items() and read("finished/run.json")["format"] == 3
    assert read("finished/run.json")["config"]["grpo"]["standardize"] is True
    changed = config.load("smoke", {"grpo.standardize": "false"}, Workdir("finished")).stages["grpo"]
    assert (changed.standardize, changed.reward.utility_metrics[-1]) == (False, "bleu")


@pytest.mark.parametrize("name", ["finished", "export", "adapter", "private"])
def test_a_model_gives_the_same_probabilities(made, name):
    (scores,) = anon_jax.load_model(name).score(["I live in"], [[" Porto", " Oslo"]])
    assert list(scores) == pytest.approx(made["scores"][name], abs=1e-4)


@pytest.mark.parametrize("name", ["finished", "export"])
def test_a_model_is_exported_with_its_weights_and_its_prompt(succeed, name):
    succeed("export", f"--model={name}", "--output=again", "--dtype=bfloat16")
    assert Path("again/model.safetensors").read_bytes() == (STORED / "export/model.safetensors").read_bytes()
    prompt = read(STORED / "export/anonymizer.json")
    del prompt["format"]
    assert prompt.items() <= read("again/anonymizer.json").items()


def test_an_interrupted_run_ends_with_the_weights_of_an_unbroken_one(made, succeed):
    begun = rows(Path("interrupted/sft/metrics.jsonl").read_text())
    succeed(*made["lines"]["interrupted"])
    steps = rows(Path("interrupted/sft/metrics.jsonl").read_text())
    assert len(steps) == 8 and steps[:3] == begun  # With their timings, so those steps did not run again.
    weights = safetensors.numpy.load_file("interrupted/export/model.safetensors")
    expected = safetensors.numpy.load_file("unbroken.safetensors")
    assert weights.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(weights[name], expected[name], atol=1e-4, err_msg=name)


def test_a_ledger_keeps_its_terms_and_charges(made, succeed):
    spent, expected = json.loads(succeed(*made["lines"]["budget"])), json.loads(made["printed"]["budget"])
    assert spent["epsilon"] == pytest.approx(expected.pop("epsilon"))
    assert expected.items() <= spent.items()


def test_a_private_workdir_keeps_its_claim_and_is_not_charged_again(made, succeed):
    before, spent = results("private"), succeed(*made["lines"]["budget"])
    assert "epsilon 1.04 and delta 0.00678" in succeed(*made["lines"]["private"])
    assert read("private/privacy.json")["is_private"] is True
    assert results("private") == before and succeed(*made["lines"]["budget"]) == spent
    assert rows(succeed(*made["lines"]["synthesize"])) == rows(made["printed"]["synthesize"])


def test_an_interrupted_private_run_ends_on_the_budget_that_it_paid_for(made, succeed):
    spent = succeed(*made["lines"]["budget"])
    assert "epsilon 1.04 and delta 0.00678" in succeed(*made["lines"]["private_interrupted"])
    assert read("private_interrupted/generator/model/privacy.json")["is_private"] is True
    steps = rows(Path("private_interrupted/generator/metrics.jsonl").read_text())
    assert [row["step"] for row in steps] == [1, 2, 3, 4]
    assert succeed(*made["lines"]["budget"]) == spent


def test_a_workdir_of_injuries_cpu_keeps_the_recipe_that_it_began_with():
    released = {
        "corpus": {"schema": "injuries"},
        "generator": {"steps": 24, "batch_size": 128, "learning_rate": 3e-3, "schedule": "cosine"},
        "anchors": {"count": 120, "top_p": 0.95},
        "steer": {"beta": 0.01},
    }
    begun = read("private/run.json")
    begun["config"]["stages"] += ["anchors", "steer"]
    for section, values in released.items():
        begun["config"].setdefault(section, {"kind": section}).update(values)
    Path("private/run.json").write_text(json.dumps(begun))
    then, now = (config.load("injuries_cpu", {}, workdir).flat() for workdir in (Workdir("private"), None))
    for section, values in released.items():
        for key, value in values.items():
            assert then[f"{section}.{key}"] == value != now[f"{section}.{key}"]


@pytest.mark.parametrize("schema", ["schema.json", "private/label/schema.json"], ids=["by hand", "by a run"])
def test_a_schema_gives_the_same_labels(made, succeed, schema):
    settings = [word for word in made["lines"]["private"] if word.startswith("--config.corpus.")]
    settings = [word.replace("schema.json", schema) for word in settings]
    label = ["--config.stages=label", "--config.model.source=private/random-model"]
    succeed("train", "--config=synthesis", "--workdir=new", "--config.privacy.epsilon=inf", *label, *settings)
    labels, expected = (
        [row["features"] for row in rows(Path(workdir, "private/label/rows.jsonl").read_text())]
        for workdir in ("new", "private")
    )
    assert labels == expected and len({str(features) for features in labels}) == 6


@pytest.mark.parametrize(("point", "number"), [("best", 1), ("seed", 0), ("1", 1)])
def test_a_prompt_file_gives_each_of_its_prompts(succeed, point, number):
    succeed("export", "--model=export", "--prompts=prompts.json", f"--point={point}", "--output=searched")
    stored = read(STORED / "prompts.json")
    expected = stored["style"] | {"instruction": stored["points"][number]["instruction"]}
    assert expected.items() <= read("searched/anonymizer.json").items()


def test_a_bfloat16_model_is_not_doubled_by_an_export(succeed):
    succeed("export", "--model=export", "--output=again")
    assert Path("again/model.safetensors").read_bytes() == (STORED / "export/model.safetensors").read_bytes()
