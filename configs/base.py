"""The recipe that the others start from: SFT, GRPO, evaluation and export, with every key at its default."""

from ml_collections import ConfigDict

from anon_jax.experiment.config import defaults, stage


def get_config() -> ConfigDict:
    config = defaults()
    for name in config.stages:
        config[name] = stage(name)
    return config.lock()
