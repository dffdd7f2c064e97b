"""The three papers' CPU models beside every baseline, on the same unseen SynthPAI authors.

Run it in the folder that holds the workdirs `agentstealth`, `seal` and `grasp`.
"""

from ml_collections import ConfigDict

from anon_jax.configs import base

# An untrained model of this size cannot write an attack, so the baselines that need one borrow it.
_GUIDED = "attacker=./agentstealth/sft/model rounds=2"
_BASELINES = ("mask", "paraphrase", "rewrite", "dp_prompt", f"feedback {_GUIDED}", f"rupta {_GUIDED}")
# Each is compared with the one before it, and random deletion is matched to the last.
_GRASP = ("./grasp/sft_judge/model", "./grasp", "refine model=./grasp judge=./grasp/sft_judge/model")
_TRAINED = ("./agentstealth/sft/model", "./agentstealth", "./seal", *_GRASP)


def get_config() -> ConfigDict:
    config = base.get_config("evaluate")
    config.model.update(source="smollm2-360m", dtype="bfloat16")
    config.batching.sequences = 32
    config.anonymizer.piece_words = 32
    config.evaluate.update(data=("synthpai",), limit=180, attackers=("granite-3.3-2b",))
    config.evaluate.methods = (*_BASELINES, "checked", *_TRAINED)
    return config
