"""An encoder over texts: embeddings and their similarity, named entities, and scores for pairs."""

import collections
import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import tokenizers

from anon_jax.data.entities import Entity
from anon_jax.errors import require
from anon_jax.inference import tagger
from anon_jax.inference.batching import Batching
from anon_jax.models import encoder, hf_files, plain_tokenizer, sharding
from anon_jax.runtime import hosts, storage
from anon_jax.tokens import packing

DEFAULT = "sentence-transformers/all-MiniLM-L6-v2"
_SHORTEST = 32


@dataclasses.dataclass(frozen=True)
class TextEncoder:
    model: encoder.Encoder
    tokenizer: tokenizers.Tokenizer
    mesh: sharding.AnyMesh
    length: int  # The most tokens at once.
    pooling: str  # mean or first

    @classmethod
    def load(cls, source: str, mesh: sharding.AnyMesh, compact: bool = False) -> "TextEncoder":
        """Follows sentence-transformers' files on length and pooling, where the folder has them."""
        folder = hf_files.locate(source)

        def optional(name: str) -> dict[str, Any]:
            return storage.read_json(folder / name) if (folder / name).exists() else {}

        model, tokenizer = encoder.load(folder, mesh, compact), plain_tokenizer.backend(folder)
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # A text that spells [SEP] stays text.
        most = model.shape.positions - model.shape.first_position
        length = min(most, optional("sentence_bert_config.json").get("max_seq_length") or most)
        modes = {key for key, on in optional("1_Pooling/config.json").items() if "_mode_" in key and on}
        known = modes in ({"pooling_mode_cls_token"}, {"pooling_mode_mean_tokens"}, set())
        require(known and not (folder / "2_Dense").exists(), f"{source} pools in a way that is not supported")
        return cls(model, tokenizer, mesh, length, "first" if "pooling_mode_cls_token" in modes else "mean")

    @property
    def labels(self) -> tuple[str, ...]:
        return self.model.shape.labels

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Unit vectors. A long text's windows are weighted by their tokens, or pooled as LUAR does."""
        each = [self._windows(text, overlap=0) for text in texts]
        found = iter(self._run([window for windows in each for window in windows], self.pooling))
        shape = self.model.shape
        vectors = np.zeros((len(texts), shape.episode_width or shape.width))
        for i, windows in enumerate(each):
            means = np.array([next(found) for _ in windows])
            vectors[i] = self.model.episode(means) if shape.episode_width else [*map(len, windows)] @ means
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    def similarity(self, originals: Sequence[str], rewrites: Sequence[str]) -> np.ndarray:
        """The cosine of each pair's embeddings, held from 0 to 1."""
        unique = sorted({*originals, *rewrites})
        vectors = dict(zip(unique, self.embed(unique), strict=True))
        return np.clip([vectors[a] @ vectors[b] for a, b in zip(originals, rewrites, strict=True)], 0.0, 1.0)

    def entities(self, texts: Sequence[str]) -> list[list[Entity]]:
        """A word takes its first token's label, from the window that shows the most around it."""
        require(self.model.shape.head == "tokens", "tagging needs a token classification model")
        windows = [(i, w) for i, text in enumerate(texts) for w in self._windows(text, self.length // 4)]
        tokens: list[dict[tuple[int, ...], tuple[int, str]]] = [{} for _ in texts]
        likeliest: dict[int, np.ndarray] = {}
        for rows, places in tagger.pack([window for _, window in windows], self.mesh):
            values = hosts.fetch(_likeliest(self.model, sharding.shard_batch(rows, self.mesh)))
            likeliest |= {place.window: values[place.row, place.tokens] for place in places}
        for index, (i, window) in enumerate(windows):
            for at, (word, span) in enumerate(zip(window.word_ids, window.offsets, strict=True)):
                if word is not None:
                    vote = min(at, len(window) - at), self.labels[likeliest[index][at]]
                    tokens[i][word, *span] = max(vote, tokens[i].get((word, *span), vote))
        return [_join_tags(found) for found in tokens]

    def score_pairs(self, pairs: Sequence[tuple[str, str]]) -> np.ndarray:
        """Logits, [pairs, labels]. A pair that is too long loses the end of its longer text."""
        require(self.model.shape.head == "sequence", "scoring pairs needs a sequence classification model")
        self.tokenizer.enable_truncation(self.length)
        inputs = [self.tokenizer.encode(_encodable(a), _encodable(b)) for a, b in pairs]
        return np.reshape(self._run(inputs, "logits"), (len(pairs), len(self.model.shape.labels)))

    def _windows(self, text: str, overlap: int) -> list[tokenizers.Encoding]:
        self.tokenizer.no_truncation()
        whole = self.tokenizer.encode(_encodable(text), add_special_tokens=False)
        whole.truncate(self.length - self.tokenizer.num_special_tokens_to_add(False), stride=overlap)
        first = self.tokenizer.post_process(whole)
        return [first, *first.overflowing]

    def _run(self, inputs: list[tokenizers.Encoding], output: str) -> list[np.ndarray]:
        by_length = collections.defaultdict(list)
        results: dict[int, np.ndarray] = {}
        for index, encoding in enumerate(inputs):
            by_length[min(self.length, packing.bucket(len(encoding), _SHORTEST))].append(index)
        for length, indices in by_length.items():
            most = max(1, Batching().length(self.mesh) // length) if len(inputs) > 1 else 1
            size = most * sharding.ways(self.mesh, "batch")
            for chosen in (indices[start : start + size] for start in range(0, len(indices), size)):
                batch = np.zeros((3, size, length), np.int32)
                for row, encoding in enumerate(inputs[index] for index in chosen):
                    batch[:, row, : len(encoding)] = encoding.ids, encoding.type_ids, encoding.attention_mask
                values = _forward(self.model, output, *sharding.shard_batch(list(batch), self.mesh))
                results |= dict(zip(chosen, hosts.fetch(values), strict=False))
        return [results[index] for index in range(len(inputs))]


@functools.partial(jax.jit, static_argnums=1)
def _forward(
    model: encoder.Encoder, output: str, tokens: jax.Array, types: jax.Array, mask: jax.Array
) -> jax.Array:
    hidden = model(tokens, types.clip(max=model.shape.types - 1), mask > 0)
    if output == "mean":
        return (hidden * mask[..., None]).sum(1) / mask.sum(1, keepdims=True).clip(1)
    return hidden[:, 0] if output == "first" else model.logits(hidden)


@jax.jit
def _likeliest(model: encoder.Encoder, rows: tagger.WindowRows) -> jax.Array:
    """Each token's label. It sees the tokens of its own window."""
    visible = rows.segments[:, :, None] == rows.segments[:, None, :]
    return model.logits(model.encode(rows.tokens, 0 * rows.tokens, rows.positions, visible)).argmax(-1)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def _join_tags(tokens: dict[tuple[int, ...], tuple[int, str]]) -> list[Entity]:
    """Tags are O, B-KIND to begin an entity, and I-KIND to go on with one."""
    words: dict[int, Entity] = {}
    for (word, start, end), (_, tag) in sorted(tokens.items()):
        words[word] = words.get(word, Entity(start, end, tag))._replace(end=end)
    entities: list[Entity] = []
    previous = "O"
    for start, end, tag in words.values():
        kind = tag.removeprefix("B-").removeprefix("I-")
        if kind == previous != "O" and not tag.startswith("B-"):
            entities[-1] = entities[-1]._replace(end=end)
        elif kind != "O":
            entities.append(Entity(start, end, kind))
        previous = kind
    return entities
