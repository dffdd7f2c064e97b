"""What mechanisms cost together, and how much noise meets a budget. Neighbours differ by one unit."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import dp_accounting
from scipy import optimize

from anon_jax.errors import require

LEAST_NOISE, MOST_NOISE = 0.1, 1e5
MOST_STEPS = 10**7


@dataclasses.dataclass(frozen=True)
class Gaussian:
    """`steps` sums over Poisson samples, each with noise of `noise_multiplier` times its sensitivity."""

    noise_multiplier: float
    steps: int = 1
    sampling_rate: float = 1.0

    def __post_init__(self) -> None:
        require(0 < self.sampling_rate <= 1, "the sampling rate must be above 0 and at most 1")
        require(0 < self.steps <= MOST_STEPS, f"steps must be from 1 to {MOST_STEPS:,}")
        within = LEAST_NOISE <= self.noise_multiplier <= MOST_NOISE
        require(within, f"the noise multiplier must be from {LEAST_NOISE} to {MOST_NOISE:g}")

    @property
    def amount(self) -> float:
        return self.steps

    def event(self) -> dp_accounting.DpEvent:
        step = dp_accounting.GaussianDpEvent(self.noise_multiplier)
        if self.sampling_rate < 1:
            step = dp_accounting.PoissonSampledDpEvent(self.sampling_rate, step)
        return dp_accounting.SelfComposedDpEvent(step, self.steps)


@dataclasses.dataclass(frozen=True)
class Zcdp:
    """Anything that is rho-zCDP, such as AIM."""

    rho: float

    @property
    def amount(self) -> float:
        return self.rho

    def event(self) -> dp_accounting.DpEvent:
        return dp_accounting.ZCDpEvent(self.rho)


Mechanism = Gaussian | Zcdp


def to_json(mechanism: Mechanism) -> dict[str, Any]:
    return {"type": type(mechanism).__name__.lower(), **dataclasses.asdict(mechanism)}


def from_json(content: Mapping[str, Any]) -> Mechanism:
    kind = {"gaussian": Gaussian, "zcdp": Zcdp}[content["type"]]
    return kind(**{field.name: content[field.name] for field in dataclasses.fields(kind)})


def accountant(mechanisms: Sequence[Mechanism]) -> str:
    """A zCDP mechanism need not be a Gaussian, so it has no privacy loss distribution to compose."""
    return "RDP" if any(isinstance(mechanism, Zcdp) for mechanism in mechanisms) else "PLD"


def epsilon(mechanisms: Sequence[Mechanism], delta: float, by: str = "") -> float:
    require(1e-12 <= delta < 1, "delta must be from 1e-12 to below 1")
    return _epsilon(tuple(mechanisms), delta, by or accountant(mechanisms)) if mechanisms else 0.0


@functools.cache
def _epsilon(mechanisms: tuple[Mechanism, ...], delta: float, by: str) -> float:
    event = dp_accounting.ComposedDpEvent([mechanism.event() for mechanism in mechanisms])
    log = logging.getLogger("absl")  # It warns of each order that does not converge, and leaves that one out.
    log.addFilter(silence := lambda record: False)
    try:
        bound = float(dp_accounting.rdp.RdpAccountant().compose(event).get_epsilon(delta))
    finally:
        log.removeFilter(silence)
    if by == "RDP" or bound > 1000:
        return bound
    # Any grid gives an upper bound. This one is fine against a single step's loss, and fits in memory.
    grid = max(1e-4, 2e-5 * bound**1.5, bound / (300 * math.sqrt(sum(m.amount for m in mechanisms))))
    tight = dp_accounting.pld.PLDAccountant(value_discretization_interval=grid)
    return min(bound, float(tight.compose(event).get_epsilon(delta)))


def calibrate(
    make: Callable[[float], Mechanism],
    target: float,
    delta: float,
    beside: Sequence[Mechanism] = (),
    by: str = "",
) -> Mechanism:
    """`make(noise)` at the least noise, to four figures, with which it and `beside` stay within `target`."""
    require(0 < target < math.inf, "epsilon must be above 0 and finite")

    def excess(noise: float, by: str = by) -> float:
        return epsilon([*beside, make(noise)], delta, by) - target

    least = excess(MOST_NOISE) + target
    require(least < target, f"epsilon {target:.3g} cannot be met: even the most noise costs {least:.3g}")

    def solve(by: str, low: float, high: float) -> float:
        if excess(low, by) <= 0:
            return low
        logs = math.log(low), math.log(high)
        return math.exp(optimize.brentq(lambda x: excess(_clamped(math.exp(x)), by), *logs, xtol=5e-5))

    # RDP is quick, and asks for a little more noise than PLD does.
    high = solve("RDP", LEAST_NOISE, MOST_NOISE) if excess(MOST_NOISE, "RDP") < 0 else MOST_NOISE
    low = high = _clamped(1.001 * high)
    while low > LEAST_NOISE and excess(low) < 0:
        high, low = low, _clamped(0.85 * low)
    noise = solve(by, low, high)
    while excess(noise := float(f"{noise:.4g}")) > 0:
        noise *= 1.0006
    return make(noise)


def _clamped(noise: float) -> float:
    return min(max(noise, LEAST_NOISE), MOST_NOISE)


def safe_delta(size: int, delta: float = 0.0) -> float:
    """1 / (n ln n) unless given. At 1 / n, publishing one unit whole would be allowed."""
    delta = delta or 1 / (size * math.log(size))
    require(delta < 1 / size, f"delta {delta:g} is unsafe for {size} units; it must be below {1 / size:.3g}")
    return delta
