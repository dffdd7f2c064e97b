"""Anchored RL, in two stages that read no private data: best-of-N anchors, and then PPO or GRPO."""

import dataclasses

from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.experiment.graph import Graph, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.actg_arl import label
from anon_jax.experiment.stages.synthesis import synthesize
from anon_jax.experiment.stages.training import ModelStage
from anon_jax.runtime import hosts, storage
from anon_jax.synthesis.control import Control
from anon_jax.synthesis.generator import Generator, SamplingSettings
from anon_jax.tokens.mixtures import Mixture
from anon_jax.training import grpo, loop, ppo

_ANCHORS = "anchors.jsonl"


@dataclasses.dataclass(frozen=True)
class AnchorsStage(SamplingSettings):
    count: int = 500  # Feature rows.
    best_of: int = 8  # Samples for each row, of which the best is kept.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(min(self.count, self.best_of) > 0, "count and best_of must be positive")

    def declare(self, earlier: Graph, name: str) -> Node:
        extractor = label.reader_load(earlier, earlier.settings.corpus.extractor)
        return Node(
            reads=(), loads=(earlier.latest, extractor), produces=(Product.ANCHORS,), ignores=("anonymizer",)
        )

    def check(self, run: Run, name: str) -> None:
        _check_control(run, name)

    def run(self, run: Run, name: str) -> None:
        task, model, seed = _control(run), run.models.local_model(run.latest), run.settings.seed
        best = task.anchors(
            model, task.generator.rows(self.count, [seed, 1]), self.best_of, self, (seed + 1) % 2**32
        )
        rows = [{"features": features, "text": text} for features, text in best]
        hosts.lead(lambda: storage.write(run.workdir.path / name / _ANCHORS, storage.as_lines(rows)))

    def summary(self, run: Run, name: str) -> str:
        return ""


@dataclasses.dataclass(frozen=True)
class SteerStage(ModelStage, grpo.Grpo):
    """With both anchor weights at 0, it is plain RL."""

    def declare(self, earlier: Graph, name: str) -> Node:
        is_anchored = self.anchor_start or self.anchor_end
        return Node(
            reads=(earlier.last(Product.ANCHORS, Use.OPEN, name, "anchors"),) if is_anchored else (),
            loads=(earlier.latest, label.reader_load(earlier, earlier.settings.corpus.extractor)),
            produces=(Product.MODEL,),
            ignores=("anonymizer",),
        )

    def check(self, run: Run, name: str) -> None:
        _check_control(run, name)

    def run(self, run: Run, name: str) -> None:
        task, policy, seed = _control(run), self.policy(run), run.settings.seed
        made, anchors = task.generator, None
        if self.anchor_start or self.anchor_end:
            rows = storage.read_lines(run.workdir.folder(run.last(Product.ANCHORS)) / _ANCHORS)
            require(rows, f"{name}: no sample followed its features, so there is no anchor")
            anchors = Mixture(
                [[made.example(policy.tokenizer, r["features"], r["text"]) for r in rows]], (), seed
            )
        prompts = Mixture([made.rows(self.steps * self.batch_size, [seed, 2])], (), seed)
        trained = loop.train(
            ppo.with_head(policy.model, self.beta) if self.algorithm == "ppo" else policy.model,
            grpo.batches(prompts, task, policy, self, seed, anchors),
            self,
            run.workdir.path / name,
            updates_per_step=self.updates_per_step,
        )
        self.save(run, name, trained, made.save)


def _check_control(run: Run, name: str) -> None:
    if start := synthesize.starting_generator(run, name):
        fields = start.schema
    else:
        require(run.settings.corpus.features == "schema", f"{name} needs corpus.features=schema")
        fields = label.given_schema(run)
    require(
        any(f.scored for f in fields) or not (fields or start), f"{name} needs a field that the text shows"
    )


def _control(run: Run) -> Control:
    return Control(
        Generator.load(loading.folder_of(run.latest)), label.reader(run, run.settings.corpus.extractor)
    )
