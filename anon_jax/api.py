"""The public Python API."""

import collections
import os
from collections.abc import Sequence

from anon_jax.anonymizer.pipeline import Result
from anon_jax.data.records import identity
from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.experiment.anonymizing import Choices
from anon_jax.inference.language_model import LanguageModel
from anon_jax.inference.remote import Remote


def load_model(
    model: str | os.PathLike[str], *, dtype: str = "float32", allow_remote: Sequence[str] = ()
) -> LanguageModel:
    """Loads a preset, hub name, Hugging Face folder, PEFT adapter, workdir or server, to generate and score.

    A server that is not on this machine must be named in `allow_remote`.
    """
    loader = loading.Loader(dtype, remote=Remote(allow=_strings("allow_remote", allow_remote)))
    return loader.any_model(os.fspath(model))


class Anonymizer:
    """Masks direct identifiers, finds the words that give the author away, and rewrites their sentences.

    The arguments are those of `anon-jax anonymize`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "",
        *,
        hide: Sequence[str] = (),
        keep: Sequence[str] = (),
        strength: float = 0.5,
        replace: str = "rewrite",
        method: str = "",
        prompts: str | os.PathLike[str] = "",
        point: str | int = "best",
        languages: Sequence[str] = ("en",),
        finder: str | os.PathLike[str] = "",
        checker: str | os.PathLike[str] = "",
        tagger: str | os.PathLike[str] = "",
        encoder: str | os.PathLike[str] = "",
        dtype: str = "float32",
        allow_remote: Sequence[str] = (),
    ):
        self._pipeline = Choices(
            model=os.fspath(model),
            method=method,
            prompts=os.fspath(prompts),
            point=str(point),
            hide=_strings("hide", hide),
            keep=_strings("keep", keep),
            strength=strength,
            replace=replace,
            finder=os.fspath(finder),
            languages=_strings("languages", languages),
            checker=os.fspath(checker),
            tagger=os.fspath(tagger),
            encoder=os.fspath(encoder),
            dtype=dtype,
            allow_remote=_strings("allow_remote", allow_remote),
        ).build()

    def anonymize(self, texts: Sequence[str], *, authors: Sequence[object] | None = None) -> list[Result]:
        """One result for each text. Texts that share one of `authors` are also read together."""
        texts = _strings("anonymize", texts)
        require(authors is None or len(authors) == len(texts), "give one author for each text")
        results = self._pipeline.anonymize(texts)
        rows = collections.defaultdict[str, list[int]](list)
        for i, author in enumerate(() if authors is None else map(identity, authors)):
            rows[author] += [i] if author else []
        for own in rows.values():
            for i, result in zip(own, self._pipeline.together([results[i] for i in own]), strict=True):
                results[i] = result
        return results


def _strings(name: str, values: Sequence[str]) -> tuple[str, ...]:
    require(not isinstance(values, str), f"{name} takes a list, not one string")
    found = tuple(values)
    require(all(isinstance(value, str) for value in found), f"{name} takes only strings")
    return found
