"""Every stage on a tiny random model, with no download. It proves the code, and anonymizes nothing."""

from ml_collections import ConfigDict

from anon_jax.configs import base


def get_config() -> ConfigDict:
    config = base.get_config()
    config.model.source = "random"
    config.batching.row_length = 128
    config.anonymizer.piece_words = 7
    config.sft.data = config.grpo.data = config.evaluate.data = ("toy",)

    config.sft.update(steps=60, learning_rate=1e-2, checkpoint_every=20, validate_every=30, samples=4)
    config.sft.lora.rank = 0

    config.grpo.update(steps=4, batch_size=2, group_size=4, learning_rate=1e-3, checkpoint_every=2)
    config.grpo.update(validate_every=4, validation_size=4, max_new_tokens=48, limit=64)
    config.grpo.lora.update(rank=4, alpha=8.0)
    # With longer pieces or the default guards, a model this small fails on every reply and gets no signal.
    config.grpo.max_words = 7
    config.grpo.reward.update(utility_floor=0.0, length_band=(0.0, 4.0), forbid_invention=False)

    config.evaluate.update(attackers=("untrained",), encoder="", limit=4, methods=("grpo",))
    return config
