"""Finds the words that belong to an answer's subject, as "ward" and "patients" belong to "nurse".

Where several words point the same way, the reader misses none of them, and so blames none. Here each word w
stands alone. With c(w, a) the cosine of two embeddings less its mean over the K answers,

    closeness(w) = max over a of [c(w, a) + 0.04 ln(K P(a | text))].
"""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np

from anon_jax.anonymization.evidence.reader import Cue, Leak, apart, content_words
from anon_jax.anonymization.evidence.secrets import Secret

_BELIEF_WEIGHT = 0.04


@dataclasses.dataclass(frozen=True)
class Topics:
    embed: Callable[[Sequence[str]], np.ndarray]  # Unit vectors.
    _answers: dict[Secret, np.ndarray] = dataclasses.field(default_factory=dict)

    def cues(self, texts: Sequence[str], leaks: Sequence[Sequence[Leak]], least: float) -> list[list[Cue]]:
        """Each text's words of at least this closeness, the closest first."""
        spans = [content_words(text) if own else [] for text, own in zip(texts, leaks, strict=True)]
        words = sorted({text[slice(*span)] for text, own in zip(texts, spans, strict=True) for span in own})
        vectors = dict(zip(words, self.embed(words) if words else (), strict=True))
        results = []
        for text, own, found in zip(texts, leaks, spans, strict=True):
            cues = (
                Cue(start, end, leak.secret, self._closeness(vectors[text[start:end]], leak))
                for start, end in found
                for leak in own
                if leak.secret.has_topics and text[start:end].lower() not in leak.secret.fillers
            )
            results.append(apart(cue for cue in cues if cue.weight >= least))
        return results

    def _closeness(self, word: np.ndarray, leak: Leak) -> float:
        if leak.secret not in self._answers:
            answers = self.embed(leak.secret.answers)
            self._answers[leak.secret] = answers - answers.mean(0)
        lift = leak.log_belief + np.log(len(leak.log_belief))
        return float((self._answers[leak.secret] @ word + _BELIEF_WEIGHT * lift).max())
