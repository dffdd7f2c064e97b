"""Rewrites sentences whose cues are marked: it drafts, checks, and chooses, or else puts in tags."""

import dataclasses
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anon_jax.anonymization import marks, pieces, rewriter
from anon_jax.anonymization.pieces import Span
from anon_jax.anonymizer import faithfulness, finder
from anon_jax.anonymizer.finder import Cue, Finder
from anon_jax.anonymizer.verifier import Verifier
from anon_jax.inference.language_model import LanguageModel
from anon_jax.inference.local import LocalModel

_LONGEST = 1000  # Characters in a sentence that the model is given.
_SAMPLES, _TEMPERATURE = 3, 0.8  # For a sentence whose greedy draft is refused or doubted.
# The verifier's probability: below the first a draft is doubted, and below the second refused.
_SOUND, _LEAST_SOUND = 0.45, 0.15
_LIKELIHOOD_WEIGHT = 0.3  # Of a draft's log-probability, beside the verifier's log-odds.
_MOST_RISE = 1.0  # In nats a token under the checker, from the original to its rewrite.


class Marked(NamedTuple):
    """A sentence, and its marked words."""

    text: str
    words: tuple[Cue, ...]

    @property
    def spans(self) -> list[Span]:
        return [(word.start, word.end) for word in self.words]

    @property
    def unmarked(self) -> set[str]:
        return set(marks.folded(pieces.join(self.text, self.spans, [" "] * len(self.words))))


class Draft(NamedTuple):
    sentence: Marked
    text: str
    log_probability: float  # Under the rewriter.
    soundness: float = 0.0  # Under the verifier.

    @property
    def merit(self) -> float:
        odds = self.soundness / max(1 - self.soundness, 1e-6)
        return math.log(odds) + _LIKELIHOOD_WEIGHT * self.log_probability


def tagged(sentence: Marked, least: float = 0.0) -> str:
    """Each marked phrase of at least this probability as a tag, such as [OCCUPATION]."""
    cues = [cue for cue in finder.phrases(sentence.text, sentence.words) if cue.probability >= least]
    tags = [f"[{re.sub('[^A-Z]+', '_', cue.attribute.upper()).strip('_') or 'HIDDEN'}]" for cue in cues]
    return pieces.join(sentence.text, [(cue.start, cue.end) for cue in cues], tags)


@dataclasses.dataclass(frozen=True)
class Generalizer:
    model: LocalModel
    template: rewriter.PromptTemplate
    finder: Finder
    checker: LanguageModel  # It measures fluency.
    verifier: Verifier
    seed: int = 0

    def rewrite(self, sentences: Sequence[Marked]) -> list[str]:
        waiting = [sentence for sentence in dict.fromkeys(sentences) if len(sentence.text) <= _LONGEST]
        greedy = self.accepted(self.drafts(waiting, 1, 0.0))
        done = {draft.sentence for draft in greedy if draft.soundness >= _SOUND}
        sampled = self.accepted(self.drafts([s for s in waiting if s not in done], _SAMPLES, _TEMPERATURE))
        better = [draft for draft in _best([*greedy, *sampled]).values() if draft not in greedy]
        best = _best([*greedy, *self.fluent(better)])
        return [best[s].text if s in best else tagged(s, self.finder.hiding.limit) for s in sentences]

    def drafts(self, sentences: Sequence[Marked], samples: int, temperature: float) -> list[Draft]:
        """The distinct ones that ended within their room."""
        if not sentences:
            return []
        completions = self.model.generate(
            [self.template.prompt(marks.braced(sentence.text, sentence.spans)) for sentence in sentences],
            max_new_tokens=[rewriter.token_limit(self.model, sentence.text) for sentence in sentences],
            banned=[self._banned(sentence) for sentence in sentences],
            temperature=temperature,
            samples=samples,
            seed=self.seed,
        )
        found = {
            (sentences[i // samples], completion.text.strip()): float(np.sum(completion.log_probs))
            for i, completion in enumerate(completions)
            if completion.finished and completion.log_probs is not None
        }
        return [Draft(*key, log_probability) for key, log_probability in found.items()]

    def accepted(self, drafts: Sequence[Draft]) -> list[Draft]:
        """The cheapest check goes first."""
        drafts = [
            draft
            for draft in drafts
            if not faithfulness.fault(draft.sentence.text, draft.sentence.spans, draft.text)
            and set(marks.folded(draft.text)).isdisjoint(marks.folded(" ".join(self._banned(draft.sentence))))
        ]
        pairs = [(marks.braced(d.sentence.text, d.sentence.spans), d.text) for d in drafts]
        scores = self.verifier.soundness(pairs).tolist()
        drafts = [draft._replace(soundness=score) for draft, score in zip(drafts, scores, strict=True)]
        drafts = [draft for draft in drafts if draft.soundness >= self._least_soundness(draft.sentence)]
        readings = self.finder.read([draft.text for draft in drafts])
        return [d for d, reading in zip(drafts, readings, strict=True) if not self._leaks(d, reading.words)]

    def _least_soundness(self, sentence: Marked) -> float:
        """A doubted draft is better than a tag, but not better than a sentence that may stay as it is."""
        must_change = any(word.probability >= self.finder.hiding.limit for word in sentence.words)
        return _LEAST_SOUND if must_change else _SOUND

    def _leaks(self, draft: Draft, cues: Sequence[Cue]) -> bool:
        """A word that stood unmarked in the original does not count, since tags would leave it too."""
        sure = (
            draft.text[cue.start : cue.end] for cue in cues if cue.probability >= self.finder.hiding.limit
        )
        return not draft.sentence.unmarked.issuperset(marks.folded(" ".join(sure)))

    def fluent(self, drafts: Sequence[Draft]) -> list[Draft]:
        """For samples. A greedy draft is spared this, as it refused only sound ones on validation texts."""
        return [draft for draft, rise in zip(drafts, self.rises(drafts), strict=True) if rise <= _MOST_RISE]

    def rises(self, drafts: Sequence[Draft]) -> list[float]:
        """How many more nats a token each draft takes than its original."""
        texts = list(dict.fromkeys(text for draft in drafts for text in (draft.sentence.text, draft.text)))
        if not texts:
            return []
        (scores,) = self.checker.score(["\n"], [texts])
        nats = {t: -score / self.checker.count_tokens(t) for t, score in zip(texts, scores, strict=True)}
        return [float(nats[draft.text] - nats[draft.sentence.text]) for draft in drafts]

    def _banned(self, sentence: Marked) -> list[str]:
        """The content words that the finder is sure of, unless they also stand unmarked."""
        rest = sentence.unmarked
        sure = (w for w in sentence.words if w.probability >= self.finder.hiding.limit)
        words = dict.fromkeys(sentence.text[word.start : word.end] for word in sure)
        return [
            word for word in words if not marks.is_function_word(word) and rest.isdisjoint(marks.folded(word))
        ]


def _best(drafts: Sequence[Draft]) -> dict[Marked, Draft]:
    return {draft.sentence: draft for draft in sorted(drafts, key=lambda draft: draft.merit)}
