"""Trains the finder: an encoder that marks the cues and the identifiers in a text."""

import dataclasses
import logging
import random

import numpy as np

from anon_jax.anonymization import annotations
from anon_jax.anonymization.labels import LABELS
from anon_jax.data.records import Record, unseen
from anon_jax.errors import require
from anon_jax.experiment.graph import Graph, Kind, Load, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.training import fingerprint
from anon_jax.inference.tagger import Tagger
from anon_jax.models import hf_files, token_classifier
from anon_jax.models.architecture import Lora
from anon_jax.models.token_classifier import TokenClassifier
from anon_jax.runtime import hosts, storage
from anon_jax.tokens.mixtures import Mixture
from anon_jax.training import loop, tagging
from anon_jax.training.gradients import Batch
from anon_jax.training.optimizer import Optimization

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FinderStage(Optimization):
    data: tuple[str, ...] = ("builtin",)  # Data sets or files whose details have `spans`.
    encoder: str = "FacebookAI/roberta-base"  # A BERT or a RoBERTa.
    rank: int = 16  # Of the adapter, which is on every projection.
    alpha: float = 32.0  # Of the adapter.
    validation_size: int = 200  # Held-out texts.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.data, "data must name at least one data set or file")
        require(self.rank > 0 and self.alpha > 0, "rank and alpha must be positive")
        require(self.validation_size >= 0, "validation_size must be 0 or more")

    def declare(self, earlier: Graph, name: str) -> Node:
        return Node(
            reads=tuple(earlier.records(source, ("train", "validation"), Use.OPEN) for source in self.data),
            loads=(Load(self.encoder, Kind.ENCODER),),
            produces=(Product.FINDER,),
            ignores=("anonymizer", "corpus"),
        )

    def check(self, run: Run, name: str) -> None:
        for source in self.data:
            require(run.records(source, "train"), f"{source} has no training rows")
        for record in self._records(run, "train") + self._records(run, "validation"):
            annotations.of(record)

    def run(self, run: Run, name: str) -> None:
        records, seed = self._records(run, "train"), run.settings.seed
        held_out = unseen(self._records(run, "validation"), records)[: self.validation_size]
        texts = [(record.text, annotations.of(record)) for record in records]
        run.workdir.pin_data(name, fingerprint(texts))
        _log.info("%s: %d texts", name, len(texts))
        lora, mesh = Lora(self.rank, self.alpha), run.settings.mesh.build()
        model = token_classifier.create(self.encoder, LABELS, lora, mesh, seed)
        tagger, mixture = Tagger.over(model, self.encoder), Mixture([texts], seed=seed)

        def batches(step: int, model: TokenClassifier) -> Batch:
            rng = random.Random(f"{seed} {step}")
            drawn = (annotations.augmented(*text, rng) for text in mixture.batch(step, self.batch_size))
            return Batch([tagging.term([annotations.tagging_example(*text) for text in drawn], tagger)])

        def validate(model: TokenClassifier) -> loop.Validation:
            return loop.Validation(_scores(dataclasses.replace(tagger, model=model), held_out), [])

        directory = run.workdir.path / name
        model = loop.train(model, batches, self, directory, validate=validate if held_out else None)
        trained, statement = hosts.fetch(model.split()[0]), run.protection.statement(name)

        def write() -> None:
            storage.remove(run.workdir.finder_of(name))
            with storage.whole_folder(run.workdir.finder_of(name)) as folder:
                token_classifier.write(folder, trained, model.spec, hf_files.canonical(self.encoder))
                if statement:
                    statement.save(folder)

        hosts.lead(write)

    def summary(self, run: Run, name: str) -> str:
        return f"{name}: use it with --finder={run.workdir.finder_of(name)}"

    def _records(self, run: Run, split: str) -> list[Record]:
        return [record for source in self.data for record in run.records(source, split)]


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
