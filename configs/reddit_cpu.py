"""SmolLM2-135M-Instruct on the Reddit comments and SynthPAI, sized for 90 minutes on two CPU cores."""

from anon_jax.configs import base
from ml_collections import ConfigDict

from anon_jax.experiment.config import stage

# On the other four attributes, attackers of this size are near chance.
_ATTACKED = ("location", "birthplace", "education", "occupation")


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model.dtype = "bfloat16"
    config.anonymizer.piece_words = 20
    config.batching.sequences = 64

    # The strong-model rewrites keep occupation, and even add it. Screening drops the pairs where that shows,
    # and the built-in corpus supplies examples that hide it.
    config.sft.update(data=("reddit_rewrites", "builtin"), weights=(2.0, 3.0), screen=True)
    config.sft.update(steps=110, batch_size=12, learning_rate=1e-3, validate_every=55, samples=16)

    config.grpo.update(data=("reddit", "synthpai"), weights=(3.0, 2.0), attributes=_ATTACKED)
    config.grpo.update(min_leakage=0.5, max_words=24, limit=180)
    config.grpo.update(steps=48, batch_size=6, group_size=6, learning_rate=2e-4, schedule="linear")
    config.grpo.update(variant="dapo", checkpoint_every=12, validate_every=12, validation_size=64)
    config.grpo.reward.update(weights=(0.4, 0.6), utility_floor=0.4)

    # The headline asks about what each text is labelled as giving away. Few test texts have a strong-model
    # rewrite, so the comparison with those asks all four attributes of each.
    config.evaluate.update(data=("reddit", "synthpai"), limit=150, attributes=_ATTACKED)
    with config.unlocked():
        config.compare = stage("evaluate")
    config.compare.update(data=("reddit_rewrites",), pairs="profile", attributes=_ATTACKED)

    config.stages = ("sft", "grpo", "evaluate", "compare", "export")
    return config
