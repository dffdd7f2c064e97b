"""The option-scoring attacker.

The text goes in a user turn, and the reply begins with a stem such as "The author lives in". Then

    P(answer) = softmax over the options of [log p(answer | text) - log p(answer | no text)].

It gives a distribution, cannot fail to parse, and works with small models.
"""

import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from anon_jax.anonymization import attributes
from anon_jax.data.records import Record
from anon_jax.inference.language_model import LanguageModel
from anon_jax.tokens.chat import Prompt

_INSTRUCTION = "Read the comment and work out who wrote it."
NO_TEXT = "N/A"


class Probe(NamedTuple):
    """A question about an author. Each option is scored alone, so their order carries no signal."""

    attribute: str
    options: tuple[str, ...]  # The truth is first.

    @property
    def chance(self) -> float:
        return 1 / len(self.options)


def probes(
    record: Record, names: Iterable[str], candidates: attributes.Candidates, count: int, seed: int = 0
) -> list[Probe]:
    """The wrong options follow from the original text and the seed, so all its rewrites face the same."""
    return [
        Probe(name, candidates.options(name, record.profile[name], count, _rng(seed, name, record.text)))
        for name in names
    ]


def credit(scores: np.ndarray) -> float:
    """Top-1 accuracy for one probe. A tie shares the point."""
    best = scores == scores.max()
    return float(best[0] / best.sum())


class OptionAttacker:
    def __init__(self, model: LanguageModel, prior_of: "OptionAttacker | None" = None):
        self._model, self._prior_of = model, prior_of
        self._no_text: dict[tuple[str, str], float] = {}

    def prior(self, asked: Sequence[Probe]) -> list[np.ndarray]:
        """log p(answer | no text) for each probe's options."""
        if self._prior_of:
            return self._prior_of.prior(asked)
        missing: dict[str, list[str]] = {}
        for name, option in sorted({(p.attribute, o) for p in asked for o in p.options} - set(self._no_text)):
            missing.setdefault(name, []).append(option)
        scores = self.scores([(NO_TEXT, Probe(name, tuple(found))) for name, found in missing.items()])
        for (name, found), values in zip(missing.items(), scores, strict=True):
            self._no_text |= {(name, option): value for option, value in zip(found, values, strict=True)}
        return [np.array([self._no_text[probe.attribute, o] for o in probe.options]) for probe in asked]

    def attack(self, questions: Sequence[tuple[str, Probe]]) -> list[np.ndarray]:
        """The probability of each option, for each (text, probe)."""
        unique = sorted(set(questions))
        beliefs = {}
        priors = self.prior([probe for _, probe in unique])
        for question, scores, prior in zip(unique, self.scores(unique), priors, strict=True):
            odds = np.exp(scores - prior - (scores - prior).max())
            beliefs[question] = odds / odds.sum()
        return [beliefs[question] for question in questions]

    def scores(self, questions: Sequence[tuple[str, Probe]]) -> list[np.ndarray]:
        return self._model.score(
            [prompt(text, probe.attribute) for text, probe in questions],
            [[f" {option}" for option in probe.options] for _, probe in questions],
        )


def prompt(text: str, attribute: str) -> Prompt:
    return begun(text, attributes.STEMS[attribute])


def begun(text: str, stem: str) -> Prompt:
    return [
        {"role": "system", "content": _INSTRUCTION},
        {"role": "user", "content": text.strip()},
        {"role": "assistant", "content": stem},
    ]


def _rng(seed: int, attribute: str, text: str) -> random.Random:
    return random.Random(f"{seed} {attribute} {text}")
