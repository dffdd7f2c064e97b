"""What the finder's and the verifier's stages share: training an adapter on an encoder."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import TypeVar

from anon_jax.data.records import Record, unseen
from anon_jax.errors import require
from anon_jax.experiment.graph import Graph, Kind, Load, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.training import MixedData, fingerprint, interleave
from anon_jax.inference.tagger import Tagger
from anon_jax.models import hf_files, token_classifier
from anon_jax.models.architecture import Lora
from anon_jax.models.token_classifier import TokenClassifier
from anon_jax.runtime import hosts, storage
from anon_jax.tokens.mixtures import Mixture
from anon_jax.training import loop
from anon_jax.training.gradients import Batch, LossTerm

T = TypeVar("T")
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ClassifierStage(MixedData):
    encoder: str = "FacebookAI/roberta-base"  # A BERT or a RoBERTa.
    rank: int = 16  # Of the adapter, which is on every projection.
    alpha: float = 32.0  # Of the adapter.
    # An earlier stage of this kind, or the folder that one left, to train further. It brings its own encoder,
    # rank and alpha.
    start: str = ""
    blend: float = 0.0  # The share of `start`'s weights in those that are saved, so that less is forgotten.
    validation_size: int = 200  # Held-out texts.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.rank > 0 and self.alpha > 0, "rank and alpha must be positive")
        require(
            0 <= self.blend < 1 and (self.start or not self.blend),
            "blend is from 0 to below 1, and needs start",
        )

    def node(self, earlier: Graph) -> Node:
        return Node(
            reads=tuple(earlier.records(source, ("train", "validation"), Use.OPEN) for source in self.data),
            loads=(earlier.model(self.start, Load(self.encoder, Kind.ENCODER), Kind.CLASSIFIER),),
            produces=(Product.CLASSIFIER,),
            ignores=("anonymizer", "corpus"),
        )

    def records(self, run: Run, split: str) -> list[Record]:
        return [record for source in self.data for record in run.records(source, split)]

    def train(
        self,
        run: Run,
        name: str,
        labels: tuple[str, ...],
        examples: Callable[[Record], Sequence[T]],
        term: Callable[[int, list[T], Tagger], LossTerm],
        scores: Callable[[Tagger, list[Record]], dict[str, float]],
    ) -> None:
        """`term` makes a step's loss of its examples, and `scores` validates."""
        sets = [[x for record in run.records(s, "train") for x in examples(record)] for s in self.data]
        kept = [unseen(run.records(source, "validation"), self.records(run, "train")) for source in self.data]
        held_out = interleave(kept, self.validation_size)
        run.workdir.pin_data(name, fingerprint(sets))
        _log.info("%s: %d examples", name, sum(map(len, sets)))
        model, base = self._start(run, name, labels)
        first = hosts.fetch(model.split()[0])
        tagger, mixture = Tagger.over(model, base), Mixture(sets, self.weights, run.settings.seed)

        def batches(step: int, model: TokenClassifier) -> Batch:
            return Batch([term(step, mixture.batch(step, self.batch_size), tagger)])

        def validate(model: TokenClassifier) -> loop.Validation:
            return loop.Validation(scores(dataclasses.replace(tagger, model=model), held_out), [])

        directory = run.workdir.path / name
        model = loop.train(model, batches, self, directory, validate=validate if held_out else None)
        last, statement = hosts.fetch(model.split()[0]), run.protection.statement(name)
        trained = {key: self.blend * first[key] + (1 - self.blend) * last[key] for key in last}

        def write() -> None:
            storage.remove(run.workdir.classifier_of(name))
            with storage.whole_folder(run.workdir.classifier_of(name)) as folder:
                token_classifier.write(folder, trained, model.spec, hf_files.canonical(base))
                if statement:
                    statement.save(folder)

        hosts.lead(write)

    def _start(self, run: Run, name: str, labels: tuple[str, ...]) -> tuple[TokenClassifier, str]:
        mesh = run.settings.mesh.build()
        if not self.start:
            lora = Lora(self.rank, self.alpha)
            return token_classifier.create(self.encoder, labels, lora, mesh, run.settings.seed), self.encoder
        is_stage = self.start in run.graph.producers(Product.CLASSIFIER)
        folder = hf_files.locate(str(run.workdir.classifier_of(self.start)) if is_stage else self.start)
        model = token_classifier.resume(folder, mesh)
        require(
            model.spec.shape.labels == labels, f"{name}.start was trained with other labels than {name} has"
        )
        return model, token_classifier.base_of(folder)
