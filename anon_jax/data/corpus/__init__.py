"""The built-in corpus: model-written forum comments by invented people, each with its anonymized rewrite."""

from anon_jax.data.corpus.generator import generate
from anon_jax.data.corpus.personas import vocabulary

__all__ = ["generate", "vocabulary"]
