import json

import pytest

from anon_jax.errors import UserError
from anon_jax.experiment import config


@pytest.mark.parametrize("name", ["smoke", "quickstart", "reddit_cpu"])
def test_a_recipe_survives_being_saved(name):
    recipe = config.load(name, {})
    assert config.resolve(json.loads(json.dumps(recipe.to_dict()))) == recipe
    assert list(recipe.stages)[-1] == "export"


def test_overrides_are_read_as_their_keys_types():
    overrides = {
        "sft.steps": "7",
        "sft.learning_rate": "3e-4",
        "sft.screen": "TRUE",
        "sft.data": "('a.jsonl', 'b.jsonl')",
        "grpo.reward.weights": "1,2",
        "stages": "sft,grpo",
    }
    sft, grpo = config.load("smoke", overrides).stages.values()
    assert (sft.steps, sft.learning_rate, sft.screen, sft.data) == (7, 3e-4, True, ("a.jsonl", "b.jsonl"))
    assert grpo.reward.weights == (1.0, 2.0)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("sft.stpes", "1", "did you mean 'sft.steps'"),
        ("sead", "1", "did you mean 'seed'"),
        ("stf.steps", "1", "did you mean 'sft'"),
        ("sft.steps", "1.5", "'sft.steps' must be a whole number"),
        ("sft.steps", "0", "sft: steps must be positive"),
        ("sft.learning_rate", "nan", "finite number"),
        ("sft.lora", "4", "is a section"),
        ("sft.steps.more", "4", "not a section"),
        ("grpo.variant", "dr-grpo", "did you mean 'dr_grpo'"),
        ("stages", "sft,expotr", "did you mean 'export'"),
    ],
)
def test_a_wrong_override_is_named(key, value, message):
    with pytest.raises(UserError, match=message):
        config.load("smoke", {key: value})


def test_a_users_file_can_add_a_stage(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from anon_jax.configs import base\n"
        "from anon_jax.experiment.config import stage\n"
        "def get_config():\n"
        "    config = base.get_config()\n"
        "    with config.unlocked():\n"
        "        config.polish = stage('sft')\n"
        "    config.stages = ('polish', 'sft')\n"
        "    return config\n"
    )
    stages = config.load(str(tmp_path / "mine.py"), {"polish.steps": "3"}).stages
    assert [(name, stage.steps) for name, stage in stages.items()] == [("polish", 3), ("sft", 100)]


@pytest.mark.parametrize(("name", "message"), [("smok", "did you mean 'smoke'"), ("no/such.py", "no config")])
def test_a_missing_recipe_is_named(name, message):
    with pytest.raises(UserError, match=message):
        config.load(name, {})
