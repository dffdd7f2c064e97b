"""What a batch is, and the rule that turns it into a gradient."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp

from anon_jax.models import sharding
from anon_jax.models.model import Weights
from anon_jax.training.losses import Mean


class Trainable(Protocol):
    """A pytree of weights, such as a `Model` or a `TokenClassifier`. Its spec has a mesh."""

    @property
    def spec(self) -> Any: ...

    def split(self) -> tuple[Weights, Self]: ...

    def update(self, weights: Weights) -> Self: ...

    def constrain(self, like_weights: Weights) -> Weights: ...


# A pure, hashable function of the model and a microbatch. It returns "loss", and any other metrics.
Objective = Callable[[Any, Any], dict[str, Mean]]


class LossTerm(NamedTuple):
    """Adds `weight` times the mean of an objective over some microbatches to the step's loss."""

    objective: Objective
    microbatches: Sequence[Any]
    weight: float = 1.0
    flops: float = 0.0  # Of its forward and backward passes.


@dataclasses.dataclass(frozen=True)
class Batch:
    terms: Sequence[LossTerm]
    metrics: dict[str, float] = dataclasses.field(default_factory=dict)
    flops: float = 0.0  # Spent on making it, such as by sampling.
    assigned: Weights = dataclasses.field(default_factory=dict)  # Trainable weights to set after the update.


GradientRule = Callable[[Any, Sequence[LossTerm]], tuple[Weights, dict[str, Any]]]


@functools.partial(jax.jit, static_argnums=0, donate_argnums=3)
def accumulate(objective: Objective, model: Trainable, microbatch: Any, sums: Weights) -> tuple[Weights, Any]:
    trainable, frozen = model.split()

    def total(weights: Weights) -> tuple[jax.Array, dict[str, Mean]]:
        means = objective(frozen.update(weights), microbatch)
        return means["loss"].total, means

    gradient, means = jax.grad(total, has_aux=True)(trainable)
    return model.constrain(jax.tree.map(jnp.add, sums, gradient)), means


@functools.partial(jax.jit, donate_argnums=0)
def _add_scaled(gradient: Weights, sums: Weights, scale: jax.Array) -> Weights:
    return jax.tree.map(lambda g, s: g + scale * s, gradient, sums)


@jax.jit
def zeros(model: Trainable) -> Weights:
    return model.constrain(jax.tree.map(jnp.zeros_like, model.split()[0]))


def mean_gradient(model: Trainable, terms: Sequence[LossTerm]) -> tuple[Weights, dict[str, Any]]:
    """Sums each term over its microbatches and divides once. A term with nothing in it adds 0."""
    gradient, loss = zeros(model), 0.0
    metrics: dict[str, Any] = {}
    for term in terms:
        sums, parts = zeros(model), []
        for microbatch in term.microbatches:
            microbatch = sharding.shard_batch(microbatch, model.spec.mesh)
            sums, means = accumulate(term.objective, model, microbatch, sums)
            parts.append(means)
        if parts:
            means = jax.tree.map(lambda *values: sum(values), *parts)
            gradient = _add_scaled(gradient, sums, term.weight / jnp.maximum(means["loss"].size, 1))
            metrics |= {name: mean.total / jnp.maximum(mean.size, 1) for name, mean in means.items()}
            loss += term.weight * metrics["loss"]
    return gradient, metrics | {"loss": loss}
