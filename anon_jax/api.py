"""The public Python API."""

import os
from collections.abc import Sequence

from anon_jax.anonymization.rewriter import Rewrite
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.experiment.workshop import Workshop
from anon_jax.inference.language_model import LanguageModel
from anon_jax.inference.remote import Remote


def load_model(
    model: str | os.PathLike[str], *, dtype: str = "float32", allow_remote: Sequence[str] = ()
) -> LanguageModel:
    """Loads a preset, hub name, Hugging Face folder, PEFT adapter, workdir or server, to generate and score.

    A server that is not on this machine must be named in `allow_remote`.
    """
    return _loader(dtype, allow_remote).any_model(os.fspath(model))


class Anonymizer:
    """Rewrites texts with a model, in the way that it was trained to, or by another `method`."""

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        method: str = "",
        dtype: str = "float32",
        allow_remote: Sequence[str] = (),
    ):
        self._shop = Workshop(_loader(dtype, allow_remote), {"": os.fspath(model)})
        self._method = self._shop.method(method)
        self._shop.check(self._method)

    def anonymize(self, texts: Sequence[str]) -> list[Rewrite]:
        """One result for each text. A rewrite that fails has the status "withheld" and an empty text."""
        require(not isinstance(texts, str), "anonymize takes a list of texts, not one string")
        texts = list(texts)
        require(all(isinstance(text, str) for text in texts), "each text must be a string")
        done, *_ = self._shop.run(self._method, [Record(text) for text in texts], ATTRIBUTES)
        return [trajectory.after() for trajectory in done]


def _loader(dtype: str, allow_remote: Sequence[str]) -> loading.Loader:
    require(not isinstance(allow_remote, str), "allow_remote takes a list of names, not one string")
    return loading.Loader(dtype, remote=Remote(allow=tuple(allow_remote)))
