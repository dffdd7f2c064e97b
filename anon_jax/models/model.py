"""A model as a value: a static spec and a flat dict of sharded weights, fit for plain JAX transforms."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jax.sharding import NamedSharding

from anon_jax.errors import require
from anon_jax.models.architecture import NO_LORA, Lora
from anon_jax.models.decoder import Decoder
from anon_jax.models.quantization import SCALE
from anon_jax.models.sharding import weight_sharding
from anon_jax.models.spec import Spec
from anon_jax.runtime import hosts

Weights = dict[str, jax.Array]

EXTRA = "extra."  # Begins the name of a weight that is trained beside the decoder, such as a value head.


class Parameter(NamedTuple):
    shape: tuple[int, ...]
    sharding: NamedSharding


@functools.cache
def _skeleton(spec: Spec) -> tuple[Any, dict[str, tuple[Any, Any]]]:
    graph, state = nnx.split(Decoder(spec))
    return graph, {".".join(map(str, path)): (path, param) for path, param in nnx.to_flat_state(state)}


@functools.cache
def layout(spec: Spec) -> dict[str, Parameter]:
    """The name, shape and sharding of each weight. Nothing is allocated."""
    shapes = {name: (p.get_value().shape, p.logical_axes) for name, (_, p) in _skeleton(spec)[1].items()}
    return {
        name: Parameter(shape, weight_sharding(spec.mesh, shape, axes))
        for name, (shape, axes) in shapes.items()
    }


def is_adapter(name: str) -> bool:
    return name.endswith((".lora_A", ".lora_B"))


def loaded_dtype(spec: Spec, name: str) -> np.dtype:
    if is_adapter(name) or name.endswith(SCALE):
        return jnp.dtype("float32")
    return jnp.dtype("int8" if name + SCALE in layout(spec) else spec.dtype)


def bytes_per_weight(spec: Spec, name: str) -> int:
    """Of an entry of `layout`, as it is loaded. An 8-bit matrix's scales are an entry of their own."""
    return loaded_dtype(spec, name).itemsize


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Model:
    """Models derived from one another share the arrays that they have in common."""

    weights: Weights = dataclasses.field(repr=False)
    spec: Spec = dataclasses.field(metadata={"static": True})

    def decoder(self) -> Decoder:
        graph, params = _skeleton(self.spec)
        flat = {path: param.replace(self.weights[name]) for name, (path, param) in params.items()}
        return nnx.merge(graph, nnx.from_flat_state(flat))

    def split(self) -> tuple[Weights, "Model"]:
        """The trainable weights (the adapter, or everything if there is none) and the frozen rest."""
        is_full = not self.spec.lora.rank
        require(not (is_full and self.spec.int8), "8-bit weights are frozen; give LoRA a rank above 0")
        trainable = {k: w for k, w in self.weights.items() if is_full or is_adapter(k) or k.startswith(EXTRA)}
        return trainable, Model({k: w for k, w in self.weights.items() if k not in trainable}, self.spec)

    def update(self, weights: Weights) -> "Model":
        return Model(self.weights | weights, self.spec)

    def constrain(self, like_weights: Weights) -> Weights:
        """Pins arrays named after weights, such as gradients, to those weights' shardings."""
        parameters = layout(self.spec)
        pin = jax.lax.with_sharding_constraint
        return {k: pin(x, parameters[k].sharding) if k in parameters else x for k, x in like_weights.items()}

    def without_extras(self) -> "Model":
        return Model({name: w for name, w in self.weights.items() if not name.startswith(EXTRA)}, self.spec)

    def without_lora(self) -> "Model":
        weights = {name: w for name, w in self.weights.items() if not is_adapter(name)}
        return Model(weights, dataclasses.replace(self.spec, lora=NO_LORA))

    def merged_weight(self, name: str) -> jax.Array:
        """A base weight with the adapter's product added, if it has one."""
        stem, lora, base = name.removesuffix("weight"), self.spec.lora, self.weights[name]
        if stem + "lora_A" not in self.weights:
            return base
        delta = jnp.matmul(self.weights[stem + "lora_B"], self.weights[stem + "lora_A"], precision="highest")
        return jax.device_put((base + lora.alpha / lora.rank * delta).astype(base.dtype), base.sharding)

    def merged(self) -> "Model":
        """The same function, with the adapter among the frozen weights."""
        base = self.without_lora()
        if self.spec.int8 and self.spec.lora.rank:
            return self._with_frozen_adapter()
        return base.update({name: self.merged_weight(name) for name in base.weights})

    def _with_frozen_adapter(self) -> "Model":
        """Rounding to 8 bits again would lose a small update, so its factors join those merged before."""
        lora, weights = self.spec.lora, self.without_lora().weights
        spec = dataclasses.replace(self.spec, lora=NO_LORA, merged=(*self.spec.merged, lora))
        for name in filter(is_adapter, layout(self.spec)):
            joined, is_a = name.replace(".lora_", ".merged_"), name.endswith("A")
            factor = self.weights[name] if is_a else lora.alpha / lora.rank * self.weights[name]
            if joined in weights:
                factor = jnp.concatenate([weights[joined], factor], axis=0 if is_a else 1)
            weights[joined] = jax.device_put(factor.astype(spec.dtype), layout(spec)[joined].sharding)
        return Model(weights, spec)

    def with_lora(self, lora: Lora, seed: int) -> "Model":
        """The same function, ready to train `lora`. An equal adapter is continued, and another merged."""
        lora = lora.within(self.spec.arch)
        if lora == self.spec.lora:
            return self
        base = self.merged()
        if not lora.rank:
            return base
        spec, rng = dataclasses.replace(base.spec, lora=lora), np.random.default_rng(seed)
        adapter = {}
        for name, param in layout(spec).items():
            if is_adapter(name):  # As in PEFT: A is uniform within 1 / sqrt(inputs), and B is zero.
                bound = param.shape[1] ** -0.5 if name.endswith("A") else 0.0
                values = rng.uniform(-bound, bound, param.shape).astype(np.float32)
                adapter[name] = hosts.put(values, param.sharding)
        return Model(base.weights | adapter, spec)
