"""AIM (McKenna et al., 2022): measure, with noise, the tables that a graphical model gets most wrong.

Rows are [units, columns] of value indices. mbi fits and samples the model, and never sees them.
"""

import contextlib
import dataclasses
import itertools
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import special

from anon_jax.errors import UserError
from anon_jax.privacy.ledger import Account
from anon_jax.privacy.randomness import Entropy

Clique = tuple[int, ...]  # Columns.
_MOST_MB = 80
_MEAN_ERROR = math.sqrt(2 / math.pi)  # Of |N(0, 1)|.


class Measurement(NamedTuple):
    clique: Sequence[int]
    counts: Sequence[float]
    sigma: float


@dataclasses.dataclass
class AimProgress:
    """All of it may be released."""

    sigma: float
    epsilon: float  # Of a selection.
    measurements: list[Measurement] = dataclasses.field(default_factory=list)

    @classmethod
    def start(cls, rho: float, columns: int) -> "AimProgress":
        rounds = 16 * columns
        return cls(math.sqrt(rounds / (1.8 * rho)), math.sqrt(0.8 * rho / rounds))

    @classmethod
    def of(cls, saved: Mapping[str, Any]) -> "AimProgress":
        return cls(saved["sigma"], saved["epsilon"], [Measurement(*item) for item in saved["measurements"]])

    @property
    def cost(self) -> float:
        return self.epsilon**2 / 8 + 1 / (2 * self.sigma**2)


def table(rows: np.ndarray, sizes: Sequence[int], clique: Sequence[int]) -> np.ndarray:
    """One unit changes one count by 1."""
    shape = [sizes[column] for column in clique]
    return np.bincount(
        np.ravel_multi_index(tuple(rows[:, list(clique)].T), shape), minlength=math.prod(shape)
    )


def candidates(columns: int) -> dict[Clique, int]:
    """Every subset of the workload, which is all sets of three columns, with its summed overlap with it."""
    width = min(3, columns)
    cliques = (c for size in range(1, width + 1) for c in itertools.combinations(range(columns), size))
    return {clique: len(clique) * math.comb(columns - 1, width - 1) for clique in cliques}


def selection(scores: np.ndarray, epsilon: float, sensitivity: float) -> np.ndarray:
    """The exponential mechanism's probabilities."""
    return special.softmax(epsilon * scores / (2 * sensitivity))


def run(
    rows: np.ndarray,
    sizes: Sequence[int],
    progress: AimProgress,
    account: Account,
    entropy: Entropy,
    save: Callable[[], None],
) -> None:
    """Adds to `progress` until the ledger's `account` is spent, and calls `save` after each round."""
    rho, weights = account.mechanism.amount, candidates(len(sizes))

    def measure(clique: Clique) -> Measurement:
        true = table(rows, sizes, clique)
        return Measurement(
            clique, (true + entropy.generator().normal(0, progress.sigma, len(true))).tolist(), progress.sigma
        )

    if not progress.measurements:
        account.charge(len(sizes) / (2 * progress.sigma**2))
        progress.measurements += [measure((column,)) for column in range(len(sizes))]
        save()
    with _mbi() as mbi:
        model = _fit(mbi, sizes, progress.measurements)
        while account.left > 1e-9 * rho:
            if account.left < 2 * progress.cost:
                progress.sigma = math.sqrt(1 / (1.8 * account.left))
                progress.epsilon = math.sqrt(0.8 * account.left)
            account.charge(progress.cost)
            allowed = [c for c in weights if _fits(mbi, model, c, _MOST_MB * account.used / rho)]
            estimates = {clique: _estimate(model, clique) for clique in allowed}
            noise = {clique: _MEAN_ERROR * progress.sigma * len(estimates[clique]) for clique in allowed}
            scores = [
                weights[c] * (np.abs(table(rows, sizes, c) - estimates[c]).sum() - noise[c]) for c in allowed
            ]
            chances = selection(np.array(scores), progress.epsilon, max(weights[c] for c in allowed))
            chosen = allowed[entropy.generator().choice(len(allowed), p=chances)]
            progress.measurements.append(measure(chosen))
            model = _fit(mbi, sizes, progress.measurements, model)
            if np.abs(_estimate(model, chosen) - estimates[chosen]).sum() <= noise[chosen]:
                progress.sigma, progress.epsilon = progress.sigma / 2, progress.epsilon * 2
            save()


def sample(sizes: Sequence[int], measurements: Sequence[Measurement], count: int, seed: int) -> np.ndarray:
    state = np.random.get_state()  # mbi draws from the global generator.
    try:
        with _mbi() as mbi:
            np.random.seed(seed)
            columns = _fit(mbi, sizes, measurements).synthetic_data(count).to_dict()
    finally:
        np.random.set_state(state)
    return np.stack([columns[str(column)] for column in range(len(sizes))], 1)


def require_mbi() -> None:
    with _mbi():
        pass


@contextlib.contextmanager
def _mbi() -> Iterator[Any]:
    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        try:
            with warnings.catch_warnings(action="ignore"):
                import mbi
        except ImportError:
            raise UserError("AIM needs the extra `aim`: pip install -c constraints.txt '.[aim]'") from None
        yield mbi


def _fit(mbi: Any, sizes: Sequence[int], measurements: Sequence[Measurement], start: Any = None) -> Any:
    """The total is estimated from the noisy tables. Those of one clique are merged, so less is compiled."""
    merged = []
    for clique in sorted({tuple(m.clique) for m in measurements}):
        same = [m for m in measurements if tuple(m.clique) == clique]
        precisions = [m.sigma**-2 for m in same]
        counts = np.average([m.counts for m in same], 0, precisions)
        merged.append(mbi.LinearMeasurement(counts, _names(clique), sum(precisions) ** -0.5))
    domain = mbi.Domain(_names(range(len(sizes))), tuple(sizes))
    return mbi.estimation.MirrorDescent().estimate(domain, merged, warm_start=start)


def _fits(mbi: Any, model: Any, clique: Clique, megabytes: float) -> bool:
    names = _names(clique)
    is_known = any({*names} <= {*other} for other in model.cliques)
    return (
        is_known
        or mbi.junction_tree.hypothetical_model_size(model.domain, [*model.cliques, names]) <= megabytes
    )


def _estimate(model: Any, clique: Clique) -> np.ndarray:
    return np.asarray(model.project(_names(clique)).datavector())


def _names(columns: Sequence[int]) -> tuple[str, ...]:
    return tuple(map(str, columns))
