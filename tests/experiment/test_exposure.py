"""What voids a claim, judged from the graph. Nothing is trained, and a model is a folder of a few names."""

import dataclasses
import json
import random
import shutil

import pytest

from anon_jax.anonymizer.methods import FINDER, REWRITER
from anon_jax.errors import UserError
from anon_jax.experiment import config, graph, runner
from anon_jax.experiment.dp import budgeting, exposure
from anon_jax.experiment.graph import Kind, Load, Node, Product, Read, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages import KINDS
from anon_jax.experiment.workdir import Workdir
from anon_jax.privacy.statement import Statement

TEXTS = [f"I nurse on ward {i}. My flat is above the bakery at number {i}." for i in range(4)]
SERVER = "http://127.0.0.1:1/v1#never-asked"
PLUGIN = """
import dataclasses

@dataclasses.dataclass(frozen=True)
class Same:
    pass
"""


@pytest.fixture(autouse=True)
def world(tmp_path, monkeypatch):
    """Only `mine.jsonl` is protected. The recipes declare the files whose names begin with `open`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(budgeting, "plan", lambda *_: {})  # Calibration is slow, and has no part in this.
    other = {"text": "The sea is calm.", "split": "train"}
    tables = {
        "mine": [{"text": text, "author": f"u{i}"} for i, text in enumerate(TEXTS)],
        "pieces": [{"text": text.partition(". ")[2]} for text in TEXTS],
        "unknown": [other],
        "open": [other],
        "open_validation": [other, {"text": TEXTS[0].upper(), "split": "validation"}],
        "open_author": [{"text": "The sky is grey.", "author": " U1"}],
    }
    for name, rows in tables.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "link.jsonl").symlink_to("mine.jsonl")
    (tmp_path / "copy.jsonl").write_bytes((tmp_path / "mine.jsonl").read_bytes())
    (tmp_path / "plugin.py").write_text(PLUGIN)
    models = {
        "pretrained": ["config.json"],
        "tuned": ["config.json", "anonymizer.json"],
        "vouched": ["config.json", "anonymizer.json"],
        "writer": ["config.json", "generator.json"],
        "own_finder": ["adapter_config.json", "labels.json"],
        "peft": ["adapter_config.json"],
        "dp": ["config.json", "anonymizer.json"],
    }
    for name, files in models.items():
        (tmp_path / name).mkdir()
        for file in files:
            (tmp_path / name / file).write_text('{"base_model_name_or_path": "pretrained"}')
    Statement("record", 100, 1e-5).save(tmp_path / "dp")


def recipe(sections, **changes):
    """A section's kind is its name, without any digits at the end."""
    public = ["open.jsonl", "open_validation.jsonl", "open_author.jsonl", "vouched"]
    values = {
        "stages": list(sections),
        "model": {"source": "pretrained"},
        "privacy": {"epsilon": 2.0, "size": 100, "data": "mine.jsonl", "public": public},
        "corpus": {"data": "mine.jsonl", "schema": "injuries"},
    }
    values |= {name: {"kind": name.rstrip("0123456789")} | section for name, section in sections.items()}
    return config.resolve(config.overridden(values, changes))


def judged(recipe):
    workdir = Workdir("run")
    run = Run.of(
        graph.fold(recipe.settings, recipe.stages), recipe.stages, workdir, recipe.protection(workdir)
    )
    run.protection.start = exposure.starting_statement(run)
    run.protection.leaks = exposure.leaks(run)
    return run


def claims(recipe):
    """Whether the claim stands after each stage."""
    protection = judged(recipe).protection
    return [not protection.statement(stage).void for stage in recipe.stages]


PRIVATE = {"sft": {"data": "mine.jsonl"}}


def test_pieces_of_protected_texts_void_all_that_is_made_from_them():
    sections = {"teach": {"data": "mine.jsonl", "in_pieces": True}, "sft1": {"data": "teach"}} | PRIVATE
    assert claims(recipe(sections)) == [False] * 3
    leaks = judged(recipe(sections)).protection.leaks
    assert [(leak.stage, leak.reads_data) for leak in leaks] == [("teach", True), ("sft1", True)]


@pytest.mark.parametrize("model", ["tuned", "writer", "peft", "dp", SERVER])
@pytest.mark.parametrize(("stage", "key"), [("teach", "model"), ("grpo", "reward.attacker")])
def test_any_model_that_may_know_the_data_voids_the_claim_until_it_is_declared(stage, key, model):
    sections, changes = PRIVATE | {stage: {"data": "toy"}}, {f"{stage}.{key}": model}
    assert claims(recipe(sections, **changes)) == [True, False]
    for declared in ({"privacy.public": [model]}, {"privacy.public_start": True}):
        assert claims(recipe(sections, **changes, **declared)) == [True, True]


def test_protected_texts_in_another_files_validation_split_count_where_that_is_read():
    section = {"data": "open_validation.jsonl"}
    stands = {
        kind: claims(recipe(PRIVATE | {kind: section}))[1] for kind in ("sft1", "grpo", "finder", "dpo")
    }
    assert stands == {"sft1": False, "grpo": False, "finder": False, "dpo": True}


def test_protected_data_is_protected_even_if_it_is_public():
    sections = {"sft": {"data": "toy"}, "grpo": {"data": "toy"}}
    assert claims(recipe(sections, **{"privacy.data": "toy"})) == [True, False]


def test_after_a_private_start_any_data_may_be_the_protected_data():
    sections = {"export": {}, "sft": {"data": "toy"}}
    assert claims(recipe(sections, privacy={}, **{"model.source": "dp"})) == [True, False]


def test_a_claim_that_the_workdir_holds_is_voided_even_if_its_start_is_declared_later(tmp_path):
    Statement("record", 100, 1e-5).save(tmp_path / "run")
    assert claims(recipe(PRIVATE, privacy={"public": ["dp"]}, **{"model.source": "dp"})) == [False]


def test_a_preset_is_not_downloaded_to_look_for_its_statement(monkeypatch):
    monkeypatch.setattr("anon_jax.models.hf_files.locate", None)
    assert claims(recipe(PRIVATE, **{"model.source": "llama-3.1-8b"})) == [True]


def test_a_lost_claim_stays_lost(tmp_path):
    Statement("record", 100, 1e-5, void=("a model that has since been removed",)).save(tmp_path / "run")
    assert claims(recipe(PRIVATE)) == [False]


def test_a_statement_names_no_file_of_the_users():
    teach = {"data": "unknown.jsonl", "method": "feedback model=tuned"}
    void = judged(recipe(PRIVATE | {"teach": teach})).protection.statement("teach").void
    assert len(void) == 2 and not [reason for reason in void if "jsonl" in reason or "tuned" in reason]


def test_the_shipped_adapters_are_declared_and_are_public():
    wanted = recipe(PRIVATE | {"teach": {"data": "toy", "method": "checked"}})
    loads = graph.fold(wanted.settings, wanted.stages)["teach"].loads
    assert {Load(FINDER, Kind.CLASSIFIER), Load(REWRITER, Kind.LANGUAGE_MODEL)} <= set(loads)
    assert claims(wanted) == [True, True]


def test_a_stage_is_held_to_its_declaration_while_the_claim_stands():
    free = judged(recipe(PRIVATE | {"dpo": {"data": "open.jsonl"}}))
    free.protection.statement("sft").save(free.workdir.path)
    run = runner._held_to_declaration(free, "dpo")
    assert run.records("open.jsonl", "train")
    for source, split in (("open.jsonl", "validation"), ("mine.jsonl", "train")):
        with pytest.raises(RuntimeError, match="did not declare"):
            run.records(source, split)
    for load in (run.models.model, run.models.local_model, run.models.encoder, run.models.classifier):
        with pytest.raises(UserError, match="may know the protected data"):
            load("tuned")
    assert free.records("mine.jsonl", "train")


def test_a_model_that_was_set_aside_is_not_covered_by_a_new_stages_statement(tmp_path):
    for folder in ("sft", "sft.earlier"):
        shutil.copytree(tmp_path / "dp", tmp_path / "run" / folder / "model")
    teach = {"teach": {"data": "toy"}}
    assert claims(recipe(PRIVATE | teach, **{"teach.model": "run/sft/model"})) == [True, True]
    assert claims(recipe(PRIVATE | teach, **{"teach.model": "run/sft.earlier/model"})) == [True, False]


def test_no_kind_of_stage_has_a_declaration_by_default():
    @dataclasses.dataclass(frozen=True)
    class Inheriting(KINDS["synthesize"]):
        data: str = "mine.jsonl"

    class Confining:
        def declare(self, earlier, name):
            return Node((Read("mine.jsonl", ("train",), Use.CONFINED),), (), (Product.MODEL,))

    assert all("declare" in vars(kind) for kind in KINDS.values())
    for stage, message in ((Inheriting(), "must define declare"), (Confining(), "no confidential product")):
        with pytest.raises(TypeError, match=message):
            graph.fold(Settings(), {"mine": stage})


class Dice:
    """Fills a stage's keys at random, and remembers whether it gave any of them something unsafe."""

    def __init__(self, seed):
        self.random, self.is_unsafe, self.made = random.Random(seed), False, []

    def pick(self, safe, unsafe=()):
        if unsafe and self.random.random() < 0.1:
            self.is_unsafe = True
            return self.random.choice(unsafe)
        return self.random.choice(safe)

    def stages(self, *kinds):
        return [name for name in self.made if name.rstrip("0123456789") in kinds]

    def data(self, reads_validation=False):
        safe = ["toy", "open.jsonl", *self.stages("teach")]
        unsafe = [
            "./mine.jsonl",
            *(f"{n}.jsonl" for n in ("link", "copy", "pieces", "unknown", "open_author")),
        ]
        (unsafe if reads_validation else safe).append("open_validation.jsonl")
        return self.pick(safe, unsafe)

    def encoder(self):
        return self.pick(["pretrained", "vouched"], ["own_finder", "peft"])

    def finder(self):
        return self.pick([FINDER, *self.stages("finder", "verifier")], ["own_finder"])

    def outside(self):
        return self.pick(["pretrained", "vouched", "smollm2-135m"], ["tuned", "writer", "peft", "dp", SERVER])

    def model(self):
        return self.pick(["untrained", *self.stages("sft", "grpo")]) if self.pick([0, 1]) else self.outside()

    def task(self, data):
        task = self.pick(["synthpai attacker={model}", "pupa cloud={model}", "reanon local={model}"])
        return f"{task.format(model=self.model())} data={data}"

    def method(self, is_released):
        def file(template, *safe):
            """No file of a method's is public. That matters only where its results are released."""
            chosen = self.pick([*safe, "unknown.jsonl"])
            self.is_unsafe |= is_released and chosen == "unknown.jsonl"
            return template.format(chosen)

        makers = [
            self.model,
            lambda: f"feedback attacker={self.model()} judge={self.model()}",
            lambda: f"mask encoder={self.encoder()}",
            lambda: f"checked tagger={self.encoder()} rewriter={self.model()}",
            lambda: f"evidence model={self.model()} finder={self.finder()} verifier={self.finder()}",
            lambda: file("file path={}", "open.jsonl"),
            lambda: file("agentstealth memory={}", *self.stages("teach")),
            lambda: file("searched prompts={}", *self.stages("search")),
            lambda: self.pick(["drop_cues"], ["plugin.py:Same"]),
        ]
        return self.pick(makers)()

    def section(self, kind):
        def grpo():
            reward = {"attacker": self.outside(), "critic": self.outside(), "encoder": self.encoder()}
            terms = [
                "similarity",
                "task_privacy",
                "privacy",
                "judge",
                self.pick(["utility"], ["operator:add"]),
            ]
            reward |= {"terms": terms, "weights": [1] * 5, "task": self.task("toy")}
            return {"data": self.data(True), "anchor_data": self.data(), "anchor_start": 1, "reward": reward}

        def evaluate():
            attacker = f"{self.pick(['options', 'adaptive', 'free_form'])} model={self.model()}"
            models = {"attackers": [attacker], "judges": [self.model()], "encoder": self.encoder()}
            return {"data": "mine.jsonl", "methods": [self.method(False)]} | models

        makers = {
            "questions": lambda: {"sets": [], "writer": self.model()},
            "teach": lambda: {"data": self.data(), "method": self.method(True), "tagger": self.encoder()},
            "finder": lambda: {"data": self.data(True), "encoder": self.encoder()},
            "verifier": lambda: {"data": self.data(True), "start": self.finder()},
            "sft": lambda: (
                {"data": "mine.jsonl"}
                if self.pick([0, 1])
                else {"data": self.data(True), "more_data": self.data(True)}
            ),
            "dpo": lambda: {"data": self.data()},
            "grpo": grpo,
            "roles": lambda: {"data": "mine.jsonl", "rated": "mine.jsonl"},
            "search": lambda: {
                "task": self.task(self.data(True)),
                "model": self.model(),
                "proposer": self.model(),
            },
            "evaluate": evaluate,
            "assess": lambda: {"task": self.task("mine.jsonl"), "methods": [self.method(False)]},
            "label": lambda: {
                "encoder": self.encoder(),
                **self.pick(
                    [
                        lambda: {"writer": self.outside()},
                        lambda: {"public": self.pick(["unknown.jsonl"], ["link.jsonl", "copy.jsonl"])},
                    ]
                )(),
            },
            "features": lambda: {"method": self.pick(["aim", "histogram", "dpft"])},
            "generator": lambda: {"method": self.pick(["dpft", "prompt"])},
            "anchors": dict,
            "steer": dict,
            "evolve": lambda: {"model": self.outside(), "encoder": self.encoder()},
            "synthesize": dict,
            "fidelity": lambda: {
                "extractor": f"encoder {self.encoder()}",
                "encoder": self.encoder(),
                "learner": self.outside(),
            },
            "export": lambda: {"prompts": self.pick(["", *self.stages("search")], ["unknown.jsonl"])},
        }
        assert makers.keys() == KINDS.keys()
        return makers[kind]()


def test_in_random_recipes_the_claim_stands_until_the_first_unsafe_input_and_no_longer():
    kinds_seen, outcomes = set(), []
    for seed in range(300):
        dice, sections, expected = Dice(seed), {}, []
        opening = dice.pick([[], ["label", "features"]])
        kinds = [k for k in KINDS if opening or k not in ("features", "generator", "evolve")]
        for index, kind in enumerate([*opening, *dice.random.choices(kinds, k=4)]):
            sections[f"{kind}{index}"] = dice.section(kind)
            dice.made.append(f"{kind}{index}")
            expected.append(not dice.is_unsafe)
            kinds_seen.add(kind)
        wanted = recipe(sections | PRIVATE, **{"corpus.features": "topic"})
        assert claims(wanted) == [*expected, expected[-1]], (seed, sections)
        outcomes.append(expected[-1])
    assert kinds_seen == KINDS.keys() and 0.2 < sum(outcomes) / len(outcomes) < 0.8
