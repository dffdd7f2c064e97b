import itertools
import json

import numpy as np
import pytest
import safetensors.numpy

from anon_jax.anonymization.rewriter import GENERALIZING
from anon_jax.anonymizer.verifier import Verifier, judged_tokens
from anon_jax.errors import UserError
from anon_jax.experiment import config, runner
from anon_jax.inference.tagger import Tagger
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
    def run(rows, workdir="run", steps=80, mesh=(), kind="finder"):
        (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
        stage = {"kind": kind, "data": str(tmp_path / "own.jsonl"), "encoder": str(encoder), "rank": 4}
        stage |= {"alpha": 8, "learning_rate": 2e-2}
        stage |= dict.fromkeys(["steps", "validate_every", "checkpoint_every"], steps)
        values = {"stages": [kind], "model": {"source": str(llama)}, "mesh": dict(mesh), kind: stage}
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


def test_a_finder_goes_on_from_an_earlier_stage_and_can_blend_with_it(llama, encoder, tmp_path):
    (tmp_path / "own.jsonl").write_text(json.dumps(row("Ingrid", "sat", "Lima")))
    step = {"kind": "finder", "data": str(tmp_path / "own.jsonl"), "steps": 1, "learning_rate": 0.1}
    stages = {
        "first": step | {"encoder": str(encoder), "rank": 4, "alpha": 8},
        "more": step | {"start": "first"},
        "blended": step | {"start": "first", "blend": 0.25},
    }
    values = {"stages": [*stages], "model": {"source": str(llama)}, **stages}
    runner.run(config.resolve(values), str(tmp_path / "run"), lambda text: None)
    first, more, blended = (
        safetensors.numpy.load_file(tmp_path / "run" / name / "adapter/adapter_model.safetensors")
        for name in stages
    )
    # Adam's first step moves a weight by at most the rate.
    assert max(np.abs(more[key] - first[key]).max() for key in first) == pytest.approx(0.1, abs=0.01)
    for key in first:
        np.testing.assert_allclose(blended[key], 0.25 * first[key] + 0.75 * more[key], atol=3e-3)


def test_the_verifier_learns_verdicts_and_refuses_what_it_cannot_read(train, tmp_path):
    def judged(name, verb):
        drafts = {f"So {name} {verb} near {end}.": v for end, v in (("town", "good"), ("today", "awkward"))}
        split = "validation" if (name, verb) == ("Tomasz", "sat") else "train"
        return {"text": f"So {name} {verb} near {{Oslo}}.", "details": {"verdicts": drafts}, "split": split}

    (shown,) = train(itertools.starmap(judged, itertools.product(NAMES, VERBS)), kind="verifier")
    assert json.loads((tmp_path / "run/verifier/validation.jsonl").read_text().splitlines()[-1])["auc"] == 1
    verifier = Verifier(Tagger.load(shown.partition("--verifier=")[2], support.mesh()))
    ends = ("town", "today", "town" + " town" * 60)
    good, bad, long = verifier.soundness(
        [("So Tomasz sat near {Oslo}.", f"So Tomasz sat near {e}.") for e in ends]
    )
    assert good > 0.5 > bad > long == 0
    pair = verifier.encode("So Tomasz sat near {Oslo} today", "So Tomasz sat near town today")
    assert [pair.tokens[i] for i in judged_tokens(pair)] == ["<s>", "Ġnear", "Ġtown", "Ġtoday"]


def test_data_without_spans_is_refused_before_a_workdir_is_made(train, tmp_path):
    with pytest.raises(UserError, match="line 1: no 'spans'"):
        train([{"text": "Hello.", "split": "train"}])
    assert not (tmp_path / "run").exists()


def test_the_default_recipe_teaches_the_prompt_that_the_pipeline_uses():
    recipe = config.load("default", {})
    assert recipe.settings.anonymizer == GENERALIZING and recipe.stages["sft"].roles == ("generalize",)
