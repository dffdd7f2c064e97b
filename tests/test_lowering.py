"""The train and decode steps, lowered for GPU and TPU on a mesh of four. Nothing here runs them."""

import dataclasses
import re

import jax
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from anon_jax.data.packing import pack
from anon_jax.inference import decoding, sampler
from anon_jax.inference.drawing import Sampling
from anon_jax.models import sharding
from anon_jax.models.model import Model
from anon_jax.training import gradients, grpo, sft
from tests import support

KERNELS = {"cuda": ("cudnn", "__cudnn$fmha"), "tpu": ("splash", "tpu_custom_call")}


@pytest.fixture(params=KERNELS)
def platform(request, monkeypatch):
    monkeypatch.setattr(sharding, "on_cpu", lambda mesh: False)
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    return request.param


@pytest.fixture
def model(platform, tmp_path):
    folder = support.save_llama(tmp_path, head_dim=128)
    loaded = support.with_random_lora(support.load(folder, support.mesh(1, 2, 2), dtype="bfloat16").model)
    return Model(loaded.weights, dataclasses.replace(loaded.spec, attention=KERNELS[platform][0]))


def lower(function, platform, *arguments):
    text = function.trace(*arguments).lower(lowering_platforms=(platform,)).as_text()
    # Every product with a weight. A batched one is attention's.
    types = r"\(tensor<\S*x(\w+)>, tensor<\S*x(\w+)>\) -> tensor<\S*x(\w+)>"
    products = re.findall(rf"dot_general \S+ \S+ contracting_dims.*: {types}", text)
    assert set(products) == {("bf16", "bf16", "f32")}
    assert not re.search("callback|infeed|outfeed|stablehlo.send", text)
    return text


def donated(text):
    return len(re.findall("tf.aliasing_output|jax.buffer_donor", text))


@pytest.mark.parametrize("method", ["sft", "grpo"])
def test_the_train_step_is_fused_and_donates_its_sums(platform, model, method):
    rows = pack(support.random_groups(0, groups=16), 256, rows=2)[0].rows
    objective, batch = sft.objective, rows
    if method == "grpo":
        objective, batch = grpo.Objective(grpo.Grpo()), grpo.Microbatch(rows, *[np.float32(rows.mask)] * 3)
    sums = model.split()[0]
    text = lower(gradients._accumulate, platform, objective, model, batch, sums)
    assert KERNELS[platform][1] in text
    assert donated(text) == len(sums)


def test_decoding_is_one_loop_that_donates_its_cache(platform, model):
    pool = sampler._Pool(model, [], [], lanes=4, slots=128)
    arguments = (model, pool._cache, pool.lanes, jax.random.key(0), 0, Sampling(0.8, 20, 0.9), (0,), 4)
    text = lower(decoding.decode, platform, *arguments)
    assert "stablehlo.while" in text
    assert donated(text) == 2 * model.spec.arch.layers
