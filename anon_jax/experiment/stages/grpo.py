"""Improves the model against a frozen attacker. It needs the authors' true attributes, and no rewrites."""

import dataclasses
import logging

from anon_jax.anonymization import pieces, rewards
from anon_jax.anonymization.attacker import OptionAttacker
from anon_jax.anonymization.attributes import Candidates
from anon_jax.data.batching import Mixture
from anon_jax.data.packing import Example
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.errors import require, require_choice
from anon_jax.experiment import loading
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.sft import require_rewrites
from anon_jax.experiment.stages.training import TrainingStage, fingerprint, interleave
from anon_jax.inference.local import LocalModel
from anon_jax.models.model import Model
from anon_jax.training import grpo, loop

_log = logging.getLogger(__name__)
_SCREEN_CHUNK = 64


@dataclasses.dataclass(frozen=True)
class GrpoStage(TrainingStage, grpo.Grpo):
    reward: rewards.RewardSettings = dataclasses.field(default_factory=rewards.RewardSettings)
    attributes: tuple[str, ...] = ATTRIBUTES  # The ones that the reward asks about.
    min_leakage: float = 0.0  # Above 0, train only on pieces that leak this much to the reward's attacker.
    max_words: int = 0  # Above 0, leave out longer pieces. A step takes as long as its longest reply.
    limit: int = 0  # Pieces from each data set. 0 takes all.
    anchor_data: tuple[str, ...] = ()  # Rewrites for the SFT anchor.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.min_leakage <= 1, "min_leakage must be from 0 to 1")
        require(min(self.limit, self.max_words) >= 0, "limit and max_words must be 0 or more")
        has_anchor = bool(self.anchor_start or self.anchor_end)
        require(has_anchor == bool(self.anchor_data), "set anchor_data and an anchor weight together")
        for name in self.attributes:
            require_choice("attribute", name, ATTRIBUTES)

    def check(self, run: Run, name: str) -> None:
        super().check(run, name)
        if self.reward.attacker:
            loading.examine(self.reward.attacker)
        if "similarity" in self.reward.terms:
            loading.encoder_shape(self.reward.encoder)
        run.reward_attackers.append(self.reward.attacker or run.start)
        labelled = any(
            set(r.leaks) & set(self.attributes) for s in self.data for r in run.records(s, "train")
        )
        require(
            labelled or "privacy" not in self.reward.terms,
            f"{name}: the privacy reward needs rows with a 'profile'",
        )
        for source in self.anchor_data:
            require_rewrites(run, source)
            run.trained_on += run.records(source, "train")

    def run(self, run: Run, name: str) -> None:
        policy, seed = self.policy(run), run.settings.seed
        attacker = OptionAttacker(run.loader.language_model(self.reward.attacker or run.start))
        records = [run.records(source, "train") for source in self.data]
        answers = Candidates([record for found in records for record in found])
        task = rewards.Anonymization(
            run.settings.anonymizer,
            policy,
            attacker,
            answers,
            self.reward,
            lambda *texts: run.loader.encoder(self.reward.encoder).similarity(*texts),
        )
        sets = [self._pieces(found, task, policy, self.limit) for found in records]
        for source, found in zip(self.data, sets, strict=True):
            require(found, f"min_leakage and max_words leave no piece of {source} to train on")
            _log.info("%s: %d prompts from %s", name, len(found), source)
        anchors = [self._anchors(run, source, policy) for source in self.anchor_data]
        labels = [[(r.text, r.leaks, sorted(r.profile.items())) for r in found] for found in records]
        run.workdir.pin_data(name, fingerprint([labels, anchors]))

        size = self.validation_size if self.validate_every else 0
        candidates = [
            self._pieces(self.held_out(run, source), task, policy, size) for source in self.data if size
        ]
        held_out = interleave(candidates, size)

        def validate(model: Model) -> loop.Validation:
            replies = dataclasses.replace(policy, model=model).generate(
                [task.prompt(piece) for piece in held_out],
                max_new_tokens=[min(task.token_limit(piece), self.max_new_tokens) for piece in held_out],
            )
            earned = task.rewards(held_out, replies, seed)
            rows = [
                {"text": piece.text, "rewrite": reply.text, "reward": float(reward)}
                for piece, reply, reward in zip(held_out, replies, earned.total, strict=True)
            ]
            return loop.Validation({"reward": float(earned.total.mean())} | earned.metrics, rows)

        mixture = Mixture(sets, self.weights, seed)
        trained = loop.train(
            policy.model,
            grpo.batches(mixture, task, policy, self, seed, Mixture(anchors, (), seed) if anchors else None),
            self,
            run.workdir.path / name,
            validate=validate if held_out else None,
            updates_per_step=self.updates_per_step,
        )
        self.save(run, name, trained)

    def _pieces(
        self, records: list[Record], task: rewards.Anonymization, policy: LocalModel, limit: int
    ) -> list[Record]:
        """Pieces inherit their text's labels. Screening keeps the labels that show in the piece itself."""
        found = [
            dataclasses.replace(piece, leaks=tuple(name for name in piece.leaks if name in self.attributes))
            for record in records
            for piece in pieces.split_texts(record, task.style.piece_words)
            if not 0 < self.max_words < len(piece.text.split())
        ]
        for piece in found:
            reply = min(task.token_limit(piece), self.max_new_tokens)
            tokens = len(policy.tokenizer.encode(task.prompt(piece))) + reply
            self.require_fits(piece, tokens, policy.model.spec.arch.context)
        if not self.min_leakage:
            return found[: limit or None]
        found, kept = [piece for piece in found if piece.leaks], []
        for start in range(0, len(found), _SCREEN_CHUNK):
            chunk = found[start : start + _SCREEN_CHUNK]
            measured = rewards.leakage(chunk, [piece.text for piece in chunk], task.context(seed=0))
            for piece, leakage in zip(chunk, measured, strict=True):
                if leaks := tuple(name for name, value in leakage.items() if value >= self.min_leakage):
                    kept.append(dataclasses.replace(piece, leaks=leaks))
            if limit and len(kept) >= limit:
                break
        return kept[: limit or None]

    def _anchors(self, run: Run, source: str, policy: LocalModel) -> list[Example]:
        size, context = run.settings.anonymizer.piece_words, policy.model.spec.arch.context
        pairs = [pair for record in run.records(source, "train") for pair in pieces.split_pair(record, size)]
        return [self.example(run, policy.tokenizer, pair, context) for pair in pairs]
