"""A lower bound on epsilon from one training run (Steinke, Nasr and Jagielski, 2023).

Each canary is trained on or not by a fair coin. Were the run (epsilon, delta)-DP, guessing the coins could be
little better than randomized response. An audit can refute a claim, and cannot prove one.
"""

import numpy as np
from scipy import optimize, special, stats


def p_value(canaries: int, guesses: int, right: int, delta: float, epsilon: float) -> float:
    """P[W >= v] + 2 m delta max_i P[v - i <= W < v] / i, with W ~ Binomial(r, e^eps / (1 + e^eps))."""
    outcomes, i = stats.binom(guesses, special.expit(epsilon)), np.arange(1, right + 1)
    near = np.max(np.cumsum(outcomes.pmf(right - i)) / i, initial=0.0)
    return min(1.0, float(outcomes.sf(right - 1) + 2 * canaries * delta * near))


def lower_bound(canaries: int, guesses: int, right: int, delta: float, level: float = 0.05) -> float:
    """The largest epsilon that the guesses reject."""

    def margin(epsilon: float) -> float:
        return p_value(canaries, guesses, right, delta, epsilon) - level

    return 0.0 if margin(0.0) > 0 else float(optimize.brentq(margin, 0.0, 30.0))


def right_guesses(scores: np.ndarray, included: np.ndarray, guesses: int) -> int:
    """Half of the guesses call the highest scores included, and the rest call the lowest left out."""
    ranked = included[np.argsort(-scores, kind="stable")]
    return int(ranked[: guesses - guesses // 2].sum() + (~ranked[len(ranked) - guesses // 2 :]).sum())
