"""Pipelines over the fakes."""

from anon_jax.anonymization.rewriter import GENERALIZING
from anon_jax.anonymizer.finder import Finder
from anon_jax.anonymizer.generalizer import Generalizer
from anon_jax.anonymizer.hiding import Hiding
from anon_jax.anonymizer.pipeline import Pipeline
from tests.anonymization.fakes import Generalizing, Marker, Tagger, Verifier


def tagging(*more, **hiding):
    """It puts in tags. `more` are the `Marker`'s."""
    return Pipeline(Finder(Marker(*more), Hiding.named(**hiding), Tagger().embed), None)


def rewriting(model=None, *more, first_pass=None, **hiding):
    finder, model = tagging(*more, **hiding).finder, model or Generalizing()
    each = first_pass and (lambda texts: [*map(first_pass, texts)])
    return Pipeline(finder, Generalizer(model, GENERALIZING, finder, model, Verifier()), each)


def edited(pipeline, text):
    (result,) = pipeline.anonymize([text])
    return result.text
