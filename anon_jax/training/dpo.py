"""DPO: make the chosen reply of each pair likelier than the rejected one, relative to a reference."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from anon_jax.inference import scorer
from anon_jax.inference.local import LocalModel
from anon_jax.models import costs, sharding
from anon_jax.models.model import Model
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example, Rows
from anon_jax.training import losses
from anon_jax.training.gradients import Batch, LossTerm
from anon_jax.training.loop import BatchSource


class Pair(NamedTuple):
    chosen: Example
    rejected: Example
    margin: float | None = None  # The reference's log p(chosen) - log p(rejected), if it is known.


class DpoMicrobatch(NamedTuple):
    rows: Rows
    reference_log_probs: Any
    signs: Any  # 1 on a chosen reply, and -1 on a rejected one.
    pair: Any  # Which of its row's pairs an entry belongs to.


@dataclasses.dataclass(frozen=True)
class DpoObjective:
    beta: float
    sft_weight: float = 0.0

    def __call__(self, model: Model, batch: DpoMicrobatch) -> dict[str, losses.Mean]:
        log_probs, rest = scorer.log_probs(model, batch.rows), (batch.signs, batch.rows.mask, batch.pair)
        return losses.dpo(log_probs, batch.reference_log_probs, *rest, self.beta, self.sft_weight)


def term(pairs: Sequence[Pair], beta: float, reference: LocalModel, sft_weight: float = 0.0) -> LossTerm:
    """A group of two always stays in one row, where the prompt is computed once."""
    spec, microbatches, flops = reference.model.spec, [], 0.0
    for packed in reference.batching.pack([pair[:2] for pair in pairs], spec.mesh):
        if any(pair.margin is None for pair in pairs):
            anchor: Any = scorer.log_probs(reference.model, sharding.shard_batch(packed.rows, spec.mesh))
        else:
            anchor = packed.spread([x for p in pairs for x in ((p.margin or 0) / len(p.chosen.target), 0)])
        numbers = packed.spread(np.arange(2 * len(pairs)) // 2)
        in_row = np.stack([np.unique(row, return_inverse=True)[1] for row in numbers])
        microbatches.append(DpoMicrobatch(packed.rows, anchor, packed.spread([1, -1] * len(pairs)), in_row))
        flops += costs.row_flops(spec, packed.rows, backward=True)
    return LossTerm(DpoObjective(beta, sft_weight), microbatches, flops=flops)


def batches(
    items: Mixture[Sequence[Pair]],
    batch_size: int,
    beta: float,
    reference: LocalModel,
    sft_weight: float = 0.0,
) -> BatchSource:
    """An item is one or more pairs that are trained on together."""

    def source(step: int, model: Model) -> Batch:
        pairs = [pair for item in items.batch(step, batch_size) for pair in item]
        return Batch([term(pairs, beta, reference, sft_weight)])

    return source
