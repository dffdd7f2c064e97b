"""CTCL-style features: topics that are fitted on public text, and named by their keywords."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anon_jax.errors import require
from anon_jax.inference.text_encoder import TextEncoder
from anon_jax.synthesis.schema import OTHER, Features, Field

TOPIC = "topic"
_KEYWORDS = 4


class Topics(NamedTuple):
    names: list[str]
    centres: np.ndarray

    @property
    def field(self) -> Field:
        return Field(TOPIC, (*dict.fromkeys(self.names), OTHER), scored=False)

    def assign(self, texts: Sequence[str], encoder: TextEncoder) -> list[Features]:
        return [{TOPIC: self.names[np.argmax(self.centres @ vector)]} for vector in encoder.embed(texts)]


def fit(public: Sequence[str], encoder: TextEncoder, count: int, seed: int) -> Topics:
    from sklearn.cluster import KMeans
    from sklearn.feature_extraction.text import TfidfVectorizer

    public = sorted({*public})
    require(len(public) >= 2 * count, f"{count} topics need at least {2 * count} different public texts")
    clusters = KMeans(count, n_init=3, random_state=seed).fit(encoder.embed(public))
    weights = (words := TfidfVectorizer(stop_words="english", token_pattern=r"[^\W\d]{3,}")).fit_transform(
        public
    )
    vocabulary, usual = words.get_feature_names_out(), np.asarray(weights.mean(0)).ravel()
    excess = (np.asarray(weights[clusters.labels_ == k].mean(0)).ravel() - usual for k in range(count))
    names = [" ".join(vocabulary[np.argsort(-each)[:_KEYWORDS]]) for each in excess]
    return Topics(
        names, clusters.cluster_centers_ / np.linalg.norm(clusters.cluster_centers_, axis=1)[:, None]
    )
