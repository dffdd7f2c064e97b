"""The papers' stages end to end, on a tiny random model with a scripted teacher on loopback."""

import json
import math
import re

import pytest
from etils import epath

from anon_jax.anonymizer.methods import REWRITER
from anon_jax.data.records import Record
from anon_jax.errors import UserError
from anon_jax.experiment import config, identity, loading, rewriting, runner
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.experiment.run import TAUGHT_FILE
from anon_jax.training import sft
from tests import chat_server
from tests.anonymization.fakes import Oracle, Tagger

TEXT = "we swim in the fjord near Oslo on day {}"


def test_the_comparison_names_every_baseline_and_the_workdirs_of_the_recipes():
    methods = config.load("papers_cpu", {}).stages["evaluate"].methods
    baselines = {"mask", "paraphrase", "rewrite", "dp_prompt", "feedback", "rupta", "checked"}
    assert {text.split()[0] for text in methods if not text.startswith(("./", "refine"))} == baselines
    for workdir, stage in re.findall(r"\./(\w+)(?:/(\w+)/model)?", " ".join(methods)):
        assert (stage or "export") in config.load(f"{workdir}_cpu", {}).stages


@pytest.fixture
def teacher():
    """Its judge likes every rewrite, so that a later round is preferred to an earlier one."""
    oracle = Oracle(reflect="ADD: Hide the landscape.")

    def reply(body):
        text = body["messages"][-1]["content"]
        liked = "Readability: 9\nMeaning: 9\nInvented: no"
        return (
            liked
            if text.startswith("Original:") and "Rewrite:" in text
            else oracle.reply(body["messages"][0]["content"], text)
        )

    with chat_server.serve(reply) as server:
        yield server


def recipe(llama, tmp_path, teacher, **changes):
    rows = [
        {"text": TEXT.format(i), "profile": {"location": "Oslo"}, "split": "train" if i < 4 else "test"}
        for i in range(6)
    ]
    (tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    data, short = str(tmp_path / "mine.jsonl"), {"steps": 2, "batch_size": 2, "validate_every": 0}
    values = {
        "stages": ["teach", "sft", "dpo", "grpo", "evaluate"],
        "model": {"source": str(llama)},
        "batching": {"row_length": 512},
        "anonymizer": {
            "instruction": "Hide.",
            "attributes": ["location"],
            "method": "refine",
            "reasoning": False,
        },
        "teach": {
            "data": data,
            "model": teacher.name,
            "method": f"agentstealth batch=2 judge={teacher.name}",
        },
        "sft": {"data": ["teach"] * 3, "roles": ["refine", "attack", "judge"]} | short,
        "dpo": {"data": "teach"} | short,
        "grpo": {"data": data, "algorithm": "ppo", "group_size": 1, "max_new_tokens": 4} | short,
        "evaluate": {"data": data, "encoder": "", "attackers": [f"free_form model={teacher.name}"]},
    }
    values["grpo"]["reward"] = {"terms": ["concealment", "judge"], "critic": teacher.name}
    values["evaluate"]["methods"] = ["grpo", f"agentstealth model={teacher.name} memory=teach"]
    values |= {name: values[name] | {"kind": name} for name in values["stages"]}
    return config.resolve(config.overridden(values, changes))


def test_a_teachers_trajectories_feed_every_kind_of_training(llama, tmp_path, teacher):
    shown, workdir = [], tmp_path / "run"
    runner.run(recipe(llama, tmp_path, teacher), str(workdir), shown.append)
    assert shown[0].startswith("teach: 4 texts, 0 withheld; 12 rewrites and 16 readable attacks")
    first = {
        s: json.loads((workdir / s / "metrics.jsonl").read_text().splitlines()[0]) for s in ("dpo", "grpo")
    }
    assert first["dpo"]["loss"] == pytest.approx(math.log(2), abs=1e-4) and "value_loss" in first["grpo"]
    tested = [r.body["messages"] for r in teacher.requests if chat_server.last_text(r.body) == TEXT.format(5)]
    assert any("- Hide the landscape." in messages[0]["content"] for messages in tested)
    assert "guided a method" in shown[-1] and (workdir / "evaluate/report.html").exists()


@pytest.mark.parametrize("paper", ["agentstealth", "grasp", "seal"])
def test_a_cpu_recipe_is_attacked_by_its_own_sft_model(paper, llama, tmp_path, teacher, monkeypatch):
    """A random model's attack cannot be read, so the teacher replies in place of whichever model is asked."""
    asked, anchored, model, term = [], [], ModelRegistry.model, sft.term
    monkeypatch.setattr(
        ModelRegistry,
        "model",
        lambda self, name: asked.append(self.locate(name)) or model(self, teacher.name),
    )
    texts = {TEXT.format(i): "train" if i < 4 else "validation" for i in range(6)}
    oslo = [{"attribute": "location", "guesses": ["Oslo"], "certainty": 5}]
    rating = {"readability": 9, "meaning": 9, "clean": True}
    rows = [
        {
            "text": text,
            "rounds": [
                {"text": version, "findings": found, "judgement": rating if version != text else None}
                for version, found in [(text, oslo), (text.replace("Oslo", "town"), []), (text + "!", oslo)]
            ],
            "profile": {"location": "Oslo"},
            "split": split,
        }
        for text, split in texts.items()
    ]
    (data := tmp_path / "mine.jsonl").write_text("\n".join(map(json.dumps, rows)))
    stages, workdir = config.load(f"{paper}_cpu", {}).stages, tmp_path / "run"
    changes = {"model.source": str(llama), "model.dtype": "float32", "batching.row_length": 512}
    changes |= {"anonymizer.instruction": "Hide.", "anonymizer.attributes": "location"}
    changes |= {"evaluate.attackers": "free_form", "evaluate.encoder": "", "evaluate.data": str(data)}
    for name in stages.keys() & {"sft", "sft_judge", "grpo", "dpo"}:
        changes[f"{name}.data"] = [str(data)] * len(stages[name].data)
        changes |= {f"{name}.steps": 1, f"{name}.batch_size": 2}
        changes |= {f"{name}.validate_every": 0} if name != "dpo" else {}
    changes |= {f"{name}.max_length": 512 for name in stages.keys() & {"sft", "sft_judge"}}
    changes |= {"roles.data": str(data), "roles.rated": [str(data)] * len(stages["roles"].rated)}
    if "grpo" in stages:
        changes |= {"grpo.group_size": 2, "grpo.max_new_tokens": 4}
    if paper == "grasp":
        changes["grpo.anchor_data"] = [str(data)] * len(stages["grpo"].anchor_data)
        monkeypatch.setattr(sft, "term", lambda found, *rest: anchored.extend(found) or term(found, *rest))

    until_evaluation = {key: value for key, value in changes.items() if not key.startswith("evaluate.")}
    runner.run(config.load(f"{paper}_cpu", until_evaluation | {"stages": [*stages][:-2]}), str(workdir))
    last = "sft" if paper == "agentstealth" else "sft_judge"
    assert set(asked) == {str(workdir / last / "model")} and (workdir / "roles/report.json").exists()
    if paper == "grasp":  # Its GRPO keeps the judge in practice.
        decode = loading.examine(str(llama)).tokenizer().decode
        assert anchored and all(re.match("yes|no", decode(example.target).strip()) for example in anchored)
    runner.run(config.load(f"{paper}_cpu", changes), str(workdir))
    assert (workdir / "evaluate/report.html").exists() and (workdir / "export/model.safetensors").exists()


def test_identifiers_are_masked_before_a_text_is_cut(llama, tmp_path, teacher, monkeypatch):
    monkeypatch.setattr(loading, "encoder_shape", lambda name: None)
    monkeypatch.setattr(ModelRegistry, "encoder", lambda self, name: Tagger())
    row = {"text": "Tomasz swims near Oslo. Account number:\n48213377", "split": "train"}
    (tmp_path / "own.jsonl").write_text(json.dumps(row))
    settings = {"data": str(tmp_path / "own.jsonl"), "tagger": "any", "in_pieces": True, "labelled": False}
    changes = {f"teach.{key}": value for key, value in (settings | {"method": "paraphrase"}).items()}
    runner.run(recipe(llama, tmp_path, teacher, stages="teach", **changes), str(tmp_path / "run"))
    taught = (tmp_path / "run/teach" / TAUGHT_FILE).read_text()
    assert len(taught.splitlines()) > 1 and "[PERSON_1] swims" in taught
    assert not re.search("Tomasz|48213377", taught + str([request.body for request in teacher.requests]))


def test_finished_chunks_are_not_computed_again(tmp_path, monkeypatch):
    monkeypatch.setattr("anon_jax.experiment.rewriting.CHUNK", 1)
    monkeypatch.setattr(ModelRegistry, "model", lambda self, name: oracle)
    oracle, records = (
        Oracle(reflect="ADD: Hide it."),
        [Record(TEXT, profile={"location": "Oslo"}, leaks=("location",))] * 3,
    )
    registry = ModelRegistry(aliases={"": "http://127.0.0.1:1/v1#unused"})
    first = rewriting.run(
        rewriting.named_method("agentstealth", registry),
        records,
        registry,
        ("location",),
        is_training=True,
        parts=epath.Path(tmp_path),
    )
    asked = len(oracle.rewrites)
    assert (
        rewriting.run(
            rewriting.named_method("agentstealth", registry),
            records,
            registry,
            ("location",),
            is_training=True,
            parts=epath.Path(tmp_path),
        )[:2]
        == first[:2]
    )
    assert len(oracle.rewrites) == asked and first.memory["location"]["rules"]


def test_an_interrupted_teacher_is_not_paid_twice(llama, tmp_path, teacher, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    wanted, workdir = recipe(llama, tmp_path, teacher, stages="teach"), str(tmp_path / "run")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("anon_jax.anonymization.methods.agentstealth.edited", interrupt)
        runner.run(wanted, workdir)
    before = len(teacher.requests)
    runner.run(wanted, workdir)
    bodies = [json.dumps(request.body) for request in teacher.requests]
    assert 0 < before < len(bodies) == len(set(bodies))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"teach.model": "https://teacher.invalid/v1#m"}, "allow"),
        ({"teach.method": "feedbak rounds=2"}, "did you mean 'feedback'"),
        ({"teach.method": "feedback rounds=x"}, "whole number"),
        ({"teach.method": "feedback forced=false"}, "unknown config key"),
        ({"teach.method": "agentstealth memory=/nowhere"}, "cannot read"),
        ({"teach.method": "feedback 2"}, "key=value"),
        ({"evaluate.attackers": "http://127.0.0.1:1/v1#m"}, "weights"),
        ({"sft.roles": "attack"}, "one role for each"),
        ({"dpo.data": "builtin"}, "no two attacked and judged rounds"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_sent(
    llama, tmp_path, teacher, changes, message, monkeypatch
):
    monkeypatch.setattr("anon_jax.experiment.registry.RemoteModel", None)
    with pytest.raises(UserError, match=message):
        runner.run(recipe(llama, tmp_path, teacher, **changes), str(tmp_path / "run"))
    assert not teacher.requests and not (tmp_path / "run").exists()


def test_the_shipped_rewriter_has_a_name_and_a_digest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert loading.hub_model("shipped") == loading.hub_model(REWRITER)
    assert identity.content_digest("shipped") == identity.content_digest(REWRITER) != ""
    (tmp_path / "shipped").mkdir()
    assert loading.canonical("shipped") != loading.canonical(REWRITER)
