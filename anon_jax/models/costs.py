"""The arithmetic that a model needs, for utilisation figures. Padding and recomputation do not count."""

import functools
import math

import numpy as np

from anon_jax.models.model import is_adapter, layout
from anon_jax.models.spec import Spec
from anon_jax.tokens.packing import Rows


def flops(spec: Spec, tokens: int, predictions: int, attended: int, backward: bool = False) -> float:
    """For `tokens` through the layers and `predictions` through the head, with `attended` query-key pairs.

    The backward pass repeats a product once for each operand that needs a gradient.
    """
    arch, (frozen, adapter) = spec.arch, _products(spec)
    base, rest = frozen * tokens + arch.vocab * arch.width * predictions, adapter * tokens
    for layer in arch.layers:
        if layer.delta:  # As the recurrence: a recall, a write and a read.
            rest += 3 * layer.delta.heads * layer.delta.key_dim * layer.delta.value_dim * tokens
        else:
            rest += 2 * arch.heads * arch.head_dim * min(attended, layer.window * tokens or attended)
    return 2.0 * (base * (1 + backward * (1 if spec.lora.rank else 2)) + rest * (1 + 2 * backward))


def row_flops(spec: Spec, rows: Rows, backward: bool = False) -> float:
    """For a packed microbatch on the host. A shared prefix counts once."""
    used = np.arange(rows.tokens.shape[1]) <= rows.predictors.max(1, keepdims=True)
    attended = int((rows.positions[used] + 1).sum())
    return flops(spec, int(used.sum()), int((rows.predictors >= 0).sum()), attended, backward)


@functools.cache
def _products(spec: Spec) -> tuple[int, int]:
    """How many of the layers' weights, and of the adapter's, one token is multiplied by."""
    counts = [0, 0]
    for name, param in layout(spec).items():
        if name.startswith("layers.") and len(param.shape) > 1:
            experts = spec.arch.layers[int(name.split(".")[1])].experts if ".experts." in name else None
            counts[is_adapter(name)] += (experts.chosen if experts else param.shape[0]) * math.prod(
                param.shape[1:]
            )
    return counts[0], counts[1]
