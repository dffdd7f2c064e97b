"""A token classifier over texts: the probability of each label at each token."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import tokenizers

from anon_jax.models import hf_files, plain_tokenizer, sharding, token_classifier
from anon_jax.models.token_classifier import TokenClassifier
from anon_jax.runtime import hosts
from anon_jax.tokens import packing

ROW_LENGTH, _SHORT_ROW = 256, 64
_OVERLAP = 64  # Tokens that a long text's windows share.


class WindowRows(NamedTuple):
    """Several windows to a row. Each array is [rows, tokens]."""

    tokens: Any
    positions: Any
    segments: Any  # Padding is segment 0.


class WindowPlace(NamedTuple):
    window: int
    row: int
    tokens: slice


class Tagged(NamedTuple):
    offsets: np.ndarray  # [tokens, 2] in characters
    probabilities: np.ndarray  # [tokens, labels]


@dataclasses.dataclass(frozen=True)
class Tagger:
    model: TokenClassifier
    tokenizer: tokenizers.Tokenizer

    @classmethod
    def load(cls, source: str, mesh: sharding.AnyMesh, compact: bool = False) -> "Tagger":
        folder = hf_files.locate(source)
        return cls.over(token_classifier.load(folder, mesh, compact), token_classifier.base_of(folder))

    @classmethod
    def over(cls, model: TokenClassifier, base: str) -> "Tagger":
        tokenizer = plain_tokenizer.backend(hf_files.locate(base))
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True  # A text that spells </s> stays text.
        if hasattr(tokenizer.post_processor, "trim_offsets"):
            # A window is processed twice, and a second trim would leave nothing of a token such as " 9".
            tokenizer.post_processor.trim_offsets = False
        return cls(model, tokenizer)

    @property
    def labels(self) -> tuple[str, ...]:
        return self.model.spec.shape.labels

    @property
    def length(self) -> int:
        """The most tokens in a window."""
        return min(ROW_LENGTH, self.model.spec.shape.positions - self.model.spec.shape.first_position)

    def tag(self, texts: Sequence[str]) -> list[Tagged]:
        """A token takes its probabilities from the window that shows the most around it."""
        each = [self.windows(text) for text in texts]
        in_order = iter(self.probabilities([window for own in each for window in own]))
        return [self._joined([(window, next(in_order)) for window in own]) for own in each]

    def probabilities(self, windows: Sequence[tokenizers.Encoding]) -> list[np.ndarray]:
        """[tokens, labels] for each window."""
        found: dict[int, np.ndarray] = {}
        for rows, places in pack(windows, self.model.spec.mesh):
            values = hosts.fetch(_probabilities(self.model, sharding.shard_batch(rows, self.model.spec.mesh)))
            found |= {place.window: values[place.row, place.tokens] for place in places}
        return [found[index] for index in range(len(windows))]

    def windows(self, text: str) -> list[tokenizers.Encoding]:
        whole = self.tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False)
        room = self.length - self.tokenizer.num_special_tokens_to_add(False)
        whole.truncate(room, stride=min(_OVERLAP, room // 4))
        first = self.tokenizer.post_process(whole)
        return [first, *first.overflowing]

    def _joined(self, windows: list[tuple[tokenizers.Encoding, np.ndarray]]) -> Tagged:
        best: dict[tuple[int, int], tuple[int, np.ndarray]] = {}
        for window, values in windows:
            for at, (start, end) in enumerate(window.offsets):
                context = min(at, len(window) - at)
                if start < end and context > best.get((start, end), (-1,))[0]:
                    best[start, end] = context, values[at]
        spans = sorted(best)
        probabilities = np.reshape([best[span][1] for span in spans], (-1, len(self.labels)))
        return Tagged(np.array(spans, int).reshape(-1, 2), probabilities)


def pack(
    windows: Sequence[tokenizers.Encoding], mesh: sharding.AnyMesh
) -> list[tuple[WindowRows, list[WindowPlace]]]:
    """Microbatches of one row a device, filled by first fit, longest first."""
    bins: list[list[int]] = []
    length = packing.bucket(max(map(len, windows), default=0), ROW_LENGTH)
    room = np.full(len(windows), length)
    for index in sorted(range(len(windows)), key=lambda index: -len(windows[index])):
        row = int(np.argmax(room >= len(windows[index])))
        if row == len(bins):
            bins.append([])
        bins[row].append(index)
        room[row] -= len(windows[index])
    size = sharding.ways(mesh, "batch")
    return [
        _lay_out(windows, bins[start : start + size], size, length) for start in range(0, len(bins), size)
    ]


def _lay_out(
    windows: Sequence[tokenizers.Encoding], bins: list[list[int]], size: int, length: int
) -> tuple[WindowRows, list[WindowPlace]]:
    is_short = all(sum(len(windows[index]) for index in members) <= _SHORT_ROW for members in bins)
    rows, places = WindowRows(*np.zeros((3, size, _SHORT_ROW if is_short else length), np.int32)), []
    for row, members in enumerate(bins):
        start = 0
        for segment, index in enumerate(members, 1):
            span = slice(start, start + len(windows[index]))
            rows.tokens[row, span] = windows[index].ids
            rows.positions[row, span] = np.arange(len(windows[index]))
            rows.segments[row, span] = segment
            places.append(WindowPlace(index, row, span))
            start = span.stop
    return rows, places


@jax.jit
def _probabilities(model: TokenClassifier, rows: WindowRows) -> jax.Array:
    return jax.nn.sigmoid(model.logits(*rows))
