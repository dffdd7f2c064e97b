"""A run's privacy settings, and how its epsilon is divided among its stages. It reads no data."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from anon_jax.errors import UserError, require
from anon_jax.experiment.schema import Unbounded
from anon_jax.privacy import accounting
from anon_jax.privacy.accounting import Mechanism, Zcdp
from anon_jax.privacy.ledger import Ledger, Terms

_NEVER = Unbounded(math.inf)


@dataclasses.dataclass(frozen=True)
class PrivacySettings:
    epsilon: Unbounded = _NEVER  # For the whole run. inf is no privacy.
    size: int = 0  # About how many units there are. It is taken to be public, so it is never counted.
    delta: float = 0.0  # 0 is 1 / (size ln size).
    user_column: str = ""  # If set, the unit is a user with all their records.
    data: str = ""  # The source that SFT stages protect. Empty is whatever they read.
    ledger: str = ""  # The folder that `anon-jax budget --create` made for all runs on this data.
    cap: float = 0.0  # If set, the ledger must have this cap.
    public: tuple[str, ...] = ()  # Files, models and plug-ins that the user declares public, each by name.
    public_start: bool = False  # No model that the run starts from or loads has seen this data.
    seeded: bool = False  # Draw batches and noise from `seed`, which voids the guarantee.

    def __post_init__(self) -> None:
        require(self.epsilon > 0, "epsilon must be above 0; inf turns privacy off")
        require(min(self.size, self.delta, self.cap) >= 0, "size, delta and cap must be 0 or more")
        if self.is_on:
            require(self.size > 2, "set size to about the number of units, as a figure that may be published")
            accounting.safe_delta(self.size, self.delta)

    @property
    def is_on(self) -> bool:
        return self.epsilon < math.inf

    @property
    def unit(self) -> str:
        return "user" if self.user_column else "record"

    @property
    def safe_delta(self) -> float:
        return accounting.safe_delta(self.size, self.delta) if self.is_on else 0.0

    def terms(self, ledger: Ledger) -> Terms:
        saved = ledger.terms()
        return Terms(self.unit, saved.delta or self.safe_delta, self.cap or saved.cap)


class Spend(NamedTuple):
    """What a stage will release, but for its amount of noise."""

    make: Callable[[float], Mechanism]
    use: str  # What the mechanism is, for the statement.
    share: float
    noise_multiplier: float = 0.0  # If set, it takes the place of the share.


def plan(privacy: PrivacySettings, spends: Mapping[str, Spend]) -> dict[str, Mechanism]:
    """Stages take their noise in turn, each so that all so far cost epsilon sqrt(shares so far / all shares).

    Fixed noise goes first, and a zCDP mechanism last, with whatever is left.
    """
    if not privacy.is_on:
        return {}
    require(spends, "privacy.epsilon is set, but no stage can train privately on that data")
    delta, target = privacy.safe_delta, privacy.epsilon
    by = accounting.accountant([spend.make(1.0) for spend in spends.values()])
    made = {name: s.make(s.noise_multiplier) for name, s in spends.items() if s.noise_multiplier}
    fixed = accounting.epsilon([*made.values()], delta, by)
    require(
        fixed <= target,
        f"the noise_multiplier costs epsilon {fixed:.3f}, above privacy.epsilon of {target:g}",
    )
    rest = _in_turn(spends)
    for count, name in enumerate(rest, 1):
        share = sum(spends[other].share for other in rest[:count]) / sum(
            spends[other].share for other in rest
        )
        reached = target if share == 1 else math.sqrt(fixed**2 + share * (target**2 - fixed**2))
        try:
            made[name] = accounting.calibrate(spends[name].make, reached, delta, [*made.values()], by)
        except UserError as error:
            raise UserError(f"{name}: {error}; raise privacy.epsilon") from None
    return {name: made[name] for name in spends}


def bearing(spends: Mapping[str, Spend], stage: str) -> dict[str, Any]:
    """All of the other stages' spending that `plan` takes into a stage's noise. It calibrates nothing."""
    rest = _in_turn(spends)
    if stage not in rest:
        return {}
    before = [spend.make(spend.noise_multiplier) for spend in spends.values() if spend.noise_multiplier]
    before += [spends[name].make(1.0) for name in rest[: rest.index(stage)]]
    return {
        "accountant": accounting.accountant([spend.make(1.0) for spend in spends.values()]),
        "shares": [[name, spends[name].share] for name in rest],
        "before": [accounting.to_json(mechanism) for mechanism in before],
    }


def _in_turn(spends: Mapping[str, Spend]) -> list[str]:
    """The stages whose noise is not fixed, in the order that they take it."""
    free = [name for name, spend in spends.items() if not spend.noise_multiplier]
    return sorted(free, key=lambda name: isinstance(spends[name].make(1), Zcdp))


def forecast(privacy: PrivacySettings, spends: Mapping[str, Spend]) -> dict[str, Any]:
    """What a new run would spend, and where that would leave its ledger. It charges nothing."""
    require(privacy.is_on, "this recipe has no privacy.epsilon, so it gives no guarantee and has no budget")
    require(not privacy.seeded, "with privacy.seeded, a run gives no guarantee and has no budget")
    planned = plan(privacy, spends)
    mechanisms = list(planned.values())
    result = {
        "epsilon": accounting.epsilon(mechanisms, privacy.safe_delta),
        "delta": privacy.safe_delta,
        "unit": privacy.unit,
        "accountant": accounting.accountant(mechanisms),
        "stages": {name: accounting.to_json(m) | {"use": spends[name].use} for name, m in planned.items()},
    }
    if not privacy.ledger:
        return result | {"ledger": None}
    ledger = Ledger(privacy.ledger)
    terms = privacy.terms(ledger)
    ledger.require_room(terms, [])
    before, after = (ledger.epsilon(terms.delta, more) for more in ([], mechanisms))
    standing = {"path": str(ledger.path), "cap": terms.cap, "epsilon_before": before, "epsilon_after": after}
    return result | {"ledger": standing | {"fits": not terms.cap or after <= terms.cap}}
