"""The one training loop. It is handed a source of batches and a gradient rule, and knows no method."""

import contextlib
import logging
import math
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
import tqdm
from etils import epath

from anon_jax.errors import Preempted, UserError, require
from anon_jax.models import sharding
from anon_jax.models.model import Model, Weights
from anon_jax.runtime import hosts, preemption
from anon_jax.training.checkpoints import Checkpoints, TrainState
from anon_jax.training.gradients import Batch, GradientRule, Trainable, mean_gradient
from anon_jax.training.metrics_writer import MetricsWriter
from anon_jax.training.optimizer import Optimization, at_step
from anon_jax.training.throughput import Throughput

_log = logging.getLogger(__name__)

# The batch for a step, counted from 0. It depends on the step and the current model, and on nothing else.
BatchSource = Callable[[int, Model], Batch]
M = TypeVar("M", bound=Trainable)


class Validation(NamedTuple):
    metrics: dict[str, float]
    samples: list[dict[str, Any]]


def train(
    model: M,
    batches: Callable[[int, M], Batch],
    settings: Optimization,
    directory: epath.Path,
    *,
    validate: Callable[[M], Validation] | None = None,
    gradient_rule: GradientRule = mean_gradient,
    updates_per_step: int = 1,
    charged: int | None = None,
) -> M:
    """Trains from the latest checkpoint in `directory`, if there is one, to `settings.steps`.

    After SIGTERM it saves the steps that are done, and raises `Preempted`.

    A private stage gives the steps `charged` so far. Those past the checkpoint are forfeited. Its log holds
    no times, which would show the batches' sizes.
    """
    trainable, frozen = model.split()
    optimizer, rate = settings.optimizer(updates_per_step), settings.rate()
    state = _initial_state(trainable, optimizer, model.spec.mesh)

    def apply(state: TrainState, gradient: Weights) -> tuple[TrainState, jax.Array]:
        updates, moments = optimizer.update(gradient, state.optimizer, state.trainable)
        return TrainState(optax.apply_updates(state.trainable, updates), moments), optax.tree.norm(gradient)

    update = jax.jit(apply, donate_argnums=0, out_shardings=(jax.tree.map(lambda x: x.sharding, state), None))

    with contextlib.ExitStack() as stack:
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(directory / "checkpoints")))
        done, state = checkpoints.restore(state)
        writer = stack.enter_context(
            contextlib.closing(MetricsWriter(directory, done, timed=charged is None))
        )
        if charged is not None:
            require(
                charged >= done, "the ledger holds fewer steps than were trained; restore its latest copy"
            )
            if charged > done:
                _log.warning("%s: an interruption forfeited %d step(s)", directory.name, charged - done)
            done, state = charged, state._replace(optimizer=at_step(state.optimizer, charged))
        untimed = None if charged is None else "{l_bar}{bar}| {n_fmt}/{total_fmt}"
        bar = tqdm.tqdm(
            desc=directory.name,
            total=settings.steps,
            initial=done,
            disable=not hosts.is_leader(),
            bar_format=untimed,
        )
        stack.enter_context(bar)
        pending: list[tuple[int, dict[str, Any], float]] = []
        throughput = stack.enter_context(contextlib.closing(Throughput(model.spec.mesh, directory)))

        def report() -> None:
            """Metrics are fetched a step late, so that the device does not wait for the host."""
            while pending:
                step, on_device, flops = pending.pop()
                metrics = {name: float(value) for name, value in jax.device_get(on_device).items()}
                metrics |= throughput.lap(flops) if charged is None else {}
                _require_finite(metrics, step, directory.name)
                writer.scalars("metrics", step, metrics)
                bar.set_postfix({k: metrics[k] for k in ("loss", "reward") if k in metrics}, refresh=False)
                bar.update()

        def run_validation(step: int) -> None:
            every = settings.validate_every
            if validate and every and (step % every == 0 or step == settings.steps):
                report()
                result = validate(frozen.update(state.trainable))
                writer.scalars("validation", step, result.metrics)
                writer.rows("samples", step, result.samples)
                throughput.restart()

        def save(step: int) -> None:
            report()
            finite = jax.jit(_all_finite)(state.trainable)
            _require_finite({"weights": 0.0 if finite else math.nan}, step, directory.name)
            writer.flush()
            checkpoints.save(step, state)
            throughput.restart()

        def take_step(step: int) -> None:
            nonlocal state
            batch = batches(step - 1, frozen.update(state.trainable))
            preemption.check()
            for _ in range(updates_per_step):
                gradient, metrics = gradient_rule(frozen.update(state.trainable), batch.terms)
                state, norm = update(state, gradient)
                del gradient
            state = state._replace(trainable=state.trainable | batch.assigned)
            report()
            metrics |= batch.metrics | {"gradient_norm": norm, "learning_rate": rate(step - 1)}
            pending.append(
                (step, metrics, batch.flops + updates_per_step * sum(t.flops for t in batch.terms))
            )

        stack.enter_context(preemption.deferred())  # Sampling and scoring check for it too.
        try:
            run_validation(done)
            throughput.restart()
            for count, step in enumerate(range(done + 1, settings.steps + 1)):
                throughput.trace(2 <= count < 2 + settings.profile_steps)
                take_step(step)
                done = step
                if step == settings.steps or step % settings.checkpoint_every == 0:
                    save(step)
                run_validation(step)
        except Preempted:
            if done:
                save(done)
            raise
    return frozen.update(state.trainable)


def _initial_state(
    trainable: Weights, optimizer: optax.GradientTransformation, mesh: sharding.AnyMesh
) -> TrainState:
    # Float32 copies: updates donate their buffers, and the caller may keep the model as a reference.
    masters = {name: jnp.array(weight, jnp.float32, copy=True) for name, weight in trainable.items()}
    everywhere = sharding.sharding(mesh)
    moments = jax.tree.map(
        lambda x: x if x.ndim else hosts.put(np.asarray(x), everywhere), optimizer.init(masters)
    )
    return TrainState(masters, moments)


def _all_finite(weights: Weights) -> jax.Array:
    return jnp.array([jnp.isfinite(weight).all() for weight in weights.values()]).all()


def _require_finite(metrics: dict[str, float], step: int, stage: str) -> None:
    for name in ("loss", "gradient_norm", "weights"):
        if not math.isfinite(metrics.get(name, 0.0)):
            raise UserError(
                f"{stage}: non-finite {name.replace('_', ' ')} at step {step}, which was not saved;"
                " try a lower learning_rate in a new workdir"
            )
