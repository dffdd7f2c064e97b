"""Every fidelity metric for several sets of text, each with its floor."""

import collections
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anon_jax.reports.table import Report
from anon_jax.synthesis import metrics
from anon_jax.synthesis.extractors import Reader
from anon_jax.synthesis.schema import Features, Schema

REAL = "other real text"
# Groups of the report.
MAIN, LABELLED, DIFFERENCES = "Against real text", "As the labeller reads them", "Paired differences"
_RESAMPLES, _CLUSTERINGS = 20, 5


class TextSet(NamedTuple):
    texts: list[str]
    features: list[Features] | None  # Those that were requested, or a real text's labels.


class Tools(NamedTuple):
    embed: Callable[[Sequence[str]], np.ndarray]
    judge: Reader  # It gave no label and no reward.
    label: Callable[[Sequence[str], Schema], list[Features]]  # The public extractor, which gave both.
    learned: Callable[[Sequence[str]], float] | None  # Next-token accuracy after training on some texts.


class _Resampled(NamedTuple):
    """A statistic, and its value in each bootstrap draw. Every set meets the same draws of the real texts."""

    value: float
    draws: np.ndarray

    def interval(self, lowest: float = 0.0) -> dict[str, float]:
        """Two deviations either side. Repeated texts bias these statistics, so not the draws' percentiles."""
        spread = 2 * float(np.std(self.draws, ddof=1))
        low, high = max(lowest, self.value - spread), min(1.0, self.value + spread)
        return {"value": self.value, "low": low, "high": high}

    def minus(self, other: "_Resampled") -> dict[str, float]:
        return _Resampled(self.value - other.value, self.draws - other.draws).interval(lowest=-1.0)


def measure(real: TextSet, sets: Mapping[str, TextSet], fields: Schema, target: str, tools: Tools) -> Report:
    """All sets are cut to one size, since MAUVE and d_JS depend on it."""
    size = min(len(sample.texts) for sample in (real, *sets.values()))
    real, *cut = (TextSet(s.texts[:size], s.features and s.features[:size]) for s in (real, *sets.values()))
    names, truth, vectors = [field.name for field in fields], real.features or [], tools.embed(real.texts)
    seen, labelled = (read(real.texts, fields) if fields else [] for read in (tools.judge, tools.label))
    about = {"is_private": False, "texts": size}
    report = Report(f"Fidelity: {size} texts in each set", subject=list(sets)[-1], about=about, digits=3)
    report.notes.append("These figures read real text, and are outside the privacy guarantee.")
    report.add(MAIN, {}, ["The first row is what a faithful generator would score."])
    floors = {"next_token": tools.learned([])} if tools.learned else {}
    if fields:
        target, error = target or names[0], metrics.js_distance(truth, seen, names)
        answers = [row[target] for row in truth]
        commonest = [collections.Counter(answers).most_common(1)[0][0]]
        floors["f1"] = metrics.macro_f1([], commonest, real.texts, answers)
        report.about |= {"target": target, "extraction_error": error}
        report.notes.append(
            f"The extractor's own d_JS from the real labels is {error:.3f}. F1 is for {target}."
        )
        report.add(LABELLED, {}, ["That is the rules or model that label text and give rewards."])
        _add_shares(report, "real text", seen, fields)
    compared = {}
    for name, (texts, requested) in zip(sets, cut, strict=True):
        compared[name] = {"mauve": _mauve(vectors, tools.embed(texts))}
        row: dict[str, Any] = {"mauve": compared[name]["mauve"].interval()}
        if fields:
            found, own = tools.judge(texts, fields), tools.label(texts, fields)
            compared[name]["d_js"] = _distance(seen, found, names)
            row |= _by_field(truth, seen, requested, found, names)
            report.add(LABELLED, {name: _by_field(truth, labelled, requested, own, names)})
            _add_shares(report, name, found, fields)
            taught = [features[target] for features in requested or own]
            row["f1"] = metrics.macro_f1(texts, taught, real.texts, answers)
        if tools.learned:
            row["next_token"] = tools.learned(texts)
        report.add(MAIN, {name: row | {"words": float(np.mean([len(text.split()) for text in texts]))}})
    report.add(MAIN, {"no training text": floors})
    for first, second in itertools.combinations([name for name in sets if name != REAL], 2):
        differences = {key: figure.minus(compared[first][key]) for key, figure in compared[second].items()}
        report.add(DIFFERENCES, {f"{second} minus {first}": differences})
    return report


def _mauve(real: np.ndarray, synthetic: np.ndarray) -> _Resampled:
    def mean(a: np.ndarray, b: np.ndarray) -> float:
        return float(np.mean([metrics.mauve(real[a], synthetic[b], seed) for seed in range(_CLUSTERINGS)]))

    return _resample(len(real), mean)


def _distance(seen: list[Features], found: list[Features], names: list[str]) -> _Resampled:
    return _resample(
        len(found), lambda a, b: metrics.js_distance([seen[i] for i in a], [found[i] for i in b], names)
    )


def _by_field(
    truth: list[Features],
    seen: list[Features],
    requested: list[Features] | None,
    found: list[Features],
    names: list[str],
) -> dict[str, Any]:
    row = {"d_js": _distance(seen, found, names).interval()}
    if not requested:
        return row
    hits = metrics.followed(requested, found, names)
    return row | {
        "ifacc": _resample(len(hits), lambda a, _: hits[a].mean()).interval(),
        "ifacc_floor": metrics.followed_by_chance(requested, found, names),
        "feature_error": metrics.js_distance(truth, requested, names),
        "generation_error": metrics.js_distance(requested, found, names),
    }


def _resample(size: int, statistic: Callable[[np.ndarray, np.ndarray], float]) -> _Resampled:
    """`statistic` takes the indices of the real texts, and those of the other set's."""
    draws = np.random.default_rng(0).integers(size, size=(_RESAMPLES, 2, size))
    value = statistic(np.arange(size), np.arange(size))
    return _Resampled(float(value), np.array([statistic(*draw) for draw in draws]))


def _add_shares(report: Report, name: str, rows: Sequence[Features], fields: Schema) -> None:
    """These are the report's only detail."""
    for field in fields:
        counts = collections.Counter(row[field.name] for row in rows)
        shares = {f"is {value}": counts[value] / len(rows) for value in field.values}
        report.add(f"Share of texts by {field.name}", {name: shares}, is_detail=True)
