"""A mixture of experts: each token goes through the few MLPs that a router picks for it.

Shapes: T tokens, W width, E experts, M an expert's width, C experts chosen for a token.
"""

import jax
import jax.numpy as jnp
from flax import nnx

from anon_jax.models import layers
from anon_jax.models.architecture import ExpertShape
from anon_jax.models.sharding import sharding
from anon_jax.models.spec import Spec


class Stack(nnx.Module):
    """All the experts' weights. Hugging Face's files hold a tensor for each expert."""

    def __init__(self, spec: Spec, shape: ExpertShape):
        width, inner = spec.width, (shape.width, ("mlp", shape.width))
        self.gate_proj, self.up_proj, self.down_proj = (
            layers.weight((shape.count, out[0], in_[0]), None, out[1], in_[1])
            for out, in_ in ((inner, width), (inner, width), (width, inner))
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
        mesh, inner, stack = self.spec.mesh, ("mlp", self.shape.width), self.experts
        rows = sharding(mesh, ("batch", len(x))).spec
        up, down = sharding(mesh, None, inner).spec, sharding(mesh, None, None, inner).spec

        def per_device(x: jax.Array, shares: jax.Array, chosen: jax.Array, *weights: jax.Array) -> jax.Array:
            outputs_TCW = self._run(x.reshape(-1, x.shape[-1]), chosen.ravel(), *weights)
            mixed = (outputs_TCW.reshape(*shares.shape, -1) * shares[..., None]).sum(-2)
            return jax.lax.psum(mixed, up[1]) if up[1] else mixed

        specs = (rows, rows, rows, up, up, down)
        run = jax.shard_map(per_device, mesh=mesh, in_specs=specs, out_specs=rows, check_vma=False)
        return run(x, shares, chosen, stack.gate_proj[...], stack.up_proj[...], stack.down_proj[...])

    def _run(
        self, x_TW: jax.Array, chosen: jax.Array, gate: jax.Array, up: jax.Array, down: jax.Array
    ) -> jax.Array:
        """Sorts a copy of each token to each of its experts. No token is dropped."""
        order, sizes = jnp.argsort(chosen), jnp.bincount(chosen, length=self.shape.count)
        dtype, activation = self.spec.dtype, layers.ACTIVATIONS[self.spec.arch.activation]

        def project(y: jax.Array, weight_EOI: jax.Array) -> jax.Array:
            y, weight_EIO = y.astype(dtype), weight_EOI.astype(dtype).swapaxes(1, 2)
            return layers.keep(jax.lax.ragged_dot(y, weight_EIO, sizes, layers.precision(dtype), jnp.float32))

        copies = x_TW[order // self.shape.chosen]
        return project(activation(project(copies, gate)) * project(copies, up), down)[jnp.argsort(order)]
