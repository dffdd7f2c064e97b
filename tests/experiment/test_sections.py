"""Methods, attackers, tasks and reward terms by key; keys' help; and keys that have no effect."""

import contextlib
import dataclasses
import json
import logging
import types
from pathlib import Path

import pytest

from anon_jax.errors import UserError
from anon_jax.experiment import config, graph, keys, registry, shorthand, sweep
from anon_jax.experiment.graph import Kind, Load, Role
from anon_jax.models.sharding import MeshShape

ROOT = Path(__file__).parents[2]
RECIPES = sorted(path.stem for path in ROOT.glob("configs/*.py") if path.stem not in ("__init__", "base"))
SERVER = "http://127.0.0.1:1/v1#m"  # It is named, and never asked.
MINE = """
import dataclasses
from anon_jax.anonymization.methods.base import ModelName

@dataclasses.dataclass(frozen=True)
class Tone:
    rater: ModelName = "latest"
    words: int = 5  # How many count.

    def __call__(self, records, rewrites, context):
        return [1.0] * len(rewrites)

def brevity(records, rewrites, context):
    return [0.5] * len(rewrites)
"""


@pytest.fixture
def mine(tmp_path, monkeypatch):
    (tmp_path / "mine.py").write_text(MINE)
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", RECIPES)
def test_a_shipped_recipe_and_each_point_of_its_sweep_fold_into_a_graph(name, monkeypatch):
    monkeypatch.setattr("anon_jax.models.hf_files.locate", None)
    monkeypatch.setattr("anon_jax.datasets.sources.load", None)
    overrides = {"privacy.size": "9000"} if name == "synthesis" else {}
    points = sweep.points(name, overrides, {}, []) if config.read(name)[1] else []
    assert [point.fault for point in points] == [""] * len(points)
    assert len({repr(point.recipe) for point in points}) == len(points)
    for recipe in [config.load(name, overrides), *(point.recipe for point in points)]:
        assert config.resolve(json.loads(json.dumps(recipe.to_dict()))) == recipe
        folded = graph.fold(recipe.settings, recipe.stages)
        assert [stage for stage, _ in folded.nodes] == list(recipe.stages) and hash(folded)
        outside = {load.name for _, node in folded.nodes for load in node.loads if not load.is_stage}
        assert outside.isdisjoint(["sft", "dpo", "grpo"])


@pytest.mark.parametrize(
    ("name", "overrides", "stage", "field", "expected"),
    [
        ("seal", {"teach.method.rounds": "2"}, "teach", "method", "refine rounds=2"),
        ("seal", {"teach.method.kind": "rupta"}, "teach", "method", "rupta rounds=5"),
        ("seal", {"teach.method.rounds": "2", "teach.method": "rupta"}, "teach", "method", "rupta rounds=2"),
        ("adaptive", {"search_tab.task.data": "a b.csv"}, "search_tab", "task", "tab data='a b.csv'"),
        (
            "grasp",
            {"evaluate.attackers.0.judge": "sft"},
            "evaluate",
            "attackers",
            ("free_form model=gemma-3-27b judge=sft", "qwen2.5-7b"),
        ),
        (
            "smoke",
            {
                "evaluate.methods": "mask,rewrite instruction='Hide, it', sft",
                "evaluate.methods.mask.encoder": "e",
            },
            "evaluate",
            "methods",
            ("mask encoder=e", "rewrite instruction='Hide, it'", "sft"),
        ),
    ],
)
def test_a_setting_is_overridden_by_key(name, overrides, stage, field, expected):
    assert getattr(config.load(name, overrides).stages[stage], field) == expected


def test_a_setting_is_swept_by_key():
    points = sweep.points("seal", {}, sweep.parse_grid(["teach.method.rounds=1,2"]), [])
    assert [point.recipe.stages["teach"].method.settings.rounds for point in points] == [1, 2]
    grid = sweep.parse_grid(['teach.method=rewrite instruction="a, b",mask'])
    assert grid == {"teach.method": ['rewrite instruction="a, b"', "mask"]}


def test_a_recipe_file_may_give_a_dict(tmp_path):
    (tmp_path / "own.py").write_text(
        "from anon_jax.configs import base\n"
        "def get_config():\n"
        "    config = base.get_config('teach', 'grpo')\n"
        "    config.teach.method = {'kind': 'rewrite', 'instruction': \"Don't, ever\"}\n"
        "    config.grpo.reward.terms = ('privacy', {'kind': 'utility', 'metrics': ('bleu', 'rouge1')})\n"
        "    return config\n"
    )
    teach, grpo = config.load(str(tmp_path / "own.py"), {"teach.method.model": "m"}).stages.values()
    assert dataclasses.astuple(teach.method.settings) == ("m", "Don't, ever")
    assert grpo.reward.terms[1].settings.metrics == ("bleu", "rouge1")


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ("['a', \"b x='1, 2'\"]", ["a", "b x='1, 2'"]),
        ("it's,b's", ["it's", "b's"]),
        ("utility metrics=[bleu,rouge1],privacy", ["utility metrics=[bleu,rouge1]", "privacy"]),
        ("()", []),
    ],
)
def test_a_list_keeps_quoted_commas(text, items):
    assert shorthand.parse_list(text, "it") == items
    assert shorthand.parse_list(shorthand.spell(items), "it") == items


@pytest.mark.parametrize(
    ("name", "key", "value", "message"),
    [
        ("seal", "teach.method", "msak", "did you mean 'mask'"),
        ("seal", "evaluate.attackers", "freeform", "did you mean 'free_form'"),
        ("seal", "teach.method.round", "2", "did you mean 'teach.method.rounds'"),
        ("seal", "teach.method.rounds", "two", "'teach.method.rounds' must be a whole number"),
        ("seal", "evaluate.methods.9.rounds", "2", "unknown entry of evaluate.methods '9'"),
        ("seal", "evaluate.methods.sft.rounds", "2", "names no kind of method"),
        ("seal", "evaluate.methods", "rewrite instruction='a", "not closed"),
        ("grasp", "grpo.reward.attacker", "m", "no term of the reward takes it"),
        ("grasp", "grpo.ppo.gamma", "0.9", "the algorithm is grpo"),
        ("reanon_cpu", "grpo.combine", "sum", "nothing is standardized"),
        ("grasp", "corpus.data", "a.csv", "no stage is for synthetic text"),
        ("actg", "evolve.rounds", "2", "evolve is not in stages"),
        ("actg", "features.steps", "2", "aim trains no model"),
        ("quickstart", "sft.clipping.norm", "2", "privacy.epsilon is inf"),
        ("quickstart", "privacy.size", "9000", "privacy.epsilon is inf"),
        ("quickstart", "privacy.user_column", "author", "privacy.epsilon is inf"),
        ("quickstart", "remote.timeout", "5", "no stage uses a model on a server"),
        ("self_taught", "teach.model", "m", "needs none"),
    ],
)
def test_a_mistake_gets_one_line(refusal, name, key, value, message):
    assert message in refusal("config", f"--config={name}", f"--config.{key}={value}")


def test_evaluate_suggests_a_method(refusal):
    assert "did you mean 'mask'" in refusal(
        "evaluate", "--task=synthpai data=toy", "--method=msak", "--model=http://127.0.0.1:1/v1#m"
    )


def test_in_a_sweep_a_key_needs_an_effect_at_one_point():
    assert len(sweep.points("smoke", {"grpo.ppo.gamma": "0.9"}, {"grpo.algorithm": ["grpo", "ppo"]}, [])) == 2
    with pytest.raises(UserError, match="gamma has no effect"):
        sweep.points("smoke", {}, {"grpo.ppo.gamma": ["0.9", "1"]}, [])


def test_the_models_keys_need_a_stage_that_loads_one():
    assert config.load("default", {"model.dtype": "bfloat16"})
    with pytest.raises(UserError, match="no stage loads a language model"):
        config.load("default", {"stages": "finder", "model.source": "smollm2-135m"})
    labelling = {"stages": "label", "corpus.features": "none", "model.source": "smollm2-135m"}
    assert config.load("actg", labelling)
    with pytest.raises(UserError, match="no stage loads a language model"):
        config.load("actg", labelling | {"model.remat": "true"})


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("reanon", {}),
        ("seal", {"teach.model": SERVER}),
        ("grasp", {"grpo.reward.terms.judge.model": SERVER}),
        ("adaptive", {"search_tab.proposer": SERVER}),
        ("actg", {"corpus.extractor": SERVER}),
    ],
)
def test_a_server_in_any_role_gives_the_remote_keys_an_effect(name, changes):
    assert config.load(name, changes | {"remote.timeout": "5"})


@pytest.mark.parametrize(
    ("key", "private", "unprotected"),
    [
        ("share", "", "does not read privacy.data"),
        ("noise_multiplier", "", "does not read privacy.data"),
        ("clipping.norm", "", "does not read privacy.data"),
        ("validate_every", "does not validate", ""),
        ("validation_size", "does not validate", ""),
        ("samples", "does not validate", ""),
    ],
)
def test_an_sft_stage_in_a_private_run_either_clips_or_validates(key, private, unprotected):
    changes = {"privacy.epsilon": "4", "privacy.size": "9000", "sft.data": "a.jsonl", f"sft.{key}": "2"}
    for protected, message in (("", private), ("a.jsonl", private), ("b.jsonl", unprotected)):
        with pytest.raises(UserError, match=message) if message else contextlib.nullcontext():
            config.load("smoke", changes | {"privacy.data": protected})


def test_with_no_epsilon_a_ledger_and_a_corpuss_users_still_count():
    assert config.load("quickstart", {"privacy.ledger": "/ledger", "privacy.public_start": "true"})
    assert config.load("actg", {"privacy.epsilon": "inf", "privacy.user_column": "who"})


def test_a_shared_key_reaches_the_terms_that_leave_it_out():
    overrides = {"grpo.reward.critic": "shared", "grpo.reward.terms.judge.model": "own"}
    terms = config.load("grasp", overrides).stages["grpo"].reward.terms
    assert [term.settings.model for term in terms] == ["shared", "own"]
    with pytest.raises(UserError, match="critic has no effect"):
        config.load("smoke", {"grpo.reward.terms": "utility,judge model=own", "grpo.reward.critic": "shared"})


def test_a_users_term_has_settings_help_and_a_model(mine, command):
    overrides = {
        "grpo.reward.terms": "mine.py:brevity,mine.py:Tone words=7",
        "grpo.reward.terms.Tone.rater": "m",
    }
    recipe = config.load("smoke", overrides)
    loads = graph.fold(recipe.settings, recipe.stages)["grpo"].loads
    assert Load("m", Kind.LANGUAGE_MODEL, role=Role.GIVES_REWARD) in loads
    assert [load.name for load in loads if load.kind is Kind.PLUGIN] == ["mine.py:brevity", "mine.py:Tone"]
    out = command("config", "--config=smoke", *(f"--config.{k}={v}" for k, v in overrides.items()))[1]
    lines = [" ".join(line.split()) for line in out.splitlines()]
    assert "grpo.reward.terms.Tone.words = 7 # How many count." in lines
    assert "grpo.ppo.gamma = 1.0 # The discount. (No effect here: the algorithm is grpo.)" in lines


def test_the_manuals_tables_are_those_of_the_code():
    tables = keys.reference()
    assert [row for row in tables.splitlines() if row.endswith("|  |")] == [], "give each field a comment"
    assert tables in (ROOT / "docs/configs.md").read_text(), "paste in what `anon-jax config` prints"


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("quickstart", ("dapo", False, 0.004, ("rouge1", "rougeL"))),
        ("reddit_cpu", ("dapo", False, 0.004, ("rouge1", "rougeL"))),
        ("agentstealth", ("grpo", True, 0.04, ("rouge1", "rougeL", "bleu"))),
        ("reanon", ("grpo", True, 0.04, ("rouge1", "rougeL", "bleu"))),
    ],
)
def test_only_a_papers_recipe_takes_the_papers_grpo(name, expected):
    grpo = config.load(name, {}).stages["grpo"]
    assert (grpo.variant, grpo.standardize, grpo.beta, grpo.reward.utility_metrics) == expected


@pytest.mark.parametrize(("kind", "warns"), [("TPU v6 lite", True), ("cpu", False)])
def test_float32_says_when_it_costs_fused_attention(kind, warns, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("anon_jax"), "propagate", True)
    monkeypatch.setattr("anon_jax.models.attention.device_kind", lambda mesh: kind)
    arch = types.SimpleNamespace(head_dim=64)
    spec = types.SimpleNamespace(mesh=MeshShape().build(), arch=arch, dtype="float32", attention="plain")
    registry.warn_of_plain_attention(spec)
    assert ("float32 runs without splash attention" in caplog.text) == warns
