"""A stage's length, and AdamW on its schedule."""

import dataclasses

import jax
import optax

from anon_jax.errors import require, require_choice


@dataclasses.dataclass(frozen=True)
class Optimization:
    steps: int = 100  # Batches to train on.
    batch_size: int = 8  # Examples a step; for GRPO, prompts.
    learning_rate: float = 1e-4  # AdamW's, at its peak.
    schedule: str = "cosine"  # How the rate falls after warm-up: cosine, linear or constant.
    warmup: float = 0.05  # As a share of the steps.
    weight_decay: float = 0.0  # AdamW's.
    clip_norm: float = 1.0  # Of the gradient. 0 does not clip.
    checkpoint_every: int = 50  # In steps.
    validate_every: int = 50  # In steps. 0 never validates.
    profile_steps: int = 0  # Trace this many steps, after the two that compile, for XProf or Perfetto.

    def __post_init__(self) -> None:
        for name in ("steps", "batch_size", "checkpoint_every"):
            require(getattr(self, name) > 0, f"{name} must be positive")
        for name in ("learning_rate", "weight_decay", "clip_norm", "validate_every", "profile_steps"):
            require(getattr(self, name) >= 0, f"{name} must be 0 or more")
        require(0 <= self.warmup < 1, "warmup is a share of the steps, from 0 to below 1")
        require_choice("schedule", self.schedule, ["cosine", "linear", "constant"])

    def rate(self) -> optax.Schedule:
        """The learning rate at each step, counted from 0. No step has a rate of 0."""
        peak, warm = self.learning_rate, int(self.warmup * self.steps)
        fall = {
            "cosine": optax.cosine_decay_schedule(peak, self.steps - warm),
            "linear": optax.linear_schedule(peak, 0.0, self.steps - warm),
            "constant": optax.constant_schedule(peak),
        }[self.schedule]
        if not warm:
            return fall
        return optax.join_schedules([optax.linear_schedule(peak / (warm + 1), peak, warm), fall], [warm])

    def optimizer(self, updates_per_step: int = 1) -> optax.GradientTransformation:
        rate = self.rate()
        return optax.chain(
            optax.clip_by_global_norm(self.clip_norm) if self.clip_norm else optax.identity(),
            optax.adamw(
                lambda count: rate(count // updates_per_step),
                weight_decay=self.weight_decay,
                mask=lambda weights: jax.tree.map(lambda w: w.ndim > 1, weights),
            ),
        )


def at_step(state: optax.OptState, step: int) -> optax.OptState:
    """Moves the schedule on, past steps that were never taken."""

    def is_schedule(node: object) -> bool:
        return isinstance(node, optax.ScaleByScheduleState)

    return jax.tree.map(
        lambda x: x._replace(count=0 * x.count + step) if is_schedule(x) else x, state, is_leaf=is_schedule
    )
