"""Token classification with several labels a token: weighted binary cross-entropy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import optax
import tokenizers

from anon_jax.inference.tagger import Tagger, WindowRows, pack
from anon_jax.models.token_classifier import TokenClassifier
from anon_jax.training.gradients import LossTerm
from anon_jax.training.losses import Mean


class TaggedText(NamedTuple):
    """A token takes the values of its last character."""

    text: str
    targets: np.ndarray  # [characters, labels], 0 or 1
    weights: np.ndarray  # [characters, labels]


class Window(NamedTuple):
    encoding: tokenizers.Encoding
    targets: np.ndarray  # [tokens, labels]
    weights: np.ndarray


def objective(model: TokenClassifier, microbatch: tuple[WindowRows, Any, Any]) -> dict[str, Mean]:
    rows, targets, weights = microbatch
    losses = optax.sigmoid_binary_cross_entropy(model.logits(*rows), targets)
    return {"loss": Mean((weights * losses).sum(), weights.any(-1).sum(dtype=losses.dtype))}


def windows(example: TaggedText, tagger: Tagger) -> list[Window]:
    found = []
    for encoding in tagger.windows(example.text):
        starts, ends = np.array(encoding.offsets).T
        weights = example.weights[ends - 1] * (starts < ends)[:, None]
        found.append(Window(encoding, example.targets[ends - 1], weights))
    return found


def term(windows: Sequence[Window], tagger: Tagger) -> LossTerm:
    microbatches = []
    for rows, places in pack([window.encoding for window in windows], tagger.model.spec.mesh):
        targets, weights = np.zeros((2, *rows.tokens.shape, len(tagger.labels)), np.float32)
        for place in places:
            targets[place.row, place.tokens] = windows[place.window].targets
            weights[place.row, place.tokens] = windows[place.window].weights
        microbatches.append((rows, targets, weights))
    return LossTerm(objective, microbatches)
