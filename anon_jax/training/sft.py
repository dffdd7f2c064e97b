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
    packed = batching.pack([[example] for example in examples], model.spec.mesh)
    rows = [microbatch.rows for microbatch in packed]
    return LossTerm(objective, rows, weight, sum(costs.row_flops(model.spec, r, backward=True) for r in rows))


def batches(examples: Mixture[Example], batch_size: int, batching: Batching) -> BatchSource:
    def source(step: int, model: Model) -> Batch:
        chosen = examples.batch(step, batch_size)
        tokens = sum(len(example.prompt) + len(example.target) for example in chosen)
        return Batch([term(chosen, model, batching)], {"tokens": tokens})

    return source
