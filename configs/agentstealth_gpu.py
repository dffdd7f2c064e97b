"""AgentStealth on one 80 GB GPU: Qwen2.5-32B teaches SmolLM3-3B. It was planned, not run."""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import agentstealth, base


def get_config() -> ConfigDict:
    return base.on_one_gpu(agentstealth.get_config())


def get_sweep() -> list[dict[str, Any]]:
    return agentstealth.get_sweep()
