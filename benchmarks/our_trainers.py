"""anon_jax's trainers, at their default settings."""

import dataclasses
import functools
import queue
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from etils import epath

from anon_jax.inference.language_model import Completion
from anon_jax.inference.local import LocalModel
from anon_jax.models.architecture import Lora
from anon_jax.models.model import Model
from anon_jax.privacy.randomness import Entropy
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example
from anon_jax.training import dpsgd, loop
from anon_jax.training import grpo as grpo_method
from anon_jax.training import sft as sft_method
from anon_jax.training.gradients import Batch
from anon_jax.training.optimizer import Optimization
from benchmarks import ours, stepping, work
from benchmarks.work import Result, Round, Text, Work

# The loop's validation hook tells us that a step has ended.
_STEPS: dict[str, Any] = {"steps": 10**6, "checkpoint_every": 10**6, "validate_every": 1, "warmup": 0.0}


def sft(job: Work) -> Round:
    policy = _policy(job)

    def batch(texts: list[Text], step: int, model: Model) -> tuple[Batch, int]:
        tokenizer = policy.tokenizer
        examples = [
            Example(tokenizer.encode(t.prompt), tokenizer.encode_reply(t.prompt, t.rewrite)) for t in texts
        ]
        made = sft_method.batches(Mixture([examples]), len(texts), policy.batching)(0, model)
        return made, int(made.metrics["tokens"])

    return _train(policy, batch, Optimization(learning_rate=work.LEARNING_RATE, **_STEPS))


def dp(job: Work, private: bool = True) -> Round:
    """Every text of the round is in the step, so that all sides do the same work."""
    policy, clipping, noise = _policy(job), dpsgd.Clipping(), dpsgd.Noise(1.0, 1.0, Entropy())

    def batch(texts: list[Text], step: int, model: Model) -> tuple[Batch, int]:
        encode, reply = policy.tokenizer.encode, policy.tokenizer.encode_reply
        examples = [Example(encode(t.prompt), reply(t.prompt, t.rewrite)) for t in texts]
        source = (
            dpsgd.batches([[example] for example in examples], clipping, noise, policy.batching)
            if private
            else sft_method.batches(Mixture([examples]), len(texts), policy.batching)
        )
        work_done = sft_method.term(examples, model, policy.batching).flops  # Without padding, on both sides.
        made = source(0, model)
        terms = [term._replace(flops=work_done) for term in made.terms]
        return Batch(terms), sum(len(example.prompt) + len(example.target) for example in examples)

    rule = functools.partial(dpsgd.private_gradient, clipping=clipping, noise=noise, divisor=work.DP_BATCH)
    settings = Optimization(learning_rate=work.LEARNING_RATE, **_STEPS)
    return _train(policy, batch, settings, **{"gradient_rule": rule} if private else {})


class _Task:
    def prompt(self, item: Text) -> work.Chat:
        return item.prompt

    def token_limit(self, item: Text) -> int:
        return item.limit

    def rewards(self, items: Sequence[Text], replies: Sequence[Completion], seed: int) -> grpo_method.Rewards:
        values = [work.overlap(item.original, reply.text) for item, reply in zip(items, replies, strict=True)]
        return grpo_method.Rewards(np.array([values]), np.ones(1), {})


def grpo(job: Work) -> Round:
    policy = _policy(job)
    settings = grpo_method.Grpo(
        batch_size=1, group_size=work.GROUP_SIZE, beta=work.BETA, learning_rate=work.LEARNING_RATE, **_STEPS
    )
    settings = dataclasses.replace(settings, variant="grpo", standardize=True)  # As the peers are set.
    settings = dataclasses.replace(settings, max_new_tokens=max(t.limit for r in job.rounds for t in r))

    def batch(texts: list[Text], step: int, model: Model) -> tuple[Batch, int]:
        made = grpo_method.batches(Mixture([texts]), _Task(), policy, settings, seed=0)(step, model)
        return made, round(made.metrics["reply_tokens"] * work.GROUP_SIZE)

    return _train(policy, batch, settings)


def _policy(job: Work) -> LocalModel:
    loaded = ours.load(job)
    return dataclasses.replace(loaded, model=loaded.model.with_lora(Lora(work.LORA_RANK, work.LORA_ALPHA), 0))


def _train(
    policy: LocalModel,
    batch: Callable[[list[Text], int, Model], tuple[Batch, int]],
    settings: Optimization,
    **options: Any,
) -> Round:
    """The product's own loop, held between steps."""

    def trainer(inbox: queue.Queue, outbox: queue.Queue) -> None:
        results = []

        def source(step: int, model: Model) -> Batch:
            made, tokens = batch(inbox.get(), step, model)
            results.append(Result(tokens, flops=made.flops + sum(term.flops for term in made.terms)))
            return made

        def step_ended(model: Model) -> loop.Validation:
            jax.block_until_ready(model)
            if results:
                outbox.put(results.pop())
            return loop.Validation({}, [])

        with tempfile.TemporaryDirectory() as folder:
            loop.train(policy.model, source, settings, epath.Path(folder), validate=step_ended, **options)

    return stepping.on_demand(trainer)
