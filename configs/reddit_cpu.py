"""SmolLM2-135M-Instruct on the Reddit comments and SynthPAI, sized for 90 minutes on two CPU cores."""

from ml_collections import ConfigDict

from anon_jax.configs import base
from anon_jax.experiment.config import stage

# On the other four attributes, attackers of this size are near chance.
_ATTACKED = ("location", "birthplace", "education", "occupation")


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model.dtype = "bfloat16"
    config.anonymizer.piece_words = 20
    config.batching.sequences = 24

    # The strong-model rewrites keep occupation, and even add it. Screening drops the pairs where that shows,
    # and the built-in corpus supplies examples that hide it.
    config.sft.update(data=("reddit_rewrites", "builtin"), weights=(2.0, 3.0), screen=True)
    config.sft.update(steps=110, batch_size=12, learning_rate=1e-3, validate_every=55, samples=16)

    with config.unlocked():
        config.grpo_strong, config.compare = stage("grpo"), stage("evaluate")
    for grpo in (config.grpo, config.grpo_strong):
        grpo.update(data=("reddit", "synthpai"), weights=(3.0, 2.0), attributes=_ATTACKED)
        grpo.update(min_leakage=0.5, max_words=24, batch_size=8, group_size=6, learning_rate=2e-4)
        grpo.update(checkpoint_every=20, validate_every=20, validation_size=64)

    # Two points on the trade-off. The second continues from the first, and gives up more of the wording.
    config.grpo.update(steps=60, schedule="constant", limit=240)
    config.grpo.reward.weights = (0.6, 0.4)
    config.grpo_strong.update(steps=100, schedule="linear", limit=400)
    config.grpo_strong.reward.weights = (0.65, 0.35)

    # The headline asks about what each text is labelled as giving away. Few test texts have a strong-model
    # rewrite, so the comparison with those asks all four attributes of each.
    config.evaluate.update(data=("reddit", "synthpai"), limit=150, attributes=_ATTACKED)
    config.compare.update(data=("reddit_rewrites",), pairs="profile", attributes=_ATTACKED)

    config.stages = ("sft", "grpo", "grpo_strong", "evaluate", "compare", "export")
    return config
