"""Rewrites sentences whose cues are marked: it drafts, checks, and chooses, or else puts in tags."""

import dataclasses
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anon_jax.anonymization import marks, pieces, rewriter
from anon_jax.anonymization.pieces import Span
from anon_jax.anonymizer import faithfulness, finder
from anon_jax.anonymizer.finder import Cue, Finder
from anon_jax.inference.language_model import LanguageModel
from anon_jax.inference.local import LocalModel
from anon_jax.inference.text_encoder import TextEncoder

_LONGEST = 1000  # Characters in a sentence that the model is given.
_SAMPLES, _TEMPERATURE = 4, 0.7  # For a sentence whose greedy draft is refused.
_LEAST_ENTAILMENT = 0.5  # The probability that a rewrite follows from its original.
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
    nli: TextEncoder  # It says whether a rewrite follows from its original.
    seed: int = 0

    def rewrite(self, sentences: Sequence[Marked]) -> list[str]:
        waiting = [sentence for sentence in dict.fromkeys(sentences) if len(sentence.text) <= _LONGEST]
        best = {draft.sentence: draft for draft in self.accepted(self.drafts(waiting, 1, 0.0))}
        sampled = self.drafts([s for s in waiting if s not in best], _SAMPLES, _TEMPERATURE)
        for draft in sorted(self.fluent(self.accepted(sampled)), key=lambda draft: -draft.log_probability):
            best.setdefault(draft.sentence, draft)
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
        entailed = self.nli.entailment([(draft.sentence.text, draft.text) for draft in drafts])
        drafts = [draft for draft, p in zip(drafts, entailed, strict=True) if p >= _LEAST_ENTAILMENT]
        readings = self.finder.read([draft.text for draft in drafts])
        return [d for d, reading in zip(drafts, readings, strict=True) if not self._leaks(d, reading.words)]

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
