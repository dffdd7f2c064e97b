"""DPO on drafts with verdicts or, as SEAL's second stage, on the rounds of one trajectory."""

import dataclasses
import logging

from anon_jax.anonymization import verdicts
from anon_jax.anonymization.methods import seal
from anon_jax.anonymization.sft_examples import SftExample
from anon_jax.data.records import Record
from anon_jax.errors import require
from anon_jax.experiment.graph import Graph, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.training import TrainingStage, fingerprint
from anon_jax.inference.local import LocalModel
from anon_jax.tokens.mixtures import Mixture
from anon_jax.training import dpo, loop

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class DpoStage(TrainingStage):
    beta: float = 0.1  # How close the model stays to the one that the stage began with.
    sft_weight: float = 0.0  # Of the chosen reply's likelihood, which DPO alone may let fall.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.beta > 0, "beta must be above 0")
        require(self.sft_weight >= 0, "sft_weight must be 0 or more")

    def declare(self, earlier: Graph, name: str) -> Node:
        return Node(
            reads=tuple(earlier.records(source, ("train",), Use.OPEN) for source in self.data),
            loads=(earlier.latest,),
            produces=(Product.MODEL,),
        )

    def check(self, run: Run, name: str) -> None:
        super().check(run, name)
        for source in self.known(run):
            require(any(map(_preferences, run.records(source, "train"))), _no_pairs(source))

    def run(self, run: Run, name: str) -> None:
        policy, sets = self.policy(run), []
        for source in self.data:
            pairs = [[p] for record in run.records(source, "train") for p in self._pairs(run, policy, record)]
            require(pairs, _no_pairs(source))
            _log.info("%s: %d pairs from %s", name, len(pairs), source)
            sets.append(pairs)
        run.workdir.pin_data(name, fingerprint(sets))
        batches = dpo.batches(
            Mixture(sets, self.weights, run.settings.seed),
            self.batch_size,
            self.beta,
            policy,
            self.sft_weight,
        )
        self.save(run, name, loop.train(policy.model, batches, self, run.workdir.path / name))

    def _pairs(self, run: Run, policy: LocalModel, record: Record) -> list[dpo.Pair]:
        template, pairs = run.settings.anonymizer, []
        findings = record.rounds[0].findings if record.rounds and template.method != "rewrite" else None
        asked = template.prompt(record.text, template.notes(findings or ()))
        for both in _preferences(record):
            chosen, rejected = (self.example(policy, SftExample(asked, text, record.origin)) for text in both)
            pairs.append(dpo.Pair(chosen, rejected))
        return pairs


def _preferences(record: Record) -> list[tuple[str, str]]:
    if "verdicts" in record.details:
        return verdicts.preferences(record)
    return [(chosen.text, rejected.text) for chosen, rejected in seal.preferences(record)]


def _no_pairs(source: str) -> str:
    return (
        f"{source} has no two attacked and judged rounds of which one is more private and no less useful,"
        " and no verdicts on a good and a bad draft"
    )
