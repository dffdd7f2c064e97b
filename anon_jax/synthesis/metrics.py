"""How close synthetic text is to real text, over arrays and labels."""

import collections
import warnings
from collections.abc import Sequence

import numpy as np
from scipy import special
from scipy.spatial import distance

from anon_jax.synthesis.schema import Features


def mauve(real: np.ndarray, synthetic: np.ndarray, seed: int = 0) -> float:
    """Of two sets of embeddings, quantized together: PCA to 90% of the variance, then n / 10 clusters."""
    from sklearn.cluster import KMeans
    from sklearn.decomposition import PCA
    from sklearn.preprocessing import normalize

    clusters = max(2, round(min(len(real), len(synthetic)) / 10))
    with warnings.catch_warnings(action="ignore"):  # A collapsed generator has too few distinct texts.
        points = PCA(0.9, svd_solver="covariance_eigh").fit_transform(
            normalize(np.concatenate([real, synthetic]))
        )
        labels = KMeans(clusters, n_init=1, random_state=seed).fit_predict(points)
    p, q = (np.bincount(part, minlength=clusters) / len(part) for part in np.split(labels, [len(real)]))
    return frontier_area(p, q)


def frontier_area(p: np.ndarray, q: np.ndarray) -> float:
    """Under the points (exp(-5 KL(q, r)), exp(-5 KL(p, r))), for 25 mixtures r = w p + (1 - w) q."""
    w = np.linspace(1e-6, 1 - 1e-6, 25)[:, None]
    x, y = (np.exp(-5 * special.rel_entr(side, w * p + (1 - w) * q).sum(1)) for side in (q, p))
    return float(-np.trapezoid([0.0, *y, 1.0], [1.0, *x, 0.0]))


def js_distance(first: Sequence[Features], second: Sequence[Features], names: Sequence[str]) -> float:
    """d_JS: the root of the Jensen-Shannon divergence in nats, averaged over the fields."""

    def one(name: str) -> float:
        a, b = (collections.Counter(row[name] for row in rows) for rows in (first, second))
        values = sorted(a | b)
        return float(np.nan_to_num(distance.jensenshannon([a[v] for v in values], [b[v] for v in values])))

    return float(np.mean([one(name) for name in names]))


def followed(requested: Sequence[Features], found: Sequence[Features], names: Sequence[str]) -> np.ndarray:
    """For each text, the share of fields that came out as requested. IFAcc is the mean."""
    return np.array([np.mean([a[n] == b[n] for n in names]) for a, b in zip(requested, found, strict=True)])


def followed_by_chance(
    requested: Sequence[Features], found: Sequence[Features], names: Sequence[str]
) -> float:
    """IFAcc if the same texts had ignored their prompts."""
    counts = [
        [collections.Counter(row[name] for row in rows) for rows in (requested, found)] for name in names
    ]
    return float(np.mean([sum(a[value] * b[value] for value in a) for a, b in counts]) / len(found) ** 2)


def macro_f1(texts: Sequence[str], labels: Sequence[str], real: Sequence[str], truth: Sequence[str]) -> float:
    """Of a logistic regression on TF-IDF, trained on `texts` and tested on `real`."""
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score
    from sklearn.pipeline import make_pipeline

    guesses = [labels[0]] * len(real)
    if len({*labels}) > 1:
        words = HashingVectorizer(n_features=2**15, alternate_sign=False, norm=None)
        model = make_pipeline(words, TfidfTransformer(), LogisticRegression(C=10, class_weight="balanced"))
        guesses = model.fit(texts, labels).predict(real)
    return float(f1_score(truth, guesses, labels=sorted({*truth}), average="macro", zero_division=0))
