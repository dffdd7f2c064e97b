"""ACTG-ARL at the paper's scale, on bioRxiv abstracts. It was planned, not run.

Name the files: corpus.data, fidelity.real, and corpus.schema for the paper's own. Name a privacy.ledger too
or, if the corpus is public, its file in privacy.public.
"""

from typing import Any

from ml_collections import ConfigDict

from anon_jax.configs import base
from anon_jax.models.architecture import PROJECTIONS

STAGES = ("label", "features", "generator", "anchors", "steer", "synthesize", "fidelity", "export")


def get_config() -> ConfigDict:
    config = base.get_config(*STAGES, "evolve")
    config.stages = STAGES
    config.model.update(source="google/gemma-3-1b-pt", dtype="bfloat16", remat=True)
    config.mesh.update(data=1, fsdp=-1)
    config.privacy.update(epsilon=4.0, size=28_846)
    config.corpus.update(description="the abstract of a biology preprint", extractor=base.TEACHER)
    config.label.update(writer=base.TEACHER, fields=8, topics=500)

    # These shares give a noise multiplier near 4.3 and a rho near 0.18 at epsilon 4.
    for stage, share in ((config.features, 0.57), (config.generator, 0.43)):
        stage.update(share=share, steps=1120, batch_size=2048, learning_rate=1e-3)
        stage.lora.update(rank=8, alpha=16.0, targets=("q_proj", "k_proj", "v_proj", "o_proj"))
    config.generator.max_length = config.generator.clipping.loss_tokens = 512

    config.anchors.count = 5000
    steer = config.steer
    steer.update(base.PAPER_GRPO)
    steer.update(
        algorithm="ppo", group_size=1, updates_per_step=4, beta=0.2, anchor_start=2.0, anchor_end=0.2
    )
    steer.update(steps=2000, batch_size=64, learning_rate=5e-6, schedule="constant", max_new_tokens=512)
    steer.lora.update(rank=16, alpha=32.0, targets=PROJECTIONS)
    config.synthesize.count = config.fidelity.limit = 5000
    config.evolve.update(model=base.TEACHER, count=5000, rounds=10, max_tokens=512)
    config.fidelity.update(extractor="gemma-3-27b", max_tokens=512)
    config.fidelity.learning.update(steps=600, learning_rate=3e-4)
    config.export.dtype = "bfloat16"
    return config


def get_sweep() -> list[dict[str, Any]]:
    """Every method at each epsilon, and then the rest of the design space. Public data needs no cap."""
    no_rl = methods()["ACTG"]
    space = [
        {"corpus.features": "summary", "features.method": "dpft"},
        {"features.method": "dpft"},
        {"generator.method": "prompt", "model.source": "gemma-3-1b"},
    ]
    return [
        *(
            {"privacy.epsilon": epsilon} | point
            for epsilon in (1.0, 4.0, "inf")
            for point in methods().values()
        ),
        *(no_rl | point for point in space),
    ]


def methods() -> dict[str, dict[str, Any]]:
    no_rl = {"stages": ("label", "features", "generator", "synthesize", "fidelity")}
    plain = {"stages": tuple(stage for stage in STAGES if stage != "anchors")}
    return {
        "vanilla DP-FT": no_rl | {"corpus.features": "none"},
        "CTCL-style topics": no_rl | {"corpus.features": "topic", "features.method": "histogram"},
        "Aug-PE": {"stages": ("label", "evolve", "fidelity"), "corpus.features": "none"},
        "ACTG": no_rl,
        "ACTG with plain RL": plain | {"steer.anchor_start": 0.0, "steer.anchor_end": 0.0},
        "ACTG-ARL": {"stages": STAGES},
    }
