"""What the recipes start from."""

from collections.abc import Mapping

from ml_collections import ConfigDict

from anon_jax.experiment.config import defaults, stage

TEACHER = "qwen2.5-32b"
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


def small(mixture: Mapping[tuple[str, str], float], *stages: str) -> ConfigDict:
    """SmolLM2-135M in several roles, on short pieces. `mixture` weighs each (data set, role)."""
    config = get_config(*stages)
    config.model.dtype = "bfloat16"
    config.batching.sequences = 24
    config.anonymizer.update(piece_words=20, reasoning=False, attributes=ATTACKED, rounds=2)
    data, roles = zip(*mixture, strict=True)
    config.sft.update(data=data, roles=roles, weights=tuple(mixture.values()), screen=True)
    config.sft.update(batch_size=12, learning_rate=1e-3, max_length=250, skip_long=True, validate_every=250)
    if "grpo" in config:
        grpo = config.grpo
        grpo.update(
            data=("reddit", "synthpai"), weights=(1.0, 1.0), attributes=ATTACKED, max_words=24, limit=64
        )
        grpo.update(steps=24, batch_size=8, group_size=6, learning_rate=3e-4, schedule="linear")
        grpo.update(checkpoint_every=10, validate_every=24)
        grpo.reward.update(PAPER_UTILITY)
    config.evaluate.update(data=("reddit", "synthpai"), split="validation", limit=40, attributes=ATTACKED)
    config.evaluate.update(methods=tuple(s for s in stages if s in ("sft", "grpo", "dpo")), each_round=False)
    return config
