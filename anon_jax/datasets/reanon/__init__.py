"""Our reconstruction of the ReAnon benchmark: questions with a checkable answer, and cues about the asker."""

from anon_jax.datasets.reanon.benchmark import SETS, build
from anon_jax.datasets.reanon.drafts import without_cues
from anon_jax.datasets.reanon.rewording import Writer

__all__ = ["SETS", "Writer", "build", "without_cues"]
