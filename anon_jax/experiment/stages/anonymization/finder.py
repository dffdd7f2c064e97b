"""Trains the finder: an encoder that marks the cues and the identifiers in a text."""

import dataclasses
import random

import numpy as np

from anon_jax.anonymization import annotations
from anon_jax.anonymization.labels import LABELS
from anon_jax.data.records import Record
from anon_jax.datasets.corpus.markup import Annotation
from anon_jax.experiment.graph import Graph, Node
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.anonymization.classifier import ClassifierStage
from anon_jax.inference.tagger import Tagger
from anon_jax.training import tagging
from anon_jax.training.gradients import LossTerm


@dataclasses.dataclass(frozen=True)
class FinderStage(ClassifierStage):
    data: tuple[str, ...] = ("builtin",)  # Data sets or files whose details have `spans`.

    def declare(self, earlier: Graph, name: str) -> Node:
        return self.node(earlier)

    def check(self, run: Run, name: str) -> None:
        super().check(run, name)
        for record in self.records(run, "train") + self.records(run, "validation"):
            annotations.of(record)

    def run(self, run: Run, name: str) -> None:
        def term(step: int, texts: list[tuple[str, list[Annotation]]], tagger: Tagger) -> LossTerm:
            rng = random.Random(f"{run.settings.seed} {step}")
            examples = (annotations.tagging_example(*annotations.augmented(*text, rng)) for text in texts)
            return tagging.term([w for example in examples for w in tagging.windows(example, tagger)], tagger)

        self.train(run, name, LABELS, lambda record: [(record.text, annotations.of(record))], term, _scores)

    def summary(self, run: Run, name: str) -> str:
        return f"{name}: use it with --finder={run.workdir.classifier_of(name)}"


def _scores(tagger: Tagger, records: list[Record]) -> dict[str, float]:
    """Over tokens: the average precision, and precision and recall at one half."""
    from sklearn.metrics import average_precision_score

    tagged = tagger.tag([record.text for record in records])
    examples = [annotations.tagging_example(record.text, annotations.of(record)) for record in records]
    truth = np.concatenate([e.targets[t.offsets[:, 1] - 1] for e, t in zip(examples, tagged, strict=True)])
    probabilities = np.concatenate([found.probabilities for found in tagged])
    scores = {}
    for label in ("cue", "identifier"):
        is_true, probability = (
            truth[:, tagger.labels.index(label)] > 0,
            probabilities[:, tagger.labels.index(label)],
        )
        if is_true.any():
            right = (is_true & (probability > 0.5)).sum()
            scores[f"{label}_average_precision"] = float(average_precision_score(is_true, probability))
            scores[f"{label}_precision"] = float(right / max(1, (probability > 0.5).sum()))
            scores[f"{label}_recall"] = float(right / is_true.sum())
    return scores
