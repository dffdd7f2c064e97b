"""Trains the verifier: an encoder that learns a reader's verdicts on the rewriter's drafts."""

import dataclasses

import numpy as np

from anon_jax.anonymization import verdicts
from anon_jax.anonymizer import verifier
from anon_jax.anonymizer.verifier import Verifier
from anon_jax.data.records import Record
from anon_jax.errors import require
from anon_jax.experiment.graph import Graph, Node
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.anonymization.classifier import ClassifierStage
from anon_jax.inference.tagger import Tagger
from anon_jax.training import tagging
from anon_jax.training.gradients import LossTerm

_FAULT_WEIGHT = 0.3  # Of each label that says what is wrong, beside 1 for the one that says whether.


@dataclasses.dataclass(frozen=True)
class VerifierStage(ClassifierStage):
    data: tuple[str, ...] = ("builtin_drafts",)  # Data sets or files whose details have `verdicts`.

    def declare(self, earlier: Graph, name: str) -> Node:
        return self.node(earlier)

    def check(self, run: Run, name: str) -> None:
        super().check(run, name)
        for record in self.records(run, "train") + self.records(run, "validation"):
            verdicts.of(record)

    def run(self, run: Run, name: str) -> None:
        self.train(run, name, verifier.LABELS, lambda record: [_judged(record)], _term, _scores)

    def summary(self, run: Run, name: str) -> str:
        return f"{name}: use it with --verifier={run.workdir.classifier_of(name)}"


def _judged(record: Record) -> list[tuple[str, str, str]]:
    """A sentence's drafts go into one batch, where what they share cancels out."""
    return [(record.text, draft, verdict) for draft, verdict in verdicts.of(record).items()]


def _term(step: int, groups: list[list[tuple[str, str, str]]], tagger: Tagger) -> LossTerm:
    windows = []
    for marked, draft, verdict in (judged for group in groups for judged in group):
        encoding = Verifier(tagger).encode(marked, draft)
        require(encoding, "a sentence and its draft are too long for the verifier")
        assert encoding
        targets, weights = np.zeros((2, len(encoding), len(verifier.LABELS)))
        targets[:, verifier.LABELS.index(verdict if verdict in verdicts.FAULTS else "sound")] = 1
        weights[verifier.judged_tokens(encoding)] = [1, *[_FAULT_WEIGHT] * len(verdicts.FAULTS)]
        windows.append(tagging.Window(encoding, targets, weights))
    return tagging.term(windows, tagger)


def _scores(tagger: Tagger, records: list[Record]) -> dict[str, float]:
    """The chance that a sound draft scores above a faulty one."""
    from sklearn.metrics import roc_auc_score

    judged = [(r.text, *item) for r in records for item in r.details["verdicts"].items()]
    is_sound = [verdict not in verdicts.FAULTS for _, _, verdict in judged]
    if len(set(is_sound)) < 2:
        return {}
    return {"auc": float(roc_auc_score(is_sound, Verifier(tagger).soundness([(a, b) for a, b, _ in judged])))}
