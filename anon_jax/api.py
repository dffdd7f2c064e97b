"""The public Python API."""

import os
from collections.abc import Sequence

from anon_jax.anonymizer import numbering
from anon_jax.anonymizer.pipeline import Result, grouped
from anon_jax.data.records import identity
from anon_jax.errors import require, require_choice
from anon_jax.experiment.anonymizing import Choices
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.inference.language_model import LanguageModel
from anon_jax.inference.remote import Remote


def load_model(
    model: str | os.PathLike[str],
    *,
    dtype: str = "float32",
    int8: bool = False,
    allow_remote: Sequence[str] = (),
) -> LanguageModel:
    """Loads a preset, hub name, Hugging Face folder, PEFT adapter, workdir or server, to generate and score.

    A server that is not on this machine must be named in `allow_remote`.
    """
    models = ModelRegistry(dtype, remote=Remote(allow=_strings("allow_remote", allow_remote)), int8=int8)
    return models.model(os.fspath(model))


class Anonymizer:
    """Masks direct identifiers, finds the words that give the author away, and rewrites their sentences.

    The arguments are those of `anon-jax anonymize`, with lists of words in place of its files of words.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = "",
        *,
        hide: Sequence[str] = (),
        keep: Sequence[str] = (),
        keep_identifiers: Sequence[str] = (),
        mask_dates: bool = False,
        mask_pattern: Sequence[str] = (),
        always_mask: Sequence[str] = (),
        never_mask: Sequence[str] = (),
        placeholders: str = "row",
        strength: float = 0.5,
        replace: str = "rewrite",
        method: str = "",
        prompts: str | os.PathLike[str] = "",
        point: str | int = "best",
        languages: Sequence[str] = ("en",),
        finder: str | os.PathLike[str] = "",
        verifier: str | os.PathLike[str] = "",
        checker: str | os.PathLike[str] = "",
        tagger: str | os.PathLike[str] = "",
        encoder: str | os.PathLike[str] = "",
        dtype: str = "float32",
        int8: bool = False,
        allow_remote: Sequence[str] = (),
    ):
        require_choice("placeholders", placeholders, ("row", "file"))
        self._scope = placeholders
        self._pipeline = Choices(
            model=os.fspath(model),
            method=method,
            prompts=os.fspath(prompts),
            point=str(point),
            hide=_strings("hide", hide),
            keep=_strings("keep", keep),
            keep_identifiers=_strings("keep_identifiers", keep_identifiers),
            mask_dates=mask_dates,
            mask_pattern=_strings("mask_pattern", mask_pattern),
            always_mask=_strings("always_mask", always_mask),
            never_mask=_strings("never_mask", never_mask),
            strength=strength,
            replace=replace,
            finder=os.fspath(finder),
            languages=_strings("languages", languages),
            verifier=os.fspath(verifier),
            checker=os.fspath(checker),
            tagger=os.fspath(tagger),
            encoder=os.fspath(encoder),
            dtype=dtype,
            int8=int8,
            allow_remote=_strings("allow_remote", allow_remote),
        ).build()

    def anonymize(
        self,
        texts: Sequence[str],
        *,
        authors: Sequence[object] | None = None,
        rows: Sequence[object] | None = None,
    ) -> list[Result]:
        """One result for each text. Texts that share one of `authors` are also read together.

        Texts that share one of `rows` share their placeholders. With `placeholders="file"`, all of them do.
        """
        texts = _strings("anonymize", texts)
        by_author, by_row = _keys("author", authors, len(texts)), _keys("row", rows, len(texts))
        results = dict(enumerate(self._pipeline.anonymize(texts, by_row)))
        for own in grouped(by_author):
            results.update(zip(own, self._pipeline.together([results[i] for i in own]), strict=True))
        if self._scope == "file":
            with numbering.Numbering.of(texts, self._scope) as numbers:
                for row, own in enumerate(grouped(by_row)):
                    new = numbers.renumber(row, [texts[i] for i in own], [results[i] for i in own])
                    results.update(zip(own, new, strict=True))
        return [*results.values()]


def _keys(name: str, values: Sequence[object] | None, count: int) -> list[str | int]:
    """A text whose value is missing stands alone."""
    require(values is None or len(values) == count, f"give one {name} for each text")
    return [identity(value) or i for i, value in enumerate([None] * count if values is None else values)]


def _strings(name: str, values: Sequence[str]) -> tuple[str, ...]:
    require(not isinstance(values, str), f"{name} takes a list, not one string")
    found = tuple(values)
    require(all(isinstance(value, str) for value in found), f"{name} takes only strings")
    return found
