"""Teaches the model to imitate rewrites."""

import dataclasses
import logging

import numpy as np

from anon_jax.anonymization import checks, pieces, rewriter, utility
from anon_jax.data.batching import Mixture
from anon_jax.data.records import Record
from anon_jax.errors import require
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.training import TrainingStage, fingerprint, interleave
from anon_jax.inference import scorer
from anon_jax.models.model import Model
from anon_jax.training import loop, sft

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SftStage(TrainingStage):
    screen: bool = False  # Drop pairs whose rewrite invents, strays, or keeps a stated age, job or status.
    samples: int = 8  # Validation texts to rewrite at each validation.

    def check(self, run: Run, name: str) -> None:
        super().check(run, name)
        for source in self.data:
            require_rewrites(run, source)

    def run(self, run: Run, name: str) -> None:
        policy, style = self.policy(run), run.settings.anonymizer
        context = policy.model.spec.arch.context
        sets = []
        for source in self.data:
            pairs = self._pairs(run, run.records(source, "train"))
            require(pairs, f"screening left no pair of {source} to train on")
            sets.append([self.example(run, policy.tokenizer, pair, context) for pair in pairs])
            _log.info("%s: %d examples from %s", name, len(pairs), source)
        held_out = interleave(
            [self._pairs(run, self.held_out(run, s)) for s in self.data], self.validation_size
        )
        groups = [[self.example(run, policy.tokenizer, pair, context)] for pair in held_out]
        run.workdir.pin_data(name, fingerprint(sets))

        def validate(model: Model) -> loop.Validation:
            loss = -np.concatenate(scorer.score(model, groups, policy.batching)).mean()
            texts = [pair.text for pair in held_out[: max(0, self.samples)]]
            rewrites = rewriter.rewrite(dataclasses.replace(policy, model=model), style, texts)
            rows = [
                {"text": t, "rewrite": r.text, "withheld": r.reason}
                for t, r in zip(texts, rewrites, strict=True)
            ]
            return loop.Validation({"loss": float(loss)}, rows)

        batches = sft.batches(
            Mixture(sets, self.weights, run.settings.seed), self.batch_size, policy.batching
        )
        directory = run.workdir.path / name
        self.save(
            run,
            name,
            loop.train(policy.model, batches, self, directory, validate=validate if groups else None),
        )

    def _pairs(self, run: Run, records: list[Record]) -> list[Record]:
        size = run.settings.anonymizer.piece_words
        pairs = [pair for record in records if record.rewrite for pair in pieces.split_pair(record, size)]
        return [pair for pair in pairs if not self.screen or _is_sound(pair)]


def require_rewrites(run: Run, source: str) -> None:
    for record in run.records(source, "train"):
        require(record.rewrite, f"{record.origin or source}: no 'rewrite' to learn from")


def _is_sound(pair: Record) -> bool:
    rewrite = pair.rewrite or ""
    return (
        utility.rouge1(pair.text, rewrite) >= 0.6
        and len(rewrite.split()) <= 1.2 * len(pair.text.split()) + 2
        and not checks.invents(pair.text, rewrite)
        and not any(checks.survival(pair, rewrite).values())
    )
