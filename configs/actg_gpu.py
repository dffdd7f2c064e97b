"""ACTG-ARL on one 80 GB GPU, with a quarter of the paper's RL steps. It was planned, not run.

Name the same files as for `actg`.
"""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import actg


def get_config() -> ConfigDict:
    config = actg.get_config()
    config.model.int8 = "others"
    config.steer.steps = 500
    return config


def get_sweep() -> list[dict[str, Any]]:
    return actg.get_sweep()
