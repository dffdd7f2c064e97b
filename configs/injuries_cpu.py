"""ACTG-ARL for SmolLM2-135M-Instruct on two CPU cores, on public narratives of mine injuries."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import actg, synthesis


def get_config() -> ConfigDict:
    config = synthesis.get_config()
    config.privacy.size = 34_000
    config.corpus.update(data="injuries/injuries.csv", schema="injuries_detailed")
    config.corpus.heading = "Mine injury report"
    config.corpus.description = "a report, in two sentences, of how a mine worker was injured"
    config.generator.max_length = config.steer.max_new_tokens = config.fidelity.max_tokens = 96
    config.evolve.max_tokens = 80
    return config


def get_sweep() -> list[dict[str, Any]]:
    return list(actg.methods().values())
