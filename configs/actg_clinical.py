"""ACTG-ARL on clinical notes, such as PMC-Patients. It was planned, not run.

The paper's schema and subset are unpublished, so the schema is ours. Set privacy.size to suit your file.
"""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import actg


def get_config() -> ConfigDict:
    config = actg.get_config()
    config.corpus.update(description="a summary of a patient's case", schema="clinical_notes", hold_out=0.1)
    config.corpus.text_column = "patient"
    config.privacy.size = 150_000
    return config


def get_sweep() -> list[dict[str, Any]]:
    return actg.get_sweep()
