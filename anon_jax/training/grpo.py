"""GRPO: sample a group of replies to each prompt, and move towards those that beat their group."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

import numpy as np

from anon_jax.errors import require, require_choice
from anon_jax.inference import scorer
from anon_jax.inference.language_model import Completion
from anon_jax.inference.local import LocalModel
from anon_jax.inference.sampling import Sampling
from anon_jax.models import costs, sharding
from anon_jax.models.model import Model
from anon_jax.runtime import hosts
from anon_jax.tokens.chat import Prompt
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example, Rows
from anon_jax.training import losses, ppo, sft
from anon_jax.training.gradients import Batch, LossTerm
from anon_jax.training.loop import BatchSource
from anon_jax.training.optimizer import Optimization
from anon_jax.training.ppo import Ppo

Item = TypeVar("Item", contravariant=True)


@dataclasses.dataclass(frozen=True)
class Grpo(Optimization):
    algorithm: str = "grpo"  # Or "ppo", which learns a baseline instead of taking the group's mean.
    group_size: int = 8  # Replies to a prompt.
    variant: str = "dapo"  # How the loss is averaged: dapo, grpo, gspo or dr_grpo.
    beta: float = 0.004  # The weight of the KL to the stage's starting model.
    clip_low: float = 0.2  # The probability ratio is clipped at 1 less this.
    clip_high: float = 0.2  # The probability ratio is clipped at 1 plus this.
    # Divide advantages by their group's deviation; dr_grpo never does. A group in which only utility varies
    # then pushes as hard as one in which a reply hid something, which can teach an anonymizer to copy.
    standardize: bool = False
    combine: str = "sum"  # sum: add the rewards, then standardize. each: standardize each, then add.
    updates_per_step: int = 1  # Optimizer updates on each rollout.
    drop_cut_off: bool = False  # Leave replies that hit the token limit out of the loss.
    max_new_tokens: int = 256  # In a rollout.
    temperature: float = 1.0  # Of rollouts.
    top_k: int = 0  # Of rollouts. 0 keeps every token.
    top_p: float = 1.0  # Of rollouts.
    anchor_start: float = 0.0  # The weight of an added SFT loss, which moves linearly to `anchor_end`.
    anchor_end: float = 0.0  # That weight at the last step.
    ppo: Ppo = dataclasses.field(default_factory=Ppo)

    def __post_init__(self) -> None:
        super().__post_init__()
        Sampling(self.temperature, self.top_k, self.top_p)
        require(self.temperature > 0, "temperature must be above 0, or a group's replies are all alike")
        require_choice("algorithm", self.algorithm, ["grpo", "ppo"])
        require(self.group_size > (self.algorithm == "grpo"), "group_size must be at least 2, or 1 for ppo")
        for name in ("updates_per_step", "max_new_tokens"):
            require(getattr(self, name) > 0, f"{name} must be positive")
        for name in ("beta", "clip_low", "clip_high", "anchor_start", "anchor_end"):
            require(getattr(self, name) >= 0, f"{name} must be 0 or more")
        require_choice("variant", self.variant, losses.VARIANTS)
        require_choice("combine", self.combine, ["sum", "each"])


class Rewards(NamedTuple):
    values: np.ndarray  # [terms, replies]
    weights: np.ndarray  # [terms]
    metrics: dict[str, float]

    @property
    def total(self) -> np.ndarray:
        return (self.weights[:, None] * self.values).sum(0)


class Environment(Protocol[Item]):
    """A task, as GRPO sees it."""

    def prompt(self, item: Item) -> Prompt: ...

    def token_limit(self, item: Item) -> int: ...

    def rewards(self, items: Sequence[Item], replies: Sequence[Completion], seed: int) -> Rewards:
        """Judges `replies[i]` as an answer to `items[i]`."""


class GrpoMicrobatch(NamedTuple):
    rows: Rows
    old_log_probs: Any
    reference_log_probs: Any
    advantages: Any


@dataclasses.dataclass(frozen=True)
class GrpoObjective:
    settings: Grpo

    def __call__(self, model: Model, batch: GrpoMicrobatch) -> dict[str, losses.Mean]:
        settings = self.settings
        return losses.grpo(
            scorer.log_probs(model, batch.rows, settings.temperature),
            batch.old_log_probs,
            batch.reference_log_probs,
            batch.advantages,
            batch.rows.mask,
            batch.rows.sequence,
            variant=settings.variant,
            clip_low=settings.clip_low,
            clip_high=settings.clip_high,
            beta=settings.beta,
            max_length=settings.max_new_tokens,
        )


def advantages(rewards: Rewards, settings: Grpo) -> np.ndarray:
    """[groups, group_size]"""
    standardize = settings.standardize and settings.variant != "dr_grpo"
    if settings.combine == "sum":
        return losses.group_advantages(rewards.total.reshape(-1, settings.group_size), standardize)
    each = losses.group_advantages(
        rewards.values.reshape(len(rewards.values), -1, settings.group_size), standardize
    )
    return np.tensordot(rewards.weights, each, 1)


def term(
    prompts: Sequence[Prompt],
    replies: Sequence[Completion],
    advantages: np.ndarray,
    reference: LocalModel,
    settings: Grpo,
) -> LossTerm:
    """Packs a rollout. A group's prompt, and any opening that its replies share, is computed once."""
    model, (kept, groups) = reference.model, _groups(prompts, replies, reference, settings)
    microbatches, flops = [], 0.0
    for packed in reference.batching.pack(groups, model.spec.mesh):
        rows = sharding.shard_batch(packed.rows, model.spec.mesh)
        old = packed.spread([replies[i].log_probs for i in kept])
        anchor = scorer.log_probs(model, rows, settings.temperature) if settings.beta else old
        microbatches.append(GrpoMicrobatch(packed.rows, old, anchor, packed.spread(advantages.ravel()[kept])))
        flops += costs.row_flops(model.spec, packed.rows, backward=True)
    return LossTerm(GrpoObjective(settings), microbatches, flops=flops)


def _groups(
    prompts: Sequence[Prompt], replies: Sequence[Completion], reference: LocalModel, settings: Grpo
) -> tuple[list[int], list[list[Example]]]:
    """The replies that count, by index and as examples."""
    kept = [i for i, reply in enumerate(replies) if reply.finished or not settings.drop_cut_off]
    encoded = [reference.tokenizer.encode(prompt) for prompt in prompts]
    groups: list[list[Example]] = [[] for _ in prompts]
    for i in kept:
        groups[i // settings.group_size].append(Example(encoded[i // settings.group_size], replies[i].tokens))
    return kept, groups


def _batch(
    prompts: Sequence[Prompt],
    replies: Sequence[Completion],
    rewards: Rewards,
    model: Model,
    reference: LocalModel,
    settings: Grpo,
) -> Batch:
    if settings.algorithm == "ppo":
        kept, groups = _groups(prompts, replies, reference, settings)
        objective = ppo.PpoObjective(
            settings.ppo, settings.temperature, (settings.clip_low, settings.clip_high)
        )
        return ppo.batch(groups, rewards.total[kept], model, reference, objective)
    gains = advantages(rewards, settings)
    made = term(prompts, replies, gains, reference, settings)
    # The rollout and the reference each need the tokens that the update does. Rewards do not count.
    forward = sum(costs.row_flops(model.spec, batch.rows) for batch in made.microbatches)
    return Batch(
        [made], {"equal_groups": float((gains == 0).all(-1).mean())}, forward * (1 + bool(settings.beta))
    )


def batches(
    items: Mixture[Any],
    environment: Environment[Any],
    reference: LocalModel,
    settings: Grpo,
    seed: int,
    anchors: Mixture[Example] | None = None,
) -> BatchSource:
    def source(step: int, model: Model) -> Batch:
        chosen = items.batch(step, settings.batch_size)
        prompts = [environment.prompt(item) for item in chosen]
        step_seed = int(np.random.SeedSequence([seed, step]).generate_state(1)[0])
        replies = dataclasses.replace(reference, model=model.without_extras()).generate(
            prompts,
            max_new_tokens=[min(environment.token_limit(item), settings.max_new_tokens) for item in chosen],
            temperature=settings.temperature,
            top_k=settings.top_k,
            top_p=settings.top_p,
            samples=settings.group_size,
            seed=step_seed,
        )
        repeated = [item for item in chosen for _ in range(settings.group_size)]
        rewards = hosts.agree(environment.rewards(repeated, replies, step_seed))  # A user's term may vary.
        batch = _batch(prompts, replies, rewards, model, reference, settings)
        terms = list(batch.terms)
        metrics = (
            batch.metrics
            | rewards.metrics
            | {
                "reward": float(rewards.total.mean()),
                "reply_tokens": float(np.mean([len(reply.tokens) for reply in replies])),
                "cut_off": float(np.mean([not reply.finished for reply in replies])),
            }
        )
        if anchors:
            weight = np.interp(
                step, [0, max(1, settings.steps - 1)], [settings.anchor_start, settings.anchor_end]
            )
            metrics["anchor_weight"] = float(weight)
            terms.append(
                sft.term(anchors.batch(step, settings.batch_size), model, reference.batching, float(weight))
            )
        return dataclasses.replace(batch, terms=terms, metrics=metrics)

    return source
