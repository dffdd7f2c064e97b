"""Says whether the rewrite of a marked sentence is sound: natural, true, and with its point intact."""

import dataclasses
import difflib
from collections.abc import Sequence

import numpy as np
import tokenizers

from anon_jax.anonymization.verdicts import FAULTS
from anon_jax.errors import require
from anon_jax.inference.tagger import Tagger

LABELS = ("sound", *FAULTS)


@dataclasses.dataclass(frozen=True)
class Verifier:
    tagger: Tagger

    def __post_init__(self) -> None:
        require(
            self.tagger.labels == LABELS, "the verifier was trained with other labels than this release has"
        )

    def soundness(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        """A probability for each sentence in braces and its rewrite. It is 0 for a pair too long to read."""
        encoded = {i: encoding for i, pair in enumerate(pairs) if (encoding := self.encode(*pair))}
        found = np.zeros(len(pairs))
        for i, values in zip(encoded, self.tagger.probabilities([*encoded.values()]), strict=True):
            found[i] = values[judged_tokens(encoded[i]), 0].mean()
        return found

    def encode(self, marked: str, rewrite: str) -> tokenizers.Encoding | None:
        first, second = (text.encode(errors="replace").decode() for text in (marked, rewrite))
        encoding = self.tagger.tokenizer.encode(first, second)
        return encoding if len(encoding) <= self.tagger.length else None


def judged_tokens(pair: tokenizers.Encoding) -> list[int]:
    """Where the verdict is read: the first token, and the rewrite's tokens at and beside each edit."""
    old, new = ([i for i, side in enumerate(pair.sequence_ids) if side == wanted] for wanted in (0, 1))
    ids = pair.ids
    matcher = difflib.SequenceMatcher(None, [ids[i] for i in old], [ids[i] for i in new], autojunk=False)
    edits = [(start, end) for kind, _, _, start, end in matcher.get_opcodes() if kind != "equal"]
    return sorted({0, *(i for start, end in edits for i in new[max(start - 1, 0) : end + 1])})
