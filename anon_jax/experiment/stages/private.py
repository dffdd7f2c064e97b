"""What a stage needs to train with DP-SGD when the run has an epsilon."""

import dataclasses
import functools
from collections.abc import Sequence

from anon_jax.errors import require
from anon_jax.experiment.dp.budgeting import PrivacySettings, Spend
from anon_jax.experiment.run import Run
from anon_jax.inference.local import LocalModel
from anon_jax.models.model import Model
from anon_jax.privacy.accounting import Gaussian
from anon_jax.tokens.mixtures import Mixture
from anon_jax.training import dpsgd, loop, sft
from anon_jax.training.dpsgd import Clipping
from anon_jax.training.optimizer import Optimization


@dataclasses.dataclass(frozen=True)
class PrivateTraining(Optimization):
    """`batch_size` is then the expected number of units in a step."""

    share: float = 1.0  # Of the run's epsilon squared, against its other private stages.
    noise_multiplier: float = 0.0  # 0 takes the least that the share allows.
    clipping: Clipping = dataclasses.field(default_factory=Clipping)

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.share > 0 and self.noise_multiplier >= 0,
            "share must be above 0, and noise_multiplier 0 or more",
        )

    def sgd_spend(self, privacy: PrivacySettings) -> Spend:
        if privacy.is_on:
            require(
                self.batch_size <= privacy.size, "a private stage's batch_size must not exceed privacy.size"
            )
            require(
                not self.profile_steps, "a private stage cannot be profiled: a trace shows its batches' sizes"
            )
        return Spend(
            lambda noise: Gaussian(noise, self.steps, self.batch_size / privacy.size),
            f"DP-SGD, clipped to {self.clipping.norm:g}",
            self.share,
            self.noise_multiplier,
        )

    def train_units(self, run: Run, name: str, policy: LocalModel, units: Sequence[dpsgd.Unit]) -> Model:
        folder, protection = run.workdir.path / name, run.protection
        if not protection.is_private(name):
            mixture = Mixture([[example for unit in units for example in unit]], (), run.settings.seed)
            return loop.train(
                policy.model, sft.batches(mixture, self.batch_size, policy.batching), self, folder
            )
        rehearse = functools.partial(dpsgd.rehearse, policy.model, units, self.clipping, policy.batching)
        with protection.account(name, units, rehearse, clip=self.clipping.norm) as account:
            paid = account.mechanism
            assert isinstance(paid, Gaussian)
            noise = dpsgd.Noise(
                paid.noise_multiplier,
                paid.sampling_rate,
                protection.entropy(),
                account.charge,
                int(account.used),
            )
            return dpsgd.train(policy.model, units, self, self.clipping, noise, policy.batching, folder)
