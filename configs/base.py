"""What the recipes start from."""

from ml_collections import ConfigDict

from anon_jax.experiment.config import defaults, stage

TEACHER = "qwen2.5-32b"
TRAJECTORIES = "builtin_trajectories"
# On the other four attributes, attackers that run on a CPU are near chance.
ATTACKED = ("location", "birthplace", "education", "occupation")
# GRPO as it was published, and AgentStealth's utility. The papers' recipes opt in to these.
PAPER_GRPO = {"variant": "grpo", "standardize": True, "beta": 0.04}
PAPER_UTILITY = {"utility_metrics": ("rouge1", "rougeL", "bleu"), "utility_floor": 0.3}


def get_config(*stages: str) -> ConfigDict:
    """Every key at its default. A stage is named after its kind. With none given, the usual four run."""
    config = defaults()
    config.stages = stages or config.stages
    for name in config.stages:
        config[name] = stage(name)
    return config.lock()


def large(*stages: str) -> ConfigDict:
    """Llama-3.1-8B over all devices, on whole comments and profiles."""
    config = get_config(*stages)
    config.model.update(source="llama-3.1-8b", dtype="bfloat16", remat=True)
    config.mesh.update(data=1, fsdp=-1)
    config.anonymizer.piece_words = 0
    config.sft.update(max_length=8192, skip_long=True)
    if "grpo" in config:
        config.grpo.update(data=("reddit",), batch_size=16, learning_rate=2e-5, checkpoint_every=10)
        config.grpo.update(max_new_tokens=512, max_length=4096, **PAPER_GRPO)
        config.grpo.reward.update(PAPER_UTILITY)
    config.evaluate.update(data=("reddit", "synthpai_profiles"), judges=(TEACHER,))
    config.evaluate.attackers = ("free_form model=gemma-3-27b", "qwen2.5-7b")
    config.export.dtype = "bfloat16"
    return config


def on_one_gpu(config: ConfigDict) -> ConfigDict:
    """A `large` recipe for one 80 GB GPU: SmolLM3-3B learns, from fewer and shorter examples."""
    config.model.update(source="smollm3-3b", int8="others")
    config.sft.max_length = 4096
    config.teach.limit = config.evaluate.limit = 500
    return config


def small(*stages: str) -> ConfigDict:
    """SmolLM2-360M in several roles, on short pieces. The first stage teaches it to rewrite and to attack.

    It starts from the shipped rewriter, which has learnt to edit marked words, and never to find them.
    """
    config = get_config(*stages)
    config.model.update(source="shipped", dtype="bfloat16")
    config.batching.sequences = 32
    config.anonymizer.update(instruction="Generalize the telling words.", piece_words=32, rounds=3)
    config.anonymizer.update(reasoning=False, terse=True)
    sft = config.sft
    sft.update(data=(TRAJECTORIES,) * 5, roles=("refine", "rewrite", "detect", "attack", "spot"))
    sft.update(
        weights=(7.0, 1.0, 8.0, 3.0, 1.0), steps=150, batch_size=20, learning_rate=8e-4, schedule="linear"
    )
    sft.update(max_length=128, skip_long=True, validate_every=150, samples=0, checkpoint_every=20)
    config.roles.rated = ()
    if "grpo" in config:
        grpo = config.grpo
        grpo.update(PAPER_GRPO, data=(TRAJECTORIES,), max_words=22, limit=120, validation_size=32)
        grpo.update(steps=100, batch_size=4, group_size=4, learning_rate=3e-4, schedule="linear")
        grpo.standardize = False  # With it, the model learns to copy within 20 steps.
        grpo.update(temperature=0.8, checkpoint_every=10, validate_every=50)
        grpo.reward.update(PAPER_UTILITY)
    config.evaluate.update(data=(TRAJECTORIES,), split="validation", limit=40, each_round=False)
    return config
