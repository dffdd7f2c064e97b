"""ACTG-ARL on your own corpus, for SmolLM2-135M-Instruct on a CPU.

Set corpus.data, privacy.size and privacy.ledger, and corpus.description or corpus.schema.
"""

from ml_collections import ConfigDict

from anon_jax.configs import actg, base
from anon_jax.inference import text_encoder


def get_config() -> ConfigDict:
    config = base.get_config(*actg.STAGES, "evolve")
    config.stages = actg.STAGES
    config.model.dtype = "bfloat16"
    config.batching.sequences = 32
    config.privacy.epsilon = 4.0
    config.corpus.hold_out = 0.1

    config.features.share = 0.03
    config.generator.update(steps=48, batch_size=256, learning_rate=2e-3, schedule="linear")
    config.generator.update(max_length=256, checkpoint_every=4)
    # Adam's steps are mostly noise here, so the adapter needs a large scale to move the model far enough.
    config.generator.lora.update(rank=8, alpha=96.0)

    # The anchors keep their rare words, and the KL is the paper's, so that RL leaves the texts varied.
    config.anchors.update(count=240, best_of=4, top_p=1.0)
    steer = config.steer
    steer.update(
        steps=30, batch_size=8, group_size=4, learning_rate=6e-4, schedule="linear", checkpoint_every=5
    )
    steer.update(standardize=True, beta=0.2, anchor_start=0.5, anchor_end=0.1, max_new_tokens=256)
    steer.lora.update(rank=8, alpha=16.0)

    config.synthesize.count = config.fidelity.limit = 400
    config.evolve.update(count=400, rounds=4, variations=1, max_tokens=256)
    # A 2B model reads the fields better, but takes hours on a CPU.
    config.fidelity.update(extractor=f"encoder {text_encoder.DEFAULT}", max_tokens=256)
    config.fidelity.learning.steps = 12
    return config
