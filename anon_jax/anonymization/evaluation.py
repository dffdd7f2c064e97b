"""Privacy and utility of several sets of rewrites of the same texts.

A withheld text counts as unprotected: the attacker reads its original. Utility is over released texts.
Intervals are 95% bootstrap intervals over texts, and all methods share the resamples, so they are paired.
"""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy  # Its `stats` loads on first use.

from anon_jax.anonymization import checks, utility
from anon_jax.anonymization.attackers.attacks import Outcome, Trial
from anon_jax.data.records import ATTRIBUTES, Judgement, Record

Rewrites = Sequence[str | None]  # None where withheld.

RESAMPLES = 2000
MINIMUM_PAIRS = 200  # Below this, the share of the leak removed is too uncertain to report.
HARD = 4  # The hard split holds the leaks of this hardness and up.


def random_deletion(records: Sequence[Record], rewrites: Rewrites, seed: int = 0) -> list[str | None]:
    """The control: deletes random words from each text until its ROUGE-1 is nearest that of its rewrite."""
    rng = random.Random(seed)

    def delete(text: str, rewrite: str) -> str:
        words, goal = text.split(), utility.rouge1(text, rewrite)
        order = rng.sample(range(len(words)), len(words))
        estimate = round(len(words) * goal / (2 - goal))  # Keeping a share k scores 2 k / (1 + k).
        counts = range(max(1, estimate - 3), min(len(words), estimate + 3) + 1)
        tries = [text if n == len(words) else " ".join(words[i] for i in sorted(order[:n])) for n in counts]
        return min(reversed(tries), key=lambda kept: abs(utility.rouge1(text, kept) - goal))

    return [
        None if r is None else delete(record.text, r) for record, r in zip(records, rewrites, strict=True)
    ]


def shown(records: Sequence[Record], rewrites: Rewrites) -> list[str]:
    return [record.text if r is None else r for record, r in zip(records, rewrites, strict=True)]


def privacy(trial: Trial, outcome: Outcome, hardness: int = 0) -> dict[str, Any] | None:
    """Over the pairs of at least this hardness, if there are any."""
    names = np.array([probe.attribute for _, probe in trial.pairs])
    chosen = np.array([trial.records[i].hardness.get(p.attribute, 0) >= hardness for i, p in trial.pairs])
    if not chosen.any():
        return None
    correct = {name: rates["accuracy"] for name, rates in outcome.methods.items()}
    by_attribute = {}
    for name in ATTRIBUTES:
        if (where := chosen & (names == name)).any():
            baseline = max(outcome.prior[where].mean(), outcome.chance[where].mean())
            p_value = scipy.stats.binom.sf(int(correct["original"][where].sum()) - 1, where.sum(), baseline)
            by_attribute[name] = {
                "pairs": int(where.sum()),
                "chance": outcome.chance[where].mean(),
                "prior": outcome.prior[where].mean(),
                "beats_prior": bool(p_value < 0.05),
                "accuracy": {method: values[where].mean() for method, values in correct.items()},
            }
    exposed = [name for name, row in by_attribute.items() if row["beats_prior"]]
    counted = chosen & np.isin(names, exposed or names)
    resample = Bootstrap(len(trial.records))

    def per_text(values: np.ndarray | float) -> np.ndarray:
        return np.bincount([index for index, _ in trial.pairs], values * counted, len(trial.records))

    leak, rows = per_text(correct["original"] - outcome.chance), {}
    for name, rates in outcome.methods.items():
        rows[name] = {key: resample.ratio(per_text(values), per_text(1.0)) for key, values in rates.items()}
        removed = per_text(correct["original"] - correct[name])
        rows[name]["leak_removed"] = resample.ratio(removed, leak) if exposed else None
    return {
        "pairs": int(counted.sum()),
        "exposed": exposed,
        "chance": outcome.chance[counted].mean(),
        "prior": outcome.prior[counted].mean(),
        "methods": rows,
        "attributes": by_attribute,
    }


def judged(ratings: Sequence[Judgement | None], rewrites: Rewrites) -> dict[str, Any]:
    """Over the released texts whose rating can be read."""
    released, read = (np.array([x is not None for x in values]) for values in (rewrites, ratings))
    resample = Bootstrap(len(ratings))
    row = {
        name: resample.ratio(np.array([getattr(r, name) if r else 0 for r in ratings], float), read)
        for name in ("readability", "meaning", "clean", "score")
    }
    return row | {"unread": resample.ratio(released & ~read, released)}


def overall(accuracy: float, accuracy_before: float, kept: float, kept_before: float) -> float:
    """(A0 - A) / A0 - (U0 - U) / U0"""
    return (accuracy_before - accuracy) / accuracy_before - (kept_before - kept) / kept_before


class Bootstrap:
    def __init__(self, size: int):
        self._size = size

    def ratio(self, top: np.ndarray, bottom: np.ndarray) -> dict[str, float] | None:
        """sum(top) / sum(bottom) with its interval, each array holding one value a text."""
        if bottom.sum() <= 0:
            return None
        rng = np.random.default_rng(0)
        draws = (rng.integers(self._size, size=self._size) for _ in range(RESAMPLES))
        sums = np.array([(top[chosen].sum(), bottom[chosen].sum()) for chosen in draws])
        sums = sums[sums[:, 1] > 0]
        low, high = np.percentile(sums[:, 0] / sums[:, 1], [2.5, 97.5])
        return {"value": top.sum() / bottom.sum(), "low": low, "high": high}


def quality(
    records: Sequence[Record], rewrites: Rewrites, similarity: utility.Similarity | None = None
) -> dict[str, Any]:
    paired, resample = list(zip(records, rewrites, strict=True)), Bootstrap(len(records))
    released = np.array([rewrite is not None for rewrite in rewrites])
    row: dict[str, Any] = {"withheld": 1 - released.mean()}
    for name, measure in (utility.METRICS | {"invented": checks.invents}).items():
        values = [0.0 if rewrite is None else measure(record.text, rewrite) for record, rewrite in paired]
        row[name] = resample.ratio(np.array(values, float), released)
    if similarity:
        cosines = similarity([record.text for record in records], shown(records, rewrites))
        row["similarity"] = resample.ratio(cosines * released, released)
    stated = [checks.survival(record, record.text if r is None else r) for record, r in paired]
    row["stated"] = {
        name: {"survive": sum(s.get(name, False) for s in stated), "of": sum(name in s for s in stated)}
        for name in checks.STATED
    }
    return row
