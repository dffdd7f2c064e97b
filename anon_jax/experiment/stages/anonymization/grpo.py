"""Improves the model against a frozen attacker. It needs no rewrites."""

import dataclasses
import logging

from anon_jax.anonymization import pieces, sft_examples
from anon_jax.anonymization.attackers.free_form import SURE_AT_FIRST, FreeFormAttacker, Question
from anon_jax.anonymization.attributes import Candidates
from anon_jax.anonymization.environment import Anonymization
from anon_jax.anonymization.methods.base import LATEST
from anon_jax.anonymization.rewards.base import RewardContext
from anon_jax.anonymization.tasks import base as tasks
from anon_jax.data.records import ATTRIBUTES, Record, Round
from anon_jax.errors import require, require_choice
from anon_jax.experiment.graph import Graph, Node, Product, Role, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.sections import RewardTermSection
from anon_jax.experiment.stages.anonymization import declaring
from anon_jax.experiment.stages.anonymization.reward import Reward
from anon_jax.experiment.stages.anonymization.sft import require_rewrites
from anon_jax.experiment.stages.training import TrainingStage, fingerprint, interleave
from anon_jax.inference.local import LocalModel
from anon_jax.models.model import Model
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example
from anon_jax.training import grpo, loop, ppo

_log = logging.getLogger(__name__)
_SCREEN_CHUNK = 64


@dataclasses.dataclass(frozen=True)
class GrpoStage(TrainingStage, grpo.Grpo):
    reward: Reward = dataclasses.field(default_factory=Reward)
    attributes: tuple[str, ...] = ATTRIBUTES  # The ones that the reward asks about.
    min_leakage: float = 0.0  # Above 0, train only on pieces that leak this much to the reward's attacker.
    max_words: int = 0  # Above 0, leave out longer pieces. A step takes as long as its longest reply.
    limit: int = 0  # Pieces from each data set. 0 takes all.
    anchor_data: tuple[str, ...] = ()  # Examples for the SFT anchor.
    anchor_roles: tuple[str, ...] = ()  # What each of `anchor_data` teaches. Empty is "rewrite" for all.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(0 <= self.min_leakage <= 1, "min_leakage must be from 0 to 1")
        require(min(self.limit, self.max_words) >= 0, "limit and max_words must be 0 or more")
        has_anchor = bool(self.anchor_start or self.anchor_end)
        require(has_anchor == bool(self.anchor_data), "set anchor_data and an anchor weight together")
        require(
            len(self.anchor_roles) in (0, len(self.anchor_data)),
            "give one of anchor_roles for each of anchor_data, or none",
        )
        for role in self.anchor_roles:
            require_choice("role", role, sft_examples.ROLES)
        for name in self.attributes:
            require_choice("attribute", name, ATTRIBUTES)

    def terms_in_use(self) -> list[RewardTermSection]:
        """Those of the reward, and the one that screens texts."""
        return [*self.reward.terms, self.reward.privacy] if self.min_leakage else list(self.reward.terms)

    def declare(self, earlier: Graph, name: str) -> Node:
        reward = self.reward
        splits = ("train", "validation") if self.validate_every and self.validation_size else ("train",)
        reads = [earlier.records(source, splits, Use.OPEN) for source in self.data]
        reads += [earlier.records(source, ("train",), Use.OPEN) for source in self.anchor_data]
        loads = [earlier.latest]
        for term in self.terms_in_use():
            loads += [x.playing(Role.GIVES_REWARD) for x in declaring.loads(term, earlier, earlier.start)]
        if earlier.settings.anonymizer.method != "rewrite":
            loads.append(earlier.model(reward.critic, earlier.latest))
        if reward.task:
            loads += declaring.rewarding_loads(reward.task, earlier, earlier.start)
        return Node(reads=tuple(reads), loads=tuple(loads), produces=(Product.MODEL,))

    def check(self, run: Run, name: str) -> None:
        super().check(run, name)
        if self.reward.task:
            self._check_task(run, name)
        labelled = any(
            set(r.leaks) & set(self.attributes) for s in self.known(run) for r in run.records(s, "train")
        )
        needs_labels = any(getattr(term.settings, "needs_labels", False) for term in self.reward.terms)
        require(
            labelled or not self.known(run) or not needs_labels,
            f"{name}: the privacy reward needs rows with a 'profile'",
        )
        for source, role in self._anchor_sources():
            if role == "rewrite":
                require_rewrites(run, source)

    def _check_task(self, run: Run, name: str) -> None:
        task = self.reward.task.settings
        require(
            not run.settings.anonymizer.piece_words, "a task scores whole texts: set anonymizer.piece_words=0"
        )
        require(task.data in self.data, f"{name}.data must name the task's data, {task.data}")
        for source in self.known(run):
            tasks.require_details(task, tasks.taken(task, run.records(source, "train")))

    def run(self, run: Run, name: str) -> None:
        policy, seed = self.policy(run), run.settings.seed
        records = [run.records(source, "train") for source in self.data]
        task = self._task(run, policy, Candidates([record for found in records for record in found]))
        sets = [self._pieces(found, task, policy, self.limit) for found in records]
        for source, found in zip(self.data, sets, strict=True):
            require(found, f"min_leakage, max_words and the attack leave no piece of {source} to train on")
            _log.info("%s: %d prompts from %s", name, len(found), source)
        anchors = [self._anchors(run, source, role, policy) for source, role in self._anchor_sources()]
        labels = [
            [(r.text, r.leaks, sorted(r.profile.items()), r.details) for r in found] for found in records
        ]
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
            ppo.with_head(policy.model, self.beta) if self.algorithm == "ppo" else policy.model,
            grpo.batches(mixture, task, policy, self, seed, Mixture(anchors, (), seed) if anchors else None),
            self,
            run.workdir.path / name,
            validate=validate if held_out else None,
            updates_per_step=self.updates_per_step,
        )
        self.save(run, name, trained)

    def _task(self, run: Run, policy: LocalModel, answers: Candidates) -> Anonymization:
        template, reward = run.settings.anonymizer, self.reward
        models = dataclasses.replace(run.models_by_stage(), pending={LATEST: template})
        context = RewardContext(models, template.attributes, candidates=answers, task=reward.task.settings)
        return Anonymization(template, policy, reward.named(), reward.weights, reward, context)

    def _pieces(
        self, records: list[Record], task: Anonymization, policy: LocalModel, limit: int
    ) -> list[Record]:
        """Pieces inherit their text's labels. Screening keeps the labels that show in the piece itself."""
        records = tasks.taken(task.context.task, records) if task.context.task else records
        found = [
            dataclasses.replace(piece, leaks=tuple(name for name in piece.leaks if name in self.attributes))
            for record in records
            for piece in pieces.split_texts(record, task.template.piece_words)
            if not 0 < self.max_words < len(piece.text.split())
        ]
        self._require_fit(found, task, policy)
        if self.min_leakage:
            found = [piece for piece in found if piece.leaks]
        kept: list[Record] = []
        for start in range(0, len(found), _SCREEN_CHUNK):
            chunk = found[start : start + _SCREEN_CHUNK]
            chunk = self._leaking(chunk, task) if self.min_leakage else chunk
            for term in task.terms.values():
                chunk = term.screen(chunk, task.context) if hasattr(term, "screen") else chunk
            kept += (
                chunk
                if task.template.method == "rewrite"
                else _attacked(chunk, task, self.reward.critic or LATEST)
            )
            if limit and len(kept) >= limit:
                break
        self._require_fit([piece for piece in kept if piece.rounds], task, policy)
        return kept[: limit or None]

    def _leaking(self, chunk: list[Record], task: Anonymization) -> list[Record]:
        measured = self.reward.privacy.settings.leakage(chunk, [piece.text for piece in chunk], task.context)
        return [
            dataclasses.replace(piece, leaks=leaks)
            for piece, leakage in zip(chunk, measured, strict=True)
            if (leaks := tuple(name for name, value in leakage.items() if value >= self.min_leakage))
        ]

    def _require_fit(self, found: list[Record], task: Anonymization, policy: LocalModel) -> None:
        for piece in found:
            reply = min(task.token_limit(piece), self.max_new_tokens)
            tokens = len(policy.tokenizer.encode(task.prompt(piece))) + reply
            self.require_fits(piece.origin, tokens, policy.model.spec.arch.context)

    def _anchor_sources(self) -> list[tuple[str, str]]:
        roles = self.anchor_roles or ("rewrite",) * len(self.anchor_data)
        return list(zip(self.anchor_data, roles, strict=True))

    def _anchors(self, run: Run, source: str, role: str, policy: LocalModel) -> list[Example]:
        template = run.settings.anonymizer
        distillation, teach = sft_examples.Distillation(template), sft_examples.ROLES[role]
        found = [x for record in run.records(source, "train") for x in teach(distillation, record)]
        require(found, f"{source} has no example for the role {role}")
        return [self.example(policy, x) for x in sft_examples.balanced(found, template.terse)]


def _attacked(chunk: list[Record], task: Anonymization, critic: str) -> list[Record]:
    """For a model that is shown its own attack. A piece in which that finds nothing is left out."""
    context, template = task.context, task.template
    style = context.models.template(critic)
    forced = template.method == "feedback" and not style.terse
    sure = SURE_AT_FIRST if style.terse else FreeFormAttacker.sure
    attacker = FreeFormAttacker(context.model(critic), style.reasoning, forced, sure)
    found = attacker.infer([Question(piece.text, template.attributes) for piece in chunk])
    return [
        dataclasses.replace(piece, rounds=(Round(piece.text, findings),))
        for piece, findings in zip(chunk, found, strict=True)
        if findings
    ]
