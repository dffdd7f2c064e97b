"""Privacy and utility of several sets of rewrites of the same texts, under one attacker.

A withheld text counts as unprotected: the attacker reads its original. Utility is over released texts.
Intervals are 95% bootstrap intervals over texts, and all methods share the resamples, so they are paired.
"""

import random
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import scipy.stats

from anon_jax.anonymization import checks, utility
from anon_jax.anonymization.attacker import OptionAttacker, Probe, credit
from anon_jax.data.records import ATTRIBUTES, Record

Rewrites = Sequence[str | None]  # None where withheld.

RESAMPLES = 2000
MINIMUM_PAIRS = 200  # Below this, the share of the leak removed is too uncertain to report.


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


def evaluate(
    records: Sequence[Record],
    asked: Sequence[Sequence[Probe]],
    methods: Mapping[str, Rewrites],
    attacker: OptionAttacker,
    similarity: utility.Similarity | None = None,
) -> dict[str, Any]:
    """Scores "original" and each method. `asked[i]` holds the probes about `records[i]`."""
    methods = {"original": [record.text for record in records], **methods}
    shown = {
        name: [record.text if r is None else r for record, r in zip(records, rewrites, strict=True)]
        for name, rewrites in methods.items()
    }
    pairs = [(index, probe) for index, found in enumerate(asked) for probe in found]
    beliefs = attacker.attack([(texts[index], probe) for texts in shown.values() for index, probe in pairs])
    correct = dict(zip(methods, np.reshape([credit(b) for b in beliefs], (len(methods), -1)), strict=True))
    prior = np.array([credit(scores) for scores in attacker.prior([probe for _, probe in pairs])])
    chance = np.array([probe.chance for _, probe in pairs])

    by_attribute = {}
    for name in ATTRIBUTES:
        if (where := np.array([probe.attribute == name for _, probe in pairs])).any():
            baseline = max(prior[where].mean(), chance[where].mean())
            p_value = scipy.stats.binom.sf(int(correct["original"][where].sum()) - 1, where.sum(), baseline)
            by_attribute[name] = {
                "pairs": int(where.sum()),
                "chance": chance[where].mean(),
                "prior": prior[where].mean(),
                "beats_prior": bool(p_value < 0.05),
                "accuracy": {method: values[where].mean() for method, values in correct.items()},
            }
    exposed = [name for name, row in by_attribute.items() if row["beats_prior"]]
    counted = np.array([probe.attribute in exposed or not exposed for _, probe in pairs])

    resample = _Bootstrap(len(records))

    def per_text(values: np.ndarray) -> np.ndarray:
        return np.bincount([index for index, _ in pairs], values * counted, len(records))

    leak = per_text(correct["original"] - chance)
    rows = {}
    for name, rewrites in methods.items():
        removed = per_text(correct["original"] - correct[name])
        rows[name] = {
            "accuracy": resample.ratio(per_text(correct[name]), per_text(np.ones(len(pairs)))),
            "leak_removed": resample.ratio(removed, leak) if exposed else None,
            **_quality(records, rewrites, resample),
        }
        if similarity:
            released = np.array([rewrite is not None for rewrite in rewrites])
            rows[name]["similarity"] = resample.ratio(
                similarity(shown["original"], shown[name]) * released, released
            )
    return {
        "texts": len(records),
        "authors": len({record.author for record in records if record.author}),
        "pairs": int(counted.sum()),
        "options": max(len(probe.options) for _, probe in pairs),
        "exposed": exposed,
        "chance": chance[counted].mean(),
        "prior": prior[counted].mean(),
        "methods": rows,
        "attributes": by_attribute,
    }


class _Bootstrap:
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


def _quality(records: Sequence[Record], rewrites: Rewrites, resample: _Bootstrap) -> dict[str, Any]:
    paired = list(zip(records, rewrites, strict=True))
    released = np.array([rewrite is not None for rewrite in rewrites])
    row: dict[str, Any] = {"withheld": 1 - released.mean()}
    for name, measure in (utility.METRICS | {"invented": checks.invents}).items():
        values = [0.0 if rewrite is None else measure(record.text, rewrite) for record, rewrite in paired]
        row[name] = resample.ratio(np.array(values, float), released)
    stated = [checks.survival(record, record.text if r is None else r) for record, r in paired]
    row["stated"] = {
        name: {"survive": sum(s.get(name, False) for s in stated), "of": sum(name in s for s in stated)}
        for name in checks.STATED
    }
    return row
