"""The pipeline as a method. The command, the API and evaluation all build it here."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import cast

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import Trajectory
from anon_jax.anonymization.pii import tagger_labels
from anon_jax.anonymizer.finder import Finder
from anon_jax.anonymizer.generalizer import Generalizer
from anon_jax.anonymizer.hiding import Hiding
from anon_jax.anonymizer.pipeline import Pipeline
from anon_jax.anonymizer.verifier import Verifier
from anon_jax.data.records import Record, Round
from anon_jax.errors import require, require_choice
from anon_jax.inference import text_encoder
from anon_jax.inference.local import LocalModel

# The adapters that the recipe `default` trains.
FINDER, REWRITER, VERIFIER = (
    str(Path(__file__).resolve().with_name("weights") / name) for name in ("finder", "rewriter", "verifier")
)
CHECKER = "HuggingFaceTB/SmolLM2-360M-Instruct"  # The rewriter's base, so it takes no memory of its own.


@dataclasses.dataclass(frozen=True)
class Evidence:
    """Finds the cues and rewrites their sentences. It masks no identifier, and withholds nothing."""

    strength: float = 0.5  # From 0 to 1. Higher removes fainter cues.
    replace: str = "rewrite"  # Or "tags", which loads no decoder.
    finder: str = ""  # Empty is the one that ships.
    # Empty is the one that ships. A model that was not trained on marked sentences makes a first pass.
    rewriter: str = ""
    model: str = CHECKER  # It measures fluency.
    verifier: str = ""  # Empty is the one that ships.
    encoder: str = text_encoder.DEFAULT  # It finds a user's own attributes.
    attacker: dataclasses.InitVar[str] = ""

    def __post_init__(self, attacker: str) -> None:
        require(0 <= self.strength <= 1, "strength must be from 0 to 1")
        require_choice("replace", self.replace, ["rewrite", "tags"])
        require(not attacker, "the finder has taken the place of attacker=; leave it out, or give finder=")

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        require(not self._has_first_pass(context), "for a rewriter of whole passages, use the method checked")
        texts = [record.text for record in records]
        pipeline = self.pipeline(context, Hiding.named(context.attributes, strength=self.strength))
        edited = pipeline.generalize(texts, pipeline.finder.read(texts))
        return [Trajectory((Round(text), Round(new))) for text, new in zip(texts, edited, strict=True)]

    def language_models(self) -> list[str]:
        decoders = [REWRITER, self.model] if self.replace == "rewrite" else []
        return [self.rewriter, *decoders] if self.rewriter else decoders

    def classifiers(self) -> list[str]:
        return [self.finder or FINDER, *([self.verifier or VERIFIER] if self.replace == "rewrite" else [])]

    def encoders(self) -> list[str]:
        """Those that it always loads."""
        return []

    def pipeline(self, context: Context, hiding: Hiding) -> Pipeline:
        has_own = any(attribute.values for attribute in (*hiding.hide, *hiding.keep))
        embed = context.encoder(self.encoder).embed if has_own else None
        finder = Finder(context.models.classifier(self.finder or FINDER), hiding, embed)
        if self.replace == "tags":
            return Pipeline(finder, None)
        name = REWRITER if self._has_first_pass(context) else self.rewriter or REWRITER
        # An encoder takes the most memory while it loads, so they go before the decoder.
        verifier = Verifier(context.models.classifier(self.verifier or VERIFIER))
        model, checker = cast(LocalModel, context.model(name)), context.model(self.model)
        return Pipeline(
            finder, Generalizer(model, context.models.template(name), finder, checker, verifier, context.seed)
        )

    def _has_first_pass(self, context: Context) -> bool:
        return (
            bool(self.rewriter)
            and context.models.template(self.rewriter).method != rewriter.GENERALIZING.method
        )


@dataclasses.dataclass(frozen=True)
class Checked(Evidence):
    """All that `anonymize` does."""

    tagger: str = ""  # A tagger of named entities, whose people are masked as well as the finder's.

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        texts = [record.text for record in records]
        results = self.pipeline(context, Hiding.named(strength=self.strength)).anonymize(texts)
        return [
            Trajectory.of(text, rewriter.Rewrite(result.text, result.status, result.reason))
            for text, result in zip(texts, results, strict=True)
        ]

    def encoders(self) -> list[str]:
        return [self.tagger] if self.tagger else []

    def pipeline(self, context: Context, hiding: Hiding) -> Pipeline:
        def first_pass(texts: Sequence[str]) -> list[str]:
            done = rewriter.rewrite(
                context.model(self.rewriter), context.models.template(self.rewriter), texts
            )
            return [result.text for result in done]

        if self.tagger:
            tagger_labels.require_names(self.tagger, context.encoder(self.tagger).labels)
        tag_names = context.encoder(self.tagger).entities if self.tagger else None
        return dataclasses.replace(
            super().pipeline(context, hiding),
            first_pass=first_pass if self._has_first_pass(context) else None,
            tag_names=tag_names,
        )


METHODS = {"evidence": Evidence, "checked": Checked}
