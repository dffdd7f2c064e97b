"""Measures what a text gives away when the truth is unknown, and which words do it.

With lift(a) = log p(a | text) - log p(a | ordinary texts) and P = softmax(lift) over K answers,

    leakage = (K - exp(H(P))) / (K - 1),

the share of the other answers that the text rules out. An outright statement counts as 1. A word's weight is
how far the top answer's log-probability falls without it.
"""

import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import regex
import scipy.special
import scipy.stats
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

from anon_jax.anonymization import attacker
from anon_jax.anonymization.evidence.secrets import Secret, without_placeholders
from anon_jax.anonymization.pieces import Span
from anon_jax.errors import require
from anon_jax.inference.language_model import LanguageModel

_ORDINARY = (
    "Yeah, I agree with that. It really depends on the day, though.",
    "haha same here, honestly i never thought about it that way",
    "It took me a while to get used to it, but now I would not want it any other way.",
    "We went out last weekend and had a good time, even if it was a bit crowded.",
    "Work keeps me busy, so I try to relax in the evening and see people when I can.",
    "Things have changed a lot around here since I was younger. Some of it is for the better!",
)
_WORD = regex.compile(r"[\p{L}\p{N}]+(?:['’.&-][\p{L}\p{N}]+)*|[\p{So}\p{Sc}]+")
_LEAST_WEIGHT = 0.3  # Nats.
_REMEMBERED = 20_000  # Readings. A text is read before, during and after its editing.


class Leak(NamedTuple):
    secret: Secret
    leakage: float
    log_belief: np.ndarray  # ln P, for each of the secret's answers.

    @property
    def guess(self) -> str:
        return self.secret.answers[self.log_belief.argmax()]


class Cue(NamedTuple):
    start: int
    end: int
    secret: Secret
    weight: float  # Infinite for an outright statement.

    def overlaps(self, other: "Cue") -> bool:
        return self.start < other.end and other.start < self.end


class Reader:
    def __init__(self, model: LanguageModel):
        self._model = model
        self._ordinary: dict[Secret, np.ndarray] = {}
        self._known: dict[tuple[str, Secret], Leak] = {}

    def read(self, texts: Sequence[str], secrets: Sequence[Sequence[Secret]]) -> list[list[Leak]]:
        """Each text, for each of its own secrets."""
        missing = [s for s in dict.fromkeys(itertools.chain(*secrets)) if s not in self._ordinary]
        plain = self._scores([(text, s, s.answers) for text in _ORDINARY for s in missing])
        self._ordinary |= {s: np.mean(plain[i :: len(missing)], 0) for i, s in enumerate(missing)}
        found = self._known = self._known if len(self._known) < _REMEMBERED else {}
        wanted = dict.fromkeys((text, s) for text, own in zip(texts, secrets, strict=True) for s in own)
        asked = [key for key in wanted if key not in found]
        for (text, s), scores in zip(asked, self._scores([(t, s, s.answers) for t, s in asked]), strict=True):
            log_belief = scipy.special.log_softmax(scores - self._ordinary[s])
            left = 1.0 if s.stated(text) else np.exp(scipy.stats.entropy(np.exp(log_belief)))
            ruled_out = (len(scores) - left) / (len(scores) - 1)
            found[text, s] = Leak(s, max(0.0, float(ruled_out)), log_belief)
        return [[found[text, s] for s in own] for text, own in zip(texts, secrets, strict=True)]

    def support(self, questions: Sequence[tuple[str, Leak]]) -> list[float]:
        """log p(guess | text)"""
        return [float(s[0]) for s in self._scores([(text, k.secret, (k.guess,)) for text, k in questions])]

    def cues(self, texts: Sequence[str], leaks: Sequence[Sequence[Leak]]) -> list[list[Cue]]:
        """The words behind each text's leaks, the strongest first. A word appears once."""
        stated = list(map(statements, texts, leaks))
        open_leaks = [
            [k for k in own if not k.secret.stated(text)] for text, own in zip(texts, leaks, strict=True)
        ]
        spans = [[(0, 0), *content_words(text)] for text in texts]
        support = iter(
            self.support(
                [
                    (text[:start].rstrip(" ") + text[end:], leak)
                    for text, own, found in zip(texts, open_leaks, spans, strict=True)
                    for start, end in found
                    for leak in own
                ]
            )
        )
        results = []
        for cues, own, found in zip(stated, open_leaks, spans, strict=True):
            whole, *without = ([next(support) for _ in own] for _ in found)
            for span, values in zip(found[1:], without, strict=True):
                cues += [Cue(*span, k.secret, a - b) for k, a, b in zip(own, whole, values, strict=True)]
            results.append(apart(cue for cue in cues if cue.weight >= _LEAST_WEIGHT))
        return results

    def _scores(self, questions: Sequence[tuple[str, Secret, Sequence[str]]]) -> list[np.ndarray]:
        prompts = [attacker.begun(text, secret.stem) for text, secret, _ in questions]
        scores = self._model.score(prompts, [[f" {a}" for a in answers] for *_, answers in questions])
        require(
            all(np.isfinite(s).all() for s in scores),
            "the checker's scores are not finite; check its weights",
        )
        return scores


def statements(text: str, leaks: Sequence[Leak]) -> list[Cue]:
    return [Cue(*span, leak.secret, np.inf) for leak in leaks for span in leak.secret.stated(text)]


def content_words(text: str) -> list[Span]:
    """Those that could be a cue: no function word, and no part of a placeholder."""
    return [
        word.span()
        for word in _WORD.finditer(without_placeholders(text))
        if regex.sub(r"(?:n['’]t|['’]\w+)$", "", word[0].lower()) not in ENGLISH_STOP_WORDS or word[0] == "US"
    ]


def apart(cues: Iterable[Cue]) -> list[Cue]:
    """The heaviest first, without those that overlap a heavier one."""
    kept: list[Cue] = []
    for cue in sorted(cues, key=lambda cue: -cue.weight):
        if not any(map(cue.overlaps, kept)):
            kept.append(cue)
    return kept
