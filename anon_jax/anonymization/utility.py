"""How much of a text its rewrite keeps, from 0 to 1.

The metrics' libraries are imported on first use: they take seconds, and `anonymize` needs none of them.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
import regex

Similarity = Callable[[Sequence[str], Sequence[str]], np.ndarray]  # Of originals and rewrites, by an encoder.


@functools.cache
def _stemmer() -> Callable[[str], str]:
    from nltk.stem import porter

    return functools.lru_cache(2**16)(porter.PorterStemmer().stem)


def words(text: str) -> list[str]:
    """rouge-score's own words on ASCII. It drops every other letter, so that Greek would score 0."""
    return regex.findall(r"\p{Han}|[^\W_\p{Han}]+", text.lower())


class _Words:
    def tokenize(self, text: str) -> list[str]:
        return [_stemmer()(word) if len(word) > 3 else word for word in words(text)]


def _rouge(kind: str, original: str, rewrite: str) -> float:
    from rouge_score import rouge_scorer

    if original == rewrite:
        return 1.0
    return rouge_scorer.RougeScorer([kind], tokenizer=_Words()).score(original, rewrite)[kind].fmeasure


def bleu(original: str, rewrite: str) -> float:
    import sacrebleu

    return min(1.0, sacrebleu.sentence_bleu(rewrite, [original]).score / 100)


rouge1 = functools.partial(_rouge, "rouge1")

METRICS: dict[str, Callable[[str, str], float]] = {
    "rouge1": rouge1,
    "rougeL": functools.partial(_rouge, "rougeL"),
    "bleu": bleu,
}


def overlap(original: str, rewrite: str) -> float:
    """AgentStealth's utility: the mean of ROUGE-1, ROUGE-L and BLEU."""
    return sum(metric(original, rewrite) for metric in METRICS.values()) / len(METRICS)
