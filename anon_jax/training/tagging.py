"""Token classification with several labels a token: weighted binary cross-entropy."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import optax

from anon_jax.inference.tagger import Tagger, WindowRows, pack
from anon_jax.models.token_classifier import TokenClassifier
from anon_jax.training.gradients import LossTerm
from anon_jax.training.losses import Mean


class TaggedText(NamedTuple):
    """A token takes the values of its last character."""

    text: str
    targets: np.ndarray  # [characters, labels], 0 or 1
    weights: np.ndarray  # [characters, labels]


def objective(model: TokenClassifier, microbatch: tuple[WindowRows, Any, Any]) -> dict[str, Mean]:
    rows, targets, weights = microbatch
    losses = optax.sigmoid_binary_cross_entropy(model.logits(*rows), targets)
    return {"loss": Mean((weights * losses).sum(), weights.any(-1).sum(dtype=losses.dtype))}


def term(examples: Sequence[TaggedText], tagger: Tagger) -> LossTerm:
    windows = [(example, window) for example in examples for window in tagger.windows(example.text)]
    microbatches = []
    for rows, places in pack([window for _, window in windows], tagger.model.spec.mesh):
        targets, weights = np.zeros((2, *rows.tokens.shape, len(tagger.labels)), np.float32)
        for place in places:
            example, window = windows[place.window]
            starts, ends = np.array(window.offsets).T
            targets[place.row, place.tokens] = example.targets[ends - 1]
            weights[place.row, place.tokens] = example.weights[ends - 1] * (starts < ends)[:, None]
        microbatches.append((rows, targets, weights))
    return LossTerm(objective, microbatches)
