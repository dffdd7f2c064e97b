"""Trains on random canaries with our own DP-SGD, and guesses from their loss which were included."""

import dataclasses
import tempfile
from typing import Any

import numpy as np
from etils import epath

from anon_jax.errors import require
from anon_jax.inference import scorer
from anon_jax.inference.local import LocalModel
from anon_jax.models.architecture import Lora
from anon_jax.privacy import accounting, audit
from anon_jax.privacy.accounting import Gaussian
from anon_jax.privacy.randomness import Entropy
from anon_jax.tokens.packing import Example
from anon_jax.training import dpsgd
from anon_jax.training.optimizer import Optimization

_TOKENS = 24  # In a canary.


@dataclasses.dataclass(frozen=True)
class Audit:
    epsilon: float
    delta: float
    canaries: int
    guesses: int
    steps: int
    sampling_rate: float
    learning_rate: float
    rank: int

    def __post_init__(self) -> None:
        require(
            0 < self.guesses <= self.canaries <= 10**6,
            "guesses must be from 1 to canaries, at most 1,000,000",
        )
        Gaussian(1.0, self.steps, self.sampling_rate)

    def run(self, base: LocalModel) -> dict[str, Any]:
        """The same attack on a run with no noise shows whether it could have caught anything."""
        paid = accounting.calibrate(
            lambda noise: Gaussian(noise, self.steps, self.sampling_rate), self.epsilon, self.delta
        )
        assert isinstance(paid, Gaussian)
        private, control = (self._attack(base, noise) for noise in (paid.noise_multiplier, 0.0))
        return (
            dataclasses.asdict(self)
            | private
            | {
                "refuted": private["lower_bound"] > self.epsilon,
                "control": control | {"caught": control["lower_bound"] > self.epsilon},
            }
        )

    def _attack(self, base: LocalModel, multiplier: float) -> dict[str, Any]:
        entropy, model = Entropy(), base.model.with_lora(Lora(self.rank, 2.0 * self.rank or 1.0), 0)
        rng = entropy.generator()
        drawn = rng.integers(len(base.tokenizer.hf), size=(self.canaries, _TOKENS)).tolist()
        canaries, included = (
            [[Example(tuple(x[:2]), tuple(x[2:]))] for x in drawn],
            rng.random(self.canaries) < 0.5,
        )
        expected = max(1, round(self.sampling_rate * self.canaries / 2))
        settings = Optimization(
            self.steps, expected, self.learning_rate, "constant", checkpoint_every=self.steps
        )
        units, noise = (
            [canaries[i] for i in np.flatnonzero(included)],
            dpsgd.Noise(multiplier, self.sampling_rate, entropy),
        )
        with tempfile.TemporaryDirectory() as folder:
            place = epath.Path(folder) / ("private" if multiplier else "control")
            trained = dpsgd.train(model, units, settings, dpsgd.Clipping(), noise, base.batching, place)
        before, after = (np.sum(scorer.score(m, canaries, base.batching), 1) for m in (model, trained))
        right = audit.right_guesses(after - before, included, self.guesses)
        bound = audit.lower_bound(self.canaries, self.guesses, right, self.delta)
        return {"noise_multiplier": multiplier, "right": right, "lower_bound": bound}
