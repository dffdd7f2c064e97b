"""The planner's formulas against what XLA reports of the compiled steps."""

import math
import re

import pytest

from anon_jax.inference.sampling import Sampling
from anon_jax.models import families
from anon_jax.models.architecture import Lora
from anon_jax.models.spec import Spec
from anon_jax.training import footprint, lowering
from tests import support

CONFIG = {"model_type": "llama", "vocab_size": 8192, "hidden_size": 512, "intermediate_size": 1536}
CONFIG |= {"num_hidden_layers": 6, "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 64}
DELTA = {"model_type": "qwen3_5_text", "num_hidden_layers": 4, "linear_num_key_heads": 4}
DELTA |= {"linear_num_value_heads": 8, "linear_key_head_dim": 64, "linear_value_head_dim": 64}


def spec_for(changes, shape, remat, rank):
    arch = families.architecture(CONFIG | changes)
    return Spec(arch, support.mesh(*shape), remat=remat, lora=Lora(rank).within(arch))


def compiled_bytes(compiled):
    memory = compiled.memory_analysis()
    return memory.argument_size_in_bytes + memory.temp_size_in_bytes


@pytest.mark.parametrize(
    ("changes", "shape", "remat", "rank"),
    [
        ({}, (1, 1, 1), False, 16),
        ({}, (1, 4, 1), True, 16),
        ({}, (1, 2, 2), False, 0),
        (DELTA, (1, 1, 1), True, 16),
    ],
)
def test_a_training_step_is_within_a_quarter(changes, shape, remat, rank):
    spec = spec_for(changes, shape, remat, rank)
    compiled = lowering.training_step(spec, 1, 512).compile()
    sums = footprint.training_state(spec) / 5  # The rest of that state is no argument of this step.
    estimate = footprint.weights(spec) + sums + footprint.activations(spec, 1, 512)
    assert estimate == pytest.approx(compiled_bytes(compiled), rel=0.25)

    if shape == (1, 4, 1):
        results = re.findall(r"= f32\[([\d,]+)\]\S* all-gather\(", compiled.as_text())
        received = 3 / 4 * sum(4 * math.prod(map(int, sizes.split(","))) for sizes in results)
        assert footprint.traffic(spec, 512, backward=True)["fsdp"] == pytest.approx(received, rel=0.25)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 2)])
def test_a_private_step_with_a_whole_gradient_for_each_unit_is_within_a_quarter(shape):
    spec = spec_for({"num_hidden_layers": 2}, shape, False, 0)
    compiled = lowering.private_step(spec, 240, 24).compile()
    plain = footprint.weights(spec) + footprint.training_state(spec) / 5 + footprint.activations(spec, 1, 240)
    assert plain + footprint.unit_gradients(spec, 10) == pytest.approx(compiled_bytes(compiled), rel=0.25)


def test_decoding_is_within_a_quarter():
    spec = spec_for({}, (1, 1, 4), False, 0)
    compiled = lowering.decoding_loop(spec, 16, 512, 3, Sampling(1.0)).compile()
    beyond_weights = compiled_bytes(compiled) - footprint.weights(spec)
    assert footprint.sampling(spec, 16, 512, 3, prompt_tokens=0) == pytest.approx(beyond_weights, rel=0.25)
