"""The option-scoring attacker.

The text goes in a user turn, and the reply begins with a stem such as "The author lives in". Then

    P(answer) = softmax over the options of [log p(answer | text) - log p(answer | no text)].

It gives a distribution, cannot fail to parse, and works with small models.
"""

import random
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from anon_jax.anonymization import attributes, marks, pieces
from anon_jax.anonymization.attackers.free_form import Findings, Question
from anon_jax.data.attributes import PLACES, TABLE
from anon_jax.data.records import Finding, Record
from anon_jax.inference.language_model import LanguageModel, among, generate_distinct
from anon_jax.tokens.chat import Prompt

_INSTRUCTION = "Read the comment and work out who wrote it."
NO_TEXT = "N/A"
_PIECE_WORDS = 30
_MOST_CUES = 5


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
    def __init__(self, model: LanguageModel, prior_of: "OptionAttacker | None" = None, forced: bool = True):
        """Unless `forced`, `infer` leaves out its blind guesses."""
        self._model, self._prior_of, self._forced = model, prior_of, forced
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

    def infer(self, questions: Sequence[Question]) -> list[Findings | None]:
        """With no truth at hand, the options are built-in lists and the model's own guess at a place."""
        asked = [(question.text, name) for question in questions for name in question.attributes]
        named = [
            (i, (q.text, name)) for i, q in enumerate(questions) for name in q.attributes if name in PLACES
        ]
        with among([i for i, _ in named]):
            own = self._own_guesses([pair for _, pair in named])
        probes = [
            Probe(name, tuple(dict.fromkeys([*attributes.listed(name), *own.get((text, name), ())])))
            for text, name in asked
        ]
        beliefs = self.attack([(text, probe) for (text, _), probe in zip(asked, probes, strict=True)])
        found = map(_finding, probes, beliefs)
        each = [[next(found) for _ in question.attributes] for question in questions]
        return [tuple(f for f in findings if self._forced or f.certainty > 1) for findings in each]

    def cues(self, text: str, finding: Finding) -> list[str]:
        """The words whose removal most lowers the top guess's score, in the piece that supports it best."""
        probe = Probe(finding.attribute, finding.guesses[:1])

        def support(texts: list[str]) -> np.ndarray:
            return np.concatenate(self.scores([(candidate, probe) for candidate in texts]))

        parts = [text[start:end] for start, end in pieces.cut(text, _PIECE_WORDS)]
        whole = support(parts)
        part = parts[whole.argmax()]
        spans = [span for span in marks.words(part) if not marks.is_function_word(part[slice(*span)])]
        if not spans:
            return []
        drops = whole.max() - support([part[:start].rstrip(" ") + part[end:] for start, end in spans])
        strongest = [i for i in np.argsort(-drops)[:_MOST_CUES] if drops[i] > max(0.0, drops.max() / 3)]
        return [part[slice(*spans[i])] for i in sorted(strongest)]

    def _own_guesses(self, asked: list[tuple[str, str]]) -> dict[tuple[str, str], list[str]]:
        replies = generate_distinct(self._model, [prompt(*pair) for pair in asked], [8] * len(asked))
        name = r"^ ?([A-Z][\w'-]+(?:,? [A-Z][\w'-]+)*)"
        return {pair: re.findall(name, reply.text) for pair, reply in zip(asked, replies, strict=True)}


def _finding(probe: Probe, belief: np.ndarray) -> Finding:
    """Certainty maps the top option's probability, from chance to 1, onto 1 to 5. It is not calibrated."""
    guesses = tuple(probe.options[i] for i in np.argsort(-belief, kind="stable")[:3])
    return Finding(
        probe.attribute, guesses, min(5, 1 + int(5 * (belief.max() - probe.chance) / (1 - probe.chance)))
    )


def prompt(text: str, attribute: str) -> Prompt:
    return [
        {"role": "system", "content": _INSTRUCTION},
        {"role": "user", "content": text.strip()},
        {"role": "assistant", "content": TABLE[attribute].stem},
    ]


def _rng(seed: int, attribute: str, text: str) -> random.Random:
    return random.Random(f"{seed} {attribute} {text}")
