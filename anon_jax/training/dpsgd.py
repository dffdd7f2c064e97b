"""DP-SGD: g = (sum of g_i min(1, C / |g_i|) + N(0, sigma^2 C^2 I)) / B, over a Poisson sample of units.

B is a public constant. It replaces the loop's batches and gradient rule, and gives the loop no other figure.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from etils import epath

from anon_jax.errors import require
from anon_jax.inference.batching import Apart, Batching
from anon_jax.models import sharding
from anon_jax.models.model import Model, Weights, layout
from anon_jax.privacy import randomness
from anon_jax.privacy.randomness import Entropy
from anon_jax.tokens.packing import Example
from anon_jax.training import gradients, loop, sft
from anon_jax.training.gradients import Batch, LossTerm, Objective
from anon_jax.training.optimizer import Optimization

Unit = Sequence[Example]  # All that comes from one record, or from one user. It may be empty.


@dataclasses.dataclass(frozen=True)
class Clipping:
    norm: float = 1.0  # Each unit's gradient is clipped to this norm, C.
    loss_tokens: int = 1  # A unit's loss is its sum over tokens, divided by this.
    examples: int = 4  # A unit with more gives this many to a step, drawn at random.

    def __post_init__(self) -> None:
        require(min(dataclasses.astuple(self)) > 0, "norm, loss_tokens and examples must be above 0")


class Noise(NamedTuple):
    multiplier: float  # sigma
    sampling_rate: float
    entropy: Entropy
    charge: Callable[[], None] = lambda: None  # Called before each step.
    charged: int = 0  # The steps that earlier tries have used.


def train(
    model: Model,
    units: Sequence[Unit],
    settings: Optimization,
    clipping: Clipping,
    noise: Noise,
    batching: Batching,
    directory: epath.Path,
) -> Model:
    source = batches(units, clipping, noise, batching)
    rule = functools.partial(private_gradient, clipping=clipping, noise=noise, divisor=settings.batch_size)
    return loop.train(model, source, settings, directory, gradient_rule=rule, charged=noise.charged)


def rehearse(model: Model, units: Sequence[Unit], clipping: Clipping, batching: Batching) -> None:
    """Computes the longest unit's gradient, and drops it. A model that the devices cannot run fails here."""

    def tokens(unit: Unit) -> int:
        return sum(len(example.prompt) + len(example.target) for example in unit)

    longest = max((unit[: clipping.examples] for unit in units), key=tokens, default=())
    masters = {name: weight.astype(jnp.float32) for name, weight in model.split()[0].items()}
    jax.block_until_ready(clipped_sum(model.update(masters), [_term([longest], model, batching)], clipping))


def batches(units: Sequence[Unit], clipping: Clipping, noise: Noise, batching: Batching) -> loop.BatchSource:
    def source(step: int, model: Model) -> Batch:
        chosen, rng = noise.entropy.poisson(len(units), noise.sampling_rate), noise.entropy.generator()
        groups = [[units[i][k] for k in rng.permutation(len(units[i]))[: clipping.examples]] for i in chosen]
        return Batch([_term(groups, model, batching)])

    return source


def _term(units: Sequence[Unit], model: Model, batching: Batching) -> LossTerm:
    packed = Apart(**vars(batching)).pack(units, model.spec.mesh)
    return LossTerm(sft.objective, [microbatch.rows for microbatch in packed])


def private_gradient(
    model: Model, terms: Sequence[LossTerm], clipping: Clipping, noise: Noise, divisor: int
) -> tuple[Weights, dict[str, Any]]:
    """An empty batch is noised and charged like any other."""
    noise.charge()
    sums = clipped_sum(model, terms, clipping)
    parameters, deviation = layout(model.spec), noise.multiplier * clipping.norm
    keys = dict(zip(sorted(sums), noise.entropy.keys(len(sums)), strict=True))
    return {
        k: _noised_mean(sums.pop(k), keys[k], deviation, divisor, parameters[k].sharding) for k in keys
    }, {}


def clipped_sum(model: Model, terms: Sequence[LossTerm], clipping: Clipping) -> Weights:
    """Each row of a microbatch is one unit."""
    sums = gradients.zeros(model)
    for term in terms:
        for microbatch in term.microbatches:
            sums = accumulate(
                term.objective, clipping, model, sharding.shard_batch(microbatch, model.spec.mesh), sums
            )
    return sums


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=4)
def accumulate(objective: Objective, clipping: Clipping, model: Model, rows: Any, sums: Weights) -> Weights:
    if model.spec.attention == "cudnn":  # JAX cannot vmap that kernel with a mask.
        model = dataclasses.replace(model, spec=dataclasses.replace(model.spec, attention="plain"))
    trainable, frozen = model.split()

    def clipped(row: Any) -> Weights:
        def loss(weights: Weights) -> jax.Array:
            alone = jax.tree.map(lambda x: x[None], row)
            return objective(frozen.update(weights), alone)["loss"].total / clipping.loss_tokens

        gradient = jax.tree.map(lambda g: g.astype(jnp.float32), jax.grad(loss)(trainable))
        norm = optax.tree.norm(gradient)
        scale = clipping.norm / jnp.maximum(norm, clipping.norm)
        return jax.tree.map(lambda g: jnp.where(jnp.isfinite(norm), g * scale, 0.0), gradient)

    spread = sharding.RULES["batch"] if sharding.ways(model.spec.mesh, "batch") > 1 else None
    each = jax.vmap(clipped, spmd_axis_name=spread)(rows)
    return model.constrain(jax.tree.map(lambda total, g: total + g.sum(0), sums, each))


@functools.partial(jax.jit, static_argnums=4, donate_argnums=0)
def _noised_mean(total: jax.Array, key: jax.Array, deviation: float, divisor: int, placed: Any) -> jax.Array:
    """One draw for the whole array, of which each device makes its own part."""
    return jax.lax.with_sharding_constraint(randomness.noised(total, key, deviation) / divisor, placed)
