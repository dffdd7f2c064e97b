"""A mixture of experts: each token goes through the few MLPs that a router picks for it.

Shapes: T tokens, W width, E experts, M an expert's width, C experts chosen for a token, N = T C copies.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import nnx

from anon_jax.models import grouped, layers
from anon_jax.models.architecture import ExpertShape
from anon_jax.models.quantization import Matrix, Quantized
from anon_jax.models.sharding import device_kind, on_cpu, platform, sharding
from anon_jax.models.spec import Spec


class Stack(nnx.Module):
    """All the experts' weights. Hugging Face's files hold a tensor for each expert."""

    def __init__(self, spec: Spec, shape: ExpertShape):
        width, inner = spec.width, (shape.width, ("mlp", shape.width))
        self.gate_proj, self.up_proj, self.down_proj = (
            layers.weight((shape.count, out[0], in_[0]), None, out[1], in_[1])
            for out, in_ in ((inner, width), (inner, width), (width, inner))
        )
        self.gate_proj_scale = layers.scale_for(self.gate_proj) if spec.int8 else None
        self.up_proj_scale = layers.scale_for(self.up_proj) if spec.int8 else None
        self.down_proj_scale = layers.scale_for(self.down_proj) if spec.int8 else None

    def matrices(self) -> tuple[Matrix, Matrix, Matrix]:
        return (
            layers.matrix(self.gate_proj, self.gate_proj_scale),
            layers.matrix(self.up_proj, self.up_proj_scale),
            layers.matrix(self.down_proj, self.down_proj_scale),
        )


class Experts(nnx.Module):
    def __init__(self, spec: Spec, shape: ExpertShape):
        self.spec, self.shape = spec, shape
        self.gate = spec.linear("gate", (shape.count, None), spec.width)
        self.experts = Stack(spec, shape)

    def __call__(self, x: jax.Array) -> jax.Array:
        shares, chosen = jax.lax.top_k(jax.nn.softmax(self.gate(x)), self.shape.chosen)
        if self.shape.renormalize:
            shares /= shares.sum(-1, keepdims=True)

        # The compiler would sort the tokens of all devices together, so each device runs its own.
        mesh, inner = self.spec.mesh, ("mlp", self.shape.width)
        rows = sharding(mesh, ("batch", len(x))).spec
        up, down = sharding(mesh, None, inner).spec, sharding(mesh, None, None, inner).spec

        def per_device(x: jax.Array, shares: jax.Array, chosen: jax.Array, *weights: Matrix) -> jax.Array:
            outputs_TCW = self._run(x.reshape(-1, x.shape[-1]), chosen.ravel(), *weights)
            mixed = (outputs_TCW.reshape(*shares.shape, -1) * shares[..., None]).sum(-2)
            return jax.lax.psum(mixed, up[1]) if up[1] else mixed

        specs = (rows, rows, rows, up, up, Quantized(down, jax.P()) if self.spec.int8 else down)
        run = jax.shard_map(per_device, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
        return run(x, shares, chosen, *self.experts.matrices())

    def _run(self, x_TW: jax.Array, chosen_N: jax.Array, *weights: Matrix) -> jax.Array:
        """Sorts a copy of each token to each of its experts. No token is dropped."""
        order, sizes_E = jnp.argsort(chosen_N), jnp.bincount(chosen_N, length=self.shape.count)
        apply = in_blocks if on_cpu(self.spec.mesh) else in_groups
        return apply(self.spec, x_TW[order // self.shape.chosen], sizes_E, *weights)[jnp.argsort(order)]


def in_groups(spec: Spec, x_NW: jax.Array, sizes_E: jax.Array, *weights: Matrix) -> jax.Array:
    def product(y: jax.Array, weight_EOI: jax.Array) -> jax.Array:
        return grouped.product(y, weight_EOI, sizes_E, spec.dtype, platform(device_kind(spec.mesh)))

    def project(y: jax.Array, weight: Matrix) -> jax.Array:
        if not isinstance(weight, Quantized):
            return layers.keep(product(y, weight))
        scale_NO = jnp.repeat(weight.scale, sizes_E, axis=0, total_repeat_length=len(y))
        return layers.keep(product(y, weight.values) * scale_NO)

    return _mlp(spec, project, x_NW, *weights)


def in_blocks(spec: Spec, x_NW: jax.Array, sizes_E: jax.Array, *weights: Matrix) -> jax.Array:
    """Pads each expert's tokens to whole blocks, and runs them in turn. An expert with none is not read."""
    (N, W), E = x_NW.shape, len(sizes_E)
    size = -(-N // E)
    count, blocks_E = min(N, 2 * E), -(-sizes_E // size)
    experts = jnp.repeat(jnp.arange(E), blocks_E, total_repeat_length=count)
    padding_E = blocks_E * size - sizes_E
    place_N = jnp.arange(N) + jnp.repeat(padding_E.cumsum() - padding_E, sizes_E, total_repeat_length=N)
    blocks = jnp.zeros((count * size, W), x_NW.dtype).at[place_N].set(x_NW).reshape(count, size, W)

    @jax.checkpoint
    def run(block: tuple[jax.Array, jax.Array]) -> jax.Array:
        y, expert = block
        return _mlp(
            spec, functools.partial(layers.project, dtype=spec.dtype), y, *(w[expert] for w in weights)
        )

    return jax.lax.map(run, (blocks, experts)).reshape(-1, W)[place_N]


def _mlp(spec: Spec, project: Callable[..., jax.Array], x: jax.Array, *weights: Matrix) -> jax.Array:
    gate, up, down = weights
    return project(layers.ACTIVATIONS[spec.arch.activation](project(x, gate)) * project(x, up), down)
