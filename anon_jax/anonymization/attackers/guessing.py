"""Option scoring when the truth is unknown: the options are built-in lists, and the model's own guess."""

import re
from collections.abc import Sequence

import numpy as np

from anon_jax.anonymization import attributes, marks, pieces
from anon_jax.anonymization.attackers import likelihood
from anon_jax.anonymization.attackers.free_form import Findings, Question
from anon_jax.anonymization.attackers.likelihood import OptionAttacker, Probe
from anon_jax.data.records import Finding
from anon_jax.inference.language_model import LanguageModel, among, generate_distinct

_NAMED = ("location", "birthplace")  # No list of these is complete.
_PIECE_WORDS = 30
_MOST_CUES = 5


class ListAttacker:
    """Certainty maps the top option's probability, from chance to 1, onto 1 to 5. It is not calibrated."""

    def __init__(self, model: LanguageModel, forced: bool = True):
        self._model, self._options, self._forced = model, OptionAttacker(model), forced

    def infer(self, questions: Sequence[Question]) -> list[Findings | None]:
        asked = [(question.text, name) for question in questions for name in question.attributes]
        named = [
            (i, (q.text, name)) for i, q in enumerate(questions) for name in q.attributes if name in _NAMED
        ]
        with among([i for i, _ in named]):
            own = self._own_guesses([pair for _, pair in named])
        probes = [
            Probe(name, tuple(dict.fromkeys([*attributes.listed(name), *own.get((text, name), ())])))
            for text, name in asked
        ]
        beliefs = self._options.attack(
            [(text, probe) for (text, _), probe in zip(asked, probes, strict=True)]
        )
        found = map(_finding, probes, beliefs)
        each = [[next(found) for _ in question.attributes] for question in questions]
        return [tuple(f for f in findings if self._forced or f.certainty > 1) for findings in each]

    def cues(self, text: str, finding: Finding) -> list[str]:
        """The words whose removal most lowers the top guess's score, in the piece that supports it best."""
        probe = Probe(finding.attribute, finding.guesses[:1])

        def support(texts: list[str]) -> np.ndarray:
            return np.concatenate(self._options.scores([(candidate, probe) for candidate in texts]))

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
        replies = generate_distinct(
            self._model, [likelihood.prompt(*pair) for pair in asked], [8] * len(asked)
        )
        name = r"^ ?([A-Z][\w'-]+(?:,? [A-Z][\w'-]+)*)"
        return {pair: re.findall(name, reply.text) for pair, reply in zip(asked, replies, strict=True)}


def _finding(probe: Probe, belief: np.ndarray) -> Finding:
    guesses = tuple(probe.options[i] for i in np.argsort(-belief, kind="stable")[:3])
    return Finding(
        probe.attribute, guesses, min(5, 1 + int(5 * (belief.max() - probe.chance) / (1 - probe.chance)))
    )
