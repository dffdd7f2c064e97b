"""Teaches the model to imitate rewrites, and in other roles attacks and judgements."""

import dataclasses
import logging

import numpy as np

from anon_jax.anonymization import rewriter, sft_examples
from anon_jax.anonymization.sft_examples import SftExample
from anon_jax.data.records import Record, identity, unseen
from anon_jax.errors import require, require_choice
from anon_jax.experiment.dp.budgeting import Spend
from anon_jax.experiment.graph import Graph, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages.private import PrivateTraining
from anon_jax.experiment.stages.training import TrainingStage, fingerprint, interleave
from anon_jax.inference import scorer
from anon_jax.models.model import Model
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example
from anon_jax.training import loop, sft

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SftStage(TrainingStage, PrivateTraining):
    roles: tuple[str, ...] = ()  # What each of `data` teaches. Empty is "rewrite" for all.
    more_data: tuple[str, ...] = ()  # Further data sets or files, pooled with each of `data` in its role.
    screen: bool = False  # Drop pairs whose rewrite invents, strays, or keeps a stated age, job or status.
    skip_long: bool = False  # Leave out examples above `max_length`, instead of refusing them.
    samples: int = 8  # Validation texts to rewrite at each validation.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.roles) in (0, len(self.data)), "give one role for each of data, or none")
        for role in self.roles:
            require_choice("role", role, sft_examples.ROLES)

    def is_private(self, settings: Settings) -> bool:
        privacy = settings.privacy
        return privacy.is_on and (not privacy.data or privacy.data in self._read())

    def spend(self, settings: Settings) -> Spend | None:
        if not self.is_private(settings):
            return None
        privacy, read = settings.privacy, {*self._read()}
        require(
            len(read) == 1 and len({*self.weights} - {0}) < 2 and not read & {*settings.stages},
            "a private SFT stage reads one data set or file, with equal weights;"
            " give other data a stage of its own",
        )
        require(privacy.user_column in ("", "author"), "an SFT stage finds its users in the column 'author'")
        return self.sgd_spend(privacy)

    def declare(self, earlier: Graph, name: str) -> Node:
        splits: tuple[str, ...]
        if self.spend(earlier.settings):
            splits, use = ("train",), Use.NOISED
        else:
            splits, use = ("train", "validation"), Use.OPEN
        return Node(
            reads=tuple(earlier.records(source, splits, use) for source in self._read()),
            loads=(earlier.latest,),
            produces=(Product.MODEL,),
        )

    def check(self, run: Run, name: str) -> None:
        if run.protection.is_private(name):
            source = self._sources()[0][0]
            for record in run.records(source, "train") if run.settings.privacy.user_column else ():
                require(
                    record.author, f"{record.origin or source}: no 'author', which is the unit of privacy"
                )
        super().check(run, name)
        for source in {*self.more_data} - {*run.graph.producers(Product.MEMORY)}:
            require(run.records(source, "train"), f"{source} has no training rows")
        for source, role in self._sources():
            if source in self.known(run) and role == "rewrite":
                require_rewrites(run, source)

    def run(self, run: Run, name: str) -> None:
        policy, template = self.policy(run), run.settings.anonymizer
        distillation = sft_examples.Distillation(template, self.screen)

        def taught(records: list[Record], role: str) -> list[SftExample]:
            found = [
                sft_example
                for record in records
                for sft_example in sft_examples.ROLES[role](distillation, record)
            ]
            return [x for x in found if not self.skip_long or self.tokens(policy, x) <= self.max_length]

        if run.protection.is_private(name):
            units: dict[object, list[Example]] = {}
            for index, record in enumerate(run.records(self._sources()[0][0], "train")):
                unit = units.setdefault(
                    identity(record.author) if run.settings.privacy.user_column else index, []
                )
                unit += [
                    self.example(policy, x) for _, role in self._sources() for x in taught([record], role)
                ]
            require(any(units.values()), f"{name}: the roles, screen and skip_long leave no example")
            self.save(run, name, self.train_units(run, name, policy, [*units.values()]))
            return

        sets, more = [], [record for source in self.more_data for record in run.records(source, "train")]
        for source, role in self._sources():
            found = sft_examples.balanced(
                taught([*run.records(source, "train"), *more], role), template.terse
            )
            require(found, f"{source} has no example for the role {role}, or screen and skip_long leave none")
            drawn = sft_examples.together(found, role, template)
            sets.append([[self.example(policy, x) for x in group] for group in drawn])
            _log.info("%s: %d examples to %s from %s", name, len(found), role, source)
        kept = [
            (role, taught(unseen(self.held_out(run, source), more), role)) for source, role in self._sources()
        ]
        held_out = interleave([found for _, found in kept], self.validation_size)
        groups = [[self.example(policy, sft_example)] for sft_example in held_out]
        rewritten = interleave([found for role, found in kept if role in ("rewrite", "refine")], self.samples)
        texts = [sft_example.prompt[-1]["content"] for sft_example in rewritten]
        run.workdir.pin_data(name, fingerprint([[x for group in found for x in group] for found in sets]))

        def validate(model: Model) -> loop.Validation:
            loss = -np.concatenate(scorer.score(model, groups, policy.batching)).mean()
            rewrites = rewriter.rewrite(dataclasses.replace(policy, model=model), template, texts)
            rows = [
                {"text": t, "rewrite": r.text, "withheld": r.reason}
                for t, r in zip(texts, rewrites, strict=True)
            ]
            return loop.Validation({"loss": float(loss)}, rows)

        mixture = Mixture(sets, [weight for weight in self.weights if weight], run.settings.seed)
        batches, directory = (
            sft.group_batches(mixture, self.batch_size, policy.batching),
            run.workdir.path / name,
        )
        trained = loop.train(policy.model, batches, self, directory, validate=validate if groups else None)
        self.save(run, name, trained)

    def _read(self) -> list[str]:
        return [*(source for source, _ in self._sources()), *self.more_data]

    def _sources(self) -> list[tuple[str, str]]:
        """Without those of weight 0, so that one override can ablate a role."""
        roles = self.roles or ("rewrite",) * len(self.data)
        return [
            pair
            for i, pair in enumerate(zip(self.data, roles, strict=True))
            if self.weights[i : i + 1] != (0,)
        ]


def require_rewrites(run: Run, source: str) -> None:
    for record in run.records(source, "train"):
        require(record.rewrite or record.rounds, f"{record.origin or source}: no 'rewrite' to learn from")
