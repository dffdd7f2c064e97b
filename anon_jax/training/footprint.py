"""What a step needs of one device, worked out from shapes: bytes of memory, and bytes from other devices."""

import functools
import math
from collections.abc import Callable

import jax.numpy as jnp

from anon_jax.inference.scorer import HEAD_CHUNK
from anon_jax.models import sharding
from anon_jax.models.architecture import Layer
from anon_jax.models.model import Parameter, bytes_per_weight, is_adapter, layout
from anon_jax.models.spec import Spec

_FLOAT = 4  # Activations, trained weights and their moments are float32.


@functools.cache
def parameters(spec: Spec, which: Callable[[str], bool] = bool) -> int:
    return sum(math.prod(param.shape) for name, param in layout(spec).items() if which(name))


def is_trained(spec: Spec, name: str) -> bool:
    return is_adapter(name) or not (spec.lora.rank or spec.int8)


def trained(spec: Spec) -> int:
    return parameters(spec, is_adapter) or parameters(spec)


@functools.cache
def weights(spec: Spec) -> int:
    """The model as it was loaded. It stays, as the frozen part or as the reference."""
    return sum(_held(param) * bytes_per_weight(spec, name) for name, param in layout(spec).items())


@functools.cache
def training_state(spec: Spec) -> int:
    """For each trained weight: itself, Adam's two moments, the gradient and a term's running sum."""
    return 5 * _FLOAT * sum(_held(param) for name, param in layout(spec).items() if is_trained(spec, name))


def unit_gradients(spec: Spec, units: int) -> int:
    """DP-SGD holds a gradient for each of a device's `units`. FSDP spreads the units, not each gradient."""
    trained = (param for name, param in layout(spec).items() if is_trained(spec, name))
    fsdp = spec.mesh.shape["fsdp"]
    return units * _FLOAT * sum(_held(s) * (fsdp if "fsdp" in str(s.sharding.spec) else 1) for s in trained)


def activations(spec: Spec, rows: int, length: int) -> int:
    """The temporary buffers of one microbatch's forward and backward passes, with `rows` rows a device."""
    arch, tokens = spec.arch, rows * length
    products = [_FLOAT * tokens * _kept_for_a_token(spec, layer) for layer in arch.layers]
    kept = _FLOAT * tokens * arch.width * len(arch.layers) + (0 if spec.remat else sum(products))
    in_a_layer = max(
        (2 + spec.remat) * size + _scores(spec, layer, rows, length)
        for layer, size in zip(arch.layers, products, strict=True)
    )
    vocab = _part(spec, "vocab", arch.vocab)
    in_the_head = _FLOAT * (2 * rows * min(HEAD_CHUNK, length) * vocab + 4 * tokens * arch.width)
    heads_gradient = 0 if spec.lora.rank else 2 * _FLOAT * vocab * arch.width
    return kept + max(in_a_layer, in_the_head) + heads_gradient + _gathered(spec)


def scoring(spec: Spec, rows: int, length: int) -> int:
    """The temporary buffers of a forward pass alone, which keeps nothing of the layers behind it."""
    arch = spec.arch
    in_a_layer = max(
        _FLOAT * rows * length * _kept_for_a_token(spec, layer) + _scores(spec, layer, rows, length)
        for layer in arch.layers
    )
    in_the_head = 2 * _FLOAT * rows * min(HEAD_CHUNK, length) * _part(spec, "vocab", arch.vocab)
    return max(in_a_layer, in_the_head) + _gathered(spec)


def sampling(spec: Spec, slots: int, capacity: int, width: int, prompt_tokens: int) -> int:
    """The cache of one device's `slots`, the packed prompts that refill it, and one step's logits."""
    arch, size, total = spec.arch, jnp.dtype(spec.dtype).itemsize, 0
    for layer in arch.layers:
        if delta := layer.delta:
            heads = _part(spec, "heads", delta.heads)
            total += _FLOAT * heads * slots * delta.key_dim * delta.value_dim
            total += prompt_tokens * (
                _FLOAT * heads * (delta.key_dim + delta.value_dim) + size * delta.channels
            )
        else:
            total += (
                2
                * size
                * _part(spec, "heads", arch.kv_heads)
                * arch.head_dim
                * (slots * capacity + prompt_tokens)
            )
    return total + 3 * _FLOAT * slots * width * arch.vocab + _gathered(spec)


def traffic(spec: Spec, tokens: int, backward: bool) -> dict[str, float]:
    """Bytes that a device receives along each mesh axis, in a pass over `tokens` tokens of its own.

    Over n devices, gathering or scattering B bytes moves B (n - 1) / n, and an all-reduce twice that.
    """
    share = {axis: 1 - 1 / size for axis, size in spec.mesh.shape.items()}
    fsdp, parameters = spec.mesh.shape["fsdp"], layout(spec)
    whole = fsdp * sum(
        _held(param) * bytes_per_weight(spec, name)
        for name, param in parameters.items()
        if _is_gathered(spec, name)
    )
    gradient = backward * training_state(spec) / 5
    passes = 1 + backward * (1 + spec.remat)
    sums = 2 * len(spec.arch.layers) * passes * tokens * spec.arch.width * _FLOAT
    return {
        "data": 2 * gradient * share["data"],
        "fsdp": ((1 + backward) * whole + fsdp * gradient) * share["fsdp"],
        "tensor": 2 * sums * share["tensor"],
    }


def _held(param: Parameter) -> int:
    return math.prod(param.sharding.shard_shape(param.shape))


def _part(spec: Spec, axis: str, size: int) -> int:
    ways = sharding.ways(spec.mesh, axis)
    return size if size % ways else size // ways


def _is_gathered(spec: Spec, name: str) -> bool:
    """An embedding that is not also the head is looked up where it lies."""
    param = layout(spec)[name]
    return "fsdp" in str(param.sharding.spec) and (spec.arch.tied or name != "embed_tokens.weight")


@functools.cache
def _gathered(spec: Spec) -> int:
    """Whole copies of two layers, or of one and the head: the one in use, and the next on its way."""
    parts: dict[str, int] = {}
    for name, param in layout(spec).items():
        if spec.mesh.shape["fsdp"] > 1 and _is_gathered(spec, name):
            part = name.split(".")[1] if name.startswith("layers.") else "head"
            parts[part] = parts.get(part, 0) + spec.mesh.shape["fsdp"] * _held(param) * bytes_per_weight(
                spec, name
            )
    return sum(sorted(parts.values())[-2:])


def _kept_for_a_token(spec: Spec, layer: Layer) -> int:
    """The results of a layer's products that its backward pass needs."""
    arch = spec.arch
    if delta := layer.delta:
        mixing = _part(spec, "mlp", delta.channels) + _part(spec, "heads", delta.heads) * delta.value_dim
    else:
        heads = (2 + arch.gated_attention) * _part(spec, "heads", arch.heads)
        mixing = (heads + 2 * _part(spec, "heads", arch.kv_heads)) * arch.head_dim
    if experts := layer.experts:
        mlp = experts.chosen * (2 * _part(spec, "mlp", experts.width) + arch.width)
    else:
        mlp = 2 * _part(spec, "mlp", arch.mlp_width)
    return mixing + mlp + arch.width * (1 + arch.output_norms) + spec.lora.rank * len(spec.lora.targets)


def _scores(spec: Spec, layer: Layer, rows: int, length: int) -> int:
    """Arrays with an entry for each head and each pair of tokens. A fused kernel makes none."""
    if delta := layer.delta:  # The convolution and the solve also make many arrays as wide as the layer.
        pairs, channels = _part(spec, "heads", delta.heads) * length, _part(spec, "mlp", delta.channels)
        return _FLOAT * rows * length * (3 * pairs + 16 * channels)
    is_plain = spec.attention == "plain"
    return is_plain * 2 * _FLOAT * rows * _part(spec, "heads", spec.arch.heads) * length**2
