"""Supervised fine-tuning: cross-entropy on the reply, its end-of-turn token included."""

from collections.abc import Sequence

from anon_jax.inference import scorer
from anon_jax.inference.batching import Batching
from anon_jax.models import costs
from anon_jax.models.model import Model
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example, Rows
from anon_jax.training import losses
from anon_jax.training.gradients import Batch, LossTerm
from anon_jax.training.loop import BatchSource


def objective(model: Model, rows: Rows) -> dict[str, losses.Mean]:
    return {"loss": losses.sft(scorer.log_probs(model, rows), rows.mask)}


def term(examples: Sequence[Example], model: Model, batching: Batching, weight: float = 1.0) -> LossTerm:
    return _term([[example] for example in examples], model, batching, weight)


def _term(groups: Sequence[Sequence[Example]], model: Model, batching: Batching, weight: float) -> LossTerm:
    merged = batching.merge(groups, model.spec.mesh)
    rows = [microbatch.rows for microbatch in batching.pack(merged, model.spec.mesh)]
    return LossTerm(objective, rows, weight, sum(costs.row_flops(model.spec, r, backward=True) for r in rows))


def batches(examples: Mixture[Example], batch_size: int, batching: Batching) -> BatchSource:
    return lambda step, model: _batch([[x] for x in examples.batch(step, batch_size)], model, batching)


def group_batches(groups: Mixture[list[Example]], batch_size: int, batching: Batching) -> BatchSource:
    """`batch_size` counts groups. A group's examples share their prefix."""
    return lambda step, model: _batch(groups.batch(step, batch_size), model, batching)


def _batch(groups: Sequence[Sequence[Example]], model: Model, batching: Batching) -> Batch:
    tokens = sum(len(example.prompt) + len(example.target) for group in groups for example in group)
    return Batch([_term(groups, model, batching, 1.0)], {"tokens": tokens})
