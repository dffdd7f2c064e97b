"""The real training and decoding steps, traced on shapes alone. They need no memory and no device."""

from typing import Any

import jax
import numpy as np

from anon_jax.inference import decoding, resharding
from anon_jax.inference.sampling import Sampling
from anon_jax.models import cache, sharding
from anon_jax.models.model import Model, layout, loaded_dtype
from anon_jax.models.spec import Spec
from anon_jax.tokens import packing
from anon_jax.training import dpsgd, footprint, gradients, grpo, sft


def training_step(
    spec: Spec, rows: int, length: int, settings: grpo.Grpo | None = None
) -> jax.stages.Lowered:
    """One microbatch of SFT or, given its settings, of GRPO, with `rows` rows a device."""
    model, count = _model(spec), rows * sharding.ways(spec.mesh, "batch")
    packed = packing.pack([[packing.Example((0,) * length, (0,))]], length, count)[0].rows
    objective: gradients.Objective = grpo.GrpoObjective(settings) if settings else sft.objective
    batch = grpo.GrpoMicrobatch(packed, *[packed.mask.astype(np.float32)] * 3) if settings else packed
    return _lower(gradients.accumulate, spec, objective, model, _rows(batch, spec), model.split()[0])


def private_step(spec: Spec, tokens: int, length: int) -> jax.stages.Lowered:
    """One microbatch of DP-SGD, with about `tokens` a device in units of `length`."""
    model, unit = _model(spec), [packing.Example((0,) * length, (0,))]
    rows = packing.pack_apart([unit], tokens, sharding.ways(spec.mesh, "batch"))[0].rows
    arguments = sft.objective, dpsgd.Clipping(), model, _rows(rows, spec), model.split()[0]
    return _lower(dpsgd.accumulate, spec, *arguments)


def decoding_loop(
    spec: Spec, slots: int, capacity: int, width: int, sampling: Sampling
) -> jax.stages.Lowered:
    """`spec` is that of `resharding.sampling_layout`."""
    pinned = cache.shapes(spec, slots, capacity)
    state, key = _rows(decoding.Slots.idle(slots, capacity), spec), jax.eval_shape(lambda: jax.random.key(0))
    return _lower(decoding.decode, spec, _model(spec), pinned, state, key, 0, sampling, (0,), width)


def reshard(spec: Spec, sampled: Spec) -> jax.stages.Lowered:
    """The move of the weights from training's sharding to sampling's."""
    return _lower(resharding.mover(spec, sampled), spec, _model(spec).weights)


def _lower(function: Any, spec: Spec, *arguments: Any) -> jax.stages.Lowered:
    platform = sharding.platform(sharding.device_kind(spec.mesh))
    return function.trace(*arguments).lower(lowering_platforms=(platform,))


def _model(spec: Spec) -> Model:
    weights: dict[str, Any] = {
        name: jax.ShapeDtypeStruct(
            param.shape,
            "float32" if footprint.is_trained(spec, name) else loaded_dtype(spec, name),
            sharding=param.sharding,
        )
        for name, param in layout(spec).items()
    }
    return Model(weights, spec)


def _rows(tree: Any, spec: Spec) -> Any:
    return jax.tree.map(lambda x: _like(x, sharding.named(spec.mesh, x.shape, "batch")), tree)


def _like(x: Any, placed: jax.sharding.Sharding) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=placed)
