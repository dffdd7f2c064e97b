import dataclasses

import numpy as np
import pytest

from anon_jax.errors import UserError
from anon_jax.inference import sampler
from anon_jax.inference.batching import Batching
from anon_jax.models.sharding import MeshShape
from anon_jax.training import sft
from anon_jax.training.gradients import mean_gradient
from tests import support

BATCHING = Batching(row_length=32)
EXAMPLES = [example for group in support.random_groups(0, groups=5, size=2) for example in group]


def gradients(model):
    gradient, metrics = mean_gradient(model, [sft.term(EXAMPLES, model, BATCHING)])
    return gradient | metrics


def samples(model):
    prompts = [example.prompt for example in EXAMPLES[::2]]
    drawn = sampler.sample(model, prompts, [6] * 5, sampler.Sampling(1.0), (0,), BATCHING, samples=2)
    return [sample.tokens for group in drawn for sample in group]


@pytest.mark.parametrize(("shape", "lora"), [((4, 1, 1), True), ((1, 2, 2), False), ((1, 1, 4), True)])
def test_four_devices_equal_one(llama, shape, lora):
    """Five prompts do not divide over the devices, nor do two key-value heads over four."""
    models = [support.load(llama, on).model for on in (support.mesh(), support.mesh(*shape))]
    one, four = (support.with_random_lora(model) if lora else model for model in models)
    support.assert_trees_close(gradients(four), gradients(one))
    if four.spec.mesh.shape["fsdp"] == 1:  # `test_resharding` samples from FSDP.
        assert samples(four) == samples(one)


def test_weights_and_gradients_are_cut_into_shards(llama):
    model = support.load(llama, support.mesh(fsdp=2, tensor=2)).model
    gradient, _ = mean_gradient(model, [sft.term(EXAMPLES, model, BATCHING)])
    for array in (*model.weights.values(), *gradient.values()):
        assert array.addressable_shards[0].data.size == array.size // (4 if array.ndim == 2 else 1)


def test_heads_that_do_not_divide_are_replicated(llama):
    weights = support.load(llama, support.mesh(tensor=4)).model.weights
    assert weights["layers.0.self_attn.k_proj.weight"].is_fully_replicated
    assert not weights["layers.0.self_attn.q_proj.weight"].is_fully_replicated


def test_mesh_takes_the_remaining_devices_or_says_why_not():
    assert np.shape(MeshShape(tensor=2).build().devices) == (2, 1, 2)
    with pytest.raises(UserError, match="does not fit 4 device"):
        MeshShape(fsdp=3).build()


@dataclasses.dataclass(frozen=True)
class StandIn:
    id: int
    platform: str
    device_kind: str
    core_on_chip = 0

    @property
    def coords(self):
        return (self.id % 4, self.id // 4, 0)

    @property
    def process_index(self):
        return self.id // 4

    slice_index = process_index


def test_a_mesh_may_split_a_tpus_ring_and_span_gpu_nodes():
    tpus, gpus = (
        [StandIn(i, *kind) for i in reversed(range(16))] for kind in (("tpu", "TPU v6 lite"), ("gpu", "H100"))
    )
    assert {device.id for device in support.MeshShape(1, 8, 2).grid(tpus).flat} == set(range(16))
    assert all(
        len({gpu.process_index for gpu in row}) == 1 for row in support.MeshShape(1, 4, 4).grid(gpus)[0]
    )
