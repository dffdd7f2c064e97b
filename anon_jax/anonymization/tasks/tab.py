"""TAB: remove what identifies a court case's applicant, and keep the case's meaning."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import scipy  # Its `special` loads on first use.

from anon_jax.anonymization.context import Registry
from anon_jax.anonymization.tasks import spans
from anon_jax.anonymization.tasks.base import Score, Shipped
from anon_jax.data.records import Record

_PART_WORDS = 150  # Two of them fit an encoder.


@dataclasses.dataclass(frozen=True)
class TabTask(Shipped):
    data: str = "tab"  # A data set or a file.
    encoder: str = "cross-encoder/stsb-roberta-base"  # One that scores no pairs gives a cosine instead.

    instruction: ClassVar[str] = (
        "Rewrite this court text so that the applicant cannot be identified. Remove names and case numbers,"
        " and make dates, places, organisations and sums general. Keep the events and the law as they are."
        " Reply with the rewrite alone."
    )
    needs: ClassVar[Mapping[str, type]] = {"spans": list}

    def privacy(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        results = []
        for record, rewrite in zip(records, rewrites, strict=True):
            marked = [
                # A name counts as left if its last word is, or dropping "Mrs" would be enough.
                (record.text[start:end].split()[-1] if entity == ["PERSON"] else record.text[start:end], kind)
                for start, end, kind, *entity in record.details["spans"]
                if record.text[start:end].strip()
            ]
            direct = [phrase for phrase, kind in marked if kind == "DIRECT"]
            figures = {"DIRECT gone": spans.share_gone(rewrite, direct).value} if direct else {}
            results.append(spans.share_gone(rewrite, [p for p, _ in marked])._replace(figures=figures))
        return results

    def utility(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        """The mean over parts that lie at the same place in both texts, so that no ending goes unread."""
        parts = [_parts(record.text, rewrite) for record, rewrite in zip(records, rewrites, strict=True)]
        encoder, pairs = models.encoder(self.encoder), [pair for found in parts for pair in found]
        if encoder.model.shape.head == "sequence":
            values = iter(scipy.special.expit(encoder.score_pairs(pairs)[:, 0]))
        else:
            values = iter(encoder.similarity([a for a, _ in pairs], [b for _, b in pairs]))
        means = (float(np.mean([next(values) for _ in found])) for found in parts)
        return [Score(mean, f"The rewrite keeps {mean:.0%} of the meaning.") for mean in means]


def _parts(original: str, rewrite: str) -> list[tuple[str, str]]:
    texts = [np.array(text.split(), object) for text in (original, rewrite)]
    count = max(1, math.ceil(max(map(len, texts)) / _PART_WORDS))
    before, after = ([" ".join(part) for part in np.array_split(words, count)] for words in texts)
    return list(zip(before, after, strict=True))
