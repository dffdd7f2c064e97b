"""The three papers' CPU models beside every baseline, on the same unseen SynthPAI authors.

Run it in the folder that holds the workdirs `agentstealth`, `seal` and `grasp`.
"""

from ml_collections import ConfigDict

from anon_jax.configs import base

# An untrained model of this size cannot write an attack, so the baselines that need one borrow it.
_GUIDED = "attacker=./agentstealth/sft/model rounds=2"
_BASELINES = ("mask", "paraphrase", "rewrite", "dp_prompt", f"feedback {_GUIDED}", f"rupta {_GUIDED}")
# Random deletion is matched to the last, so that is the one that edits most.
_TRAINED = ("./grasp/sft/model", "./seal", "./grasp", "./agentstealth/sft/model", "./agentstealth")


def get_config() -> ConfigDict:
    config = base.get_config("evaluate")
    config.batching.sequences = 24
    config.anonymizer.piece_words = 20
    config.evaluate.update(data=("synthpai",), limit=100, attributes=base.ATTACKED, each_round=False)
    config.evaluate.update(attackers=("smollm2-360m", "adaptive model=smollm2-135m steps=16"), fit_limit=40)
    config.evaluate.methods = (*_BASELINES, *_TRAINED)
    return config
