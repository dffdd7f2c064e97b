"""Privacy and utility of several sets of rewrites of the same texts.

A withheld text counts as unprotected: the attacker reads its original. Utility is over released texts.
"""

import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy  # Its `stats` loads on first use.

from anon_jax.anonymization import checks, utility
from anon_jax.anonymization.attackers.attacks import AttackInput, AttackOutcome
from anon_jax.data.records import ATTRIBUTES, Judgement, Record
from anon_jax.reports.table import Estimate, Report

Rewrites = Sequence[str | None]  # None where withheld.

RESAMPLES = 2000
MINIMUM_PAIRS = 200  # Below this, a report warns that its figures are rough.
HARD = 4  # The hard split holds the leaks of this hardness and up.


class Bootstrap:
    """95% intervals that resample authors, each with all their texts. All figures share the resamples."""

    def __init__(self, size: int, authors: Sequence[str] = ()):
        """A text with no author is resampled by itself."""
        numbers: dict[str | int, int] = {}
        names = authors or [""] * size
        self._units = [numbers.setdefault(name or i, len(numbers)) for i, name in enumerate(names)]

    @classmethod
    def over(cls, records: Sequence[Record]) -> "Bootstrap":
        return cls(len(records), [record.author for record in records])

    def ratio(self, top: np.ndarray, bottom: np.ndarray) -> Estimate | None:
        """sum(top) / sum(bottom), each array holding one value a text. One author gives no interval."""
        if bottom.sum() <= 0:
            return None
        top, bottom = np.bincount(self._units, top), np.bincount(self._units, bottom)
        if np.count_nonzero(np.abs(top) + np.abs(bottom)) == 1:
            return {"value": top.sum() / bottom.sum()}
        rng = np.random.default_rng(0)
        draws = (rng.integers(len(top), size=len(top)) for _ in range(RESAMPLES))
        sums = np.array([(top[chosen].sum(), bottom[chosen].sum()) for chosen in draws])
        sums = sums[sums[:, 1] > 0]
        low, high = np.percentile(sums[:, 0] / sums[:, 1], [2.5, 97.5])
        return {"value": top.sum() / bottom.sum(), "low": low, "high": high}

    def mean(self, values: Mapping[int, float]) -> Estimate | None:
        """Over the texts that have a value, given by their index."""
        total, known = np.zeros((2, len(self._units)))
        total[list(values)], known[list(values)] = list(values.values()), 1
        return self.ratio(total, known)

    def means(self, texts: Mapping[int, Mapping[str, float]]) -> dict[str, Any]:
        """The mean of each metric that any text has."""
        metrics = dict.fromkeys(metric for figures in texts.values() for metric in figures)
        return {m: self.mean({i: found[m] for i, found in texts.items() if m in found}) for m in metrics}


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


def add_privacy(
    report: Report,
    group: str,
    trial: AttackInput,
    outcome: AttackOutcome,
    kept: Mapping[str, float],
    hardness: int = 0,
    ordered: Sequence[str] = (),
) -> None:
    """One attacker's figures over the pairs of at least this hardness, if there are any.

    Leak removed is a share of the attacker's lead on chance. So it counts only the exposed attributes, those
    on which the attacker has a lead when it reads the originals. Each of the methods in `ordered` is also
    compared with the one before it.
    """
    names = np.array([probe.attribute for _, probe in trial.pairs])
    chosen = np.array([trial.records[i].hardness.get(p.attribute, 0) >= hardness for i, p in trial.pairs])
    if not chosen.any():
        return
    resample, texts = Bootstrap.over(trial.records), [index for index, _ in trial.pairs]

    def ratio(top: np.ndarray, where: np.ndarray, bottom: np.ndarray | float = 1.0) -> Estimate | None:
        return resample.ratio(*(np.bincount(texts, x * where, len(trial.records)) for x in (top, bottom)))

    correct = {name: rates["accuracy"] for name, rates in outcome.methods.items()}
    correct |= {"chance level": outcome.chance, "no-text prior": outcome.prior}
    attributes = {name: where for name in ATTRIBUTES if (where := chosen & (names == name)).any()}
    exposed = [name for name, where in attributes.items() if _beats_prior(outcome, where)]
    is_exposed, before = chosen & np.isin(names, exposed), correct["original"]
    methods: dict[str, dict[str, Any]] = {}
    for name, hits in correct.items():
        row = methods[name] = {"attack_accuracy": ratio(hits, chosen)}
        row |= {
            key: ratio(x, chosen) for key, x in outcome.methods.get(name, {}).items() if key != "accuracy"
        }
        row["exposed_accuracy"] = ratio(hits, is_exposed)
        if name in outcome.methods:
            row["leak_removed"] = ratio(before - hits, is_exposed, before - outcome.chance)
        if before[chosen].any() and kept.get("original") and kept.get(name):
            # (A0 - A) / A0 - (U0 - U) / U0
            methods[name]["overall"] = (
                kept[name] / kept["original"] - hits[chosen].sum() / before[chosen].sum()
            )

    notes = [f"{chosen.sum()} pairs: " + ", ".join(f"{n} {w.sum()}" for n, w in attributes.items()) + "."]
    if exposed:
        notes.append(f"Exposed accuracy and leak removed count only {', '.join(exposed)}.")
    else:
        notes.append("The attacker beats its prior on no attribute, so leak removed cannot be measured.")
    if (is_exposed if exposed else chosen).sum() < MINIMUM_PAIRS:
        notes.append(f"With under {MINIMUM_PAIRS} pairs, these figures are rough.")
    report.add(group, methods, notes, is_detail=hardness > 0)
    gains = {
        f"{later} over {earlier}": {
            "leak_removed": ratio(correct[earlier] - correct[later], is_exposed, before - outcome.chance)
        }
        for earlier, later in itertools.pairwise(name for name in ordered if name in correct)
    }
    if gains and exposed:
        report.add(f"{group}; paired gains", gains)
    each = {method: {n: hits[w].mean() for n, w in attributes.items()} for method, hits in correct.items()}
    report.add(f"{group}; accuracy on each attribute", each, is_detail=True)


def _beats_prior(outcome: AttackOutcome, where: np.ndarray) -> bool:
    """A one-sided binomial test at 5%, on the originals."""
    baseline = max(outcome.prior[where].mean(), outcome.chance[where].mean())
    hits = int(outcome.methods["original"]["accuracy"][where].sum())
    return bool(scipy.stats.binom.sf(hits - 1, where.sum(), baseline) < 0.05)


def kept(methods: Mapping[str, Mapping[str, Any]]) -> dict[str, float]:
    """Each method's utility as one number, from `judged` its score, or from `quality` its mean overlap."""
    found = {}
    for name, figures in methods.items():
        if parts := [figures[key]["value"] for key in ("score", *utility.METRICS) if key in figures]:
            found[name] = sum(parts) / len(parts)
    return found


def judged(records: Sequence[Record], ratings: Mapping[int, Judgement | None]) -> dict[str, Any]:
    """`ratings` are by the index of each released text, and None where the reply cannot be read."""
    scales = ("readability", "meaning", "clean", "score")
    texts = {i: {name: getattr(rating, name) for name in scales if rating} for i, rating in ratings.items()}
    return Bootstrap.over(records).means({i: found | {"unread": not found} for i, found in texts.items()})


def per_text(
    records: Sequence[Record], rewrites: Rewrites, **metrics: Callable[[str, str], float]
) -> dict[int, dict[str, float]]:
    """Each released text's figures, by its index."""
    released = {i: rewrite for i, rewrite in enumerate(rewrites) if rewrite is not None}
    return {i: {key: f(records[i].text, text) for key, f in metrics.items()} for i, text in released.items()}


def quality(
    records: Sequence[Record], rewrites: Rewrites, similarity: utility.Similarity | None = None
) -> dict[str, Any]:
    resample, texts = Bootstrap.over(records), shown(records, rewrites)
    released = per_text(records, rewrites, **utility.METRICS, invented=checks.invents)
    figures = resample.means(released)
    if similarity:
        cosines = similarity([record.text for record in records], texts)
        figures["similarity"] = resample.mean({i: cosines[i] for i in released})
    stated = list(map(checks.survival, records, texts))
    for name in checks.STATED:
        if left := [found[name] for found in stated if name in found]:
            figures[f"{name}_left"] = sum(left)
    return figures
