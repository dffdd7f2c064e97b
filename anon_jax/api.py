"""The public Python API."""

import os
from collections.abc import Sequence

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.rewriter import Rewrite
from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.inference.language_model import LanguageModel


def load_model(model: str | os.PathLike[str], *, dtype: str = "float32") -> LanguageModel:
    """Loads a hub name, a Hugging Face folder, a PEFT adapter or a workdir, to generate and score."""
    return loading.Loader(dtype).language_model(os.fspath(model))


class Anonymizer:
    """Rewrites texts with a local model, using the prompt that the model was trained on."""

    def __init__(self, model: str | os.PathLike[str], *, dtype: str = "float32"):
        self._style = loading.style_of(os.fspath(model))
        self._model = load_model(model, dtype=dtype)

    def anonymize(self, texts: Sequence[str]) -> list[Rewrite]:
        """One result for each text. A rewrite that fails has the status "withheld" and an empty text."""
        require(not isinstance(texts, str), "anonymize takes a list of texts, not one string")
        texts = list(texts)
        require(all(isinstance(text, str) for text in texts), "each text must be a string")
        return rewriter.rewrite(self._model, self._style, texts)
