import itertools
import json

import pytest

from anon_jax.anonymization.rewriter import GENERALIZING
from anon_jax.errors import UserError
from anon_jax.experiment import config, runner
from tests import support

NAMES, VERBS, PLACES = ("Ingrid", "Tomasz", "nobody"), ("swam", "sat", "ran"), ("Oslo", "Lima", "town")
WORDS = [*NAMES, *VERBS, *PLACES, "near", "today"]


def row(name, verb, place):
    text = f"So {name} {verb} near {place} today."
    found = [(name, "person", None)] * name.istitle() + [(place, "location", "town")] * place.istitle()
    spans = [
        {"start": (at := text.index(word)), "end": at + len(word), "labels": [label], "replacement": new}
        for word, label, new in found
    ]
    is_held_out = (verb, place) == ("sat", "Oslo")
    return {"text": text, "details": {"spans": spans}, "split": "validation" if is_held_out else "train"}


ROWS = list(itertools.starmap(row, itertools.product(NAMES, VERBS, PLACES)))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    return support.save_roberta(tmp_path_factory.mktemp("roberta"), WORDS)


@pytest.fixture
def train(llama, encoder, tmp_path):
    def run(rows, workdir="run", steps=80, mesh=()):
        (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
        stage = {"kind": "finder", "data": str(tmp_path / "own.jsonl"), "encoder": str(encoder), "rank": 4}
        stage |= {"alpha": 8, "learning_rate": 2e-2}
        stage |= dict.fromkeys(["steps", "validate_every", "checkpoint_every"], steps)
        values = {"stages": ["finder"], "model": {"source": str(llama)}, "mesh": dict(mesh), "finder": stage}
        runner.run(config.resolve(values), str(tmp_path / workdir), (shown := []).append)
        return shown

    return run


def test_the_finder_learns_a_file_with_spans_and_anonymize_runs_it(train, command, tmp_path):
    (shown,) = train(ROWS)
    (tmp_path / "in.txt").write_text("So Tomasz sat near Oslo today.\nSo nobody ran near town today.\n")
    status, out, _ = command("anonymize", shown.split()[-1], "--replace=tags", f"--input={tmp_path}/in.txt")
    assert (status, out) == (0, "So [PERSON_1] sat near [LOCATION] today.\nSo nobody ran near town today.\n")
    last = (tmp_path / "run/finder/validation.jsonl").read_text().splitlines()[-1]
    scores = [value for name, value in json.loads(last).items() if name.endswith(("precision", "recall"))]
    assert scores == [1] * 6


def test_four_devices_take_the_step_that_one_does(train, tmp_path):
    train(ROWS, "one", steps=1)
    train(ROWS, "four", steps=1, mesh={"data": 4})
    one, four = (json.loads((tmp_path / n / "finder/metrics.jsonl").read_text()) for n in ("one", "four"))
    for key in ("loss", "gradient_norm"):
        assert four[key] == pytest.approx(one[key], rel=1e-3)


def test_data_without_spans_is_refused_before_a_workdir_is_made(train, tmp_path):
    with pytest.raises(UserError, match="line 1: no 'spans'"):
        train([{"text": "Hello.", "split": "train"}])
    assert not (tmp_path / "run").exists()


def test_the_default_recipe_teaches_the_prompt_that_the_pipeline_uses():
    recipe = config.load("default", {})
    assert recipe.settings.anonymizer == GENERALIZING and recipe.stages["sft"].roles == ("generalize",)
