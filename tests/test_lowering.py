"""The train and decode steps, lowered for GPUs and TPU pods. Nothing here runs them."""

import dataclasses
import re

import jax
import jax.numpy as jnp
import pytest
from jax._src.cudnn import fused_attention_stablehlo

from anon_jax.inference import resharding
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling
from anon_jax.models import attention, devices, families, presets, sharding
from anon_jax.models.architecture import Lora
from anon_jax.models.model import is_adapter, layout
from anon_jax.models.sharding import MeshShape
from anon_jax.models.spec import Spec
from anon_jax.training import footprint, grpo, lowering

KERNELS = {"h100-4": "__cudnn$fmha", "v6e-4": "tpu_custom_call"}
SMALL = {"model_type": "llama", "vocab_size": 300, "hidden_size": 32, "intermediate_size": 48}
SMALL |= {"num_hidden_layers": 2, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 128}
FULL_SIZE = ["llama-3.1-8b", "qwen3.5-4b", "gemma-3-1b"]


def spec_for(config, slice_name, shape, rank=16):
    mesh, arch = shape.abstract(*devices.slice_named(slice_name)), families.architecture(config)
    kernel = attention.choose("auto", mesh, "bfloat16", arch.head_dim)
    return Spec(arch, mesh, "bfloat16", True, Lora(rank).within(arch), kernel)


@pytest.fixture(params=KERNELS)
def slice_name(request, monkeypatch):
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(sharding, "device_kind", lambda mesh: devices.slice_named(request.param)[1])
    return request.param


def checked(lowered):
    text = lowered.as_text()
    # Every product with a weight. A batched one is attention's.
    types = r"\(tensor<\S*x(\w+)>, tensor<\S*x(\w+)>\) -> tensor<\S*x(\w+)>"
    products = re.findall(rf"dot_general \S+ \S+ contracting_dims.*: {types}", text)
    assert set(products) == {("bf16", "bf16", "f32")}
    assert not re.search("callback|infeed|outfeed|stablehlo.send", text)
    return text


def donated(text):
    return len(re.findall("tf.aliasing_output|jax.buffer_donor", text))


@pytest.mark.parametrize("settings", [None, grpo.Grpo()], ids=["sft", "grpo"])
def test_the_train_step_is_fused_and_donates_its_sums(slice_name, settings):
    spec = spec_for(SMALL, slice_name, MeshShape(1, 2, 2))
    spec = dataclasses.replace(
        spec, mesh=MeshShape(1, 2, 2).build()
    )  # cuDNN is lowered only for real devices.
    text = checked(lowering.training_step(spec, 1, 256, settings))
    assert KERNELS[slice_name] in text
    assert donated(text) == sum(map(is_adapter, layout(spec)))


def test_cudnn_computes_no_gradient_for_the_mask(monkeypatch):
    monkeypatch.setattr(fused_attention_stablehlo, "check_cudnn_version", lambda: 91000)
    x, visible = jnp.zeros((1, 2, 128, 64), "bfloat16"), jnp.ones((1, 128, 128), bool)
    program = jax.make_jaxpr(jax.grad(lambda q: attention.cudnn(q, x, x, visible).sum()))(x)
    (backward,) = (equation for equation in program.eqns if "attention_bwd" in equation.primitive.name)
    assert [result.aval.shape for result in backward.outvars] == [(1, 128, 2, 64)] * 3


def test_the_private_step_donates_its_sums(slice_name):
    spec = spec_for(SMALL, slice_name, MeshShape(1, 2, 2))
    spec = dataclasses.replace(spec, mesh=MeshShape(1, 2, 2).build())
    text = checked(lowering.private_step(spec, 512, 256))
    assert (KERNELS[slice_name] in text) == (slice_name == "v6e-4")
    assert donated(text) == sum(map(is_adapter, layout(spec)))


def test_the_private_step_lowers_for_a_pod():
    spec = spec_for(presets.table()["gemma-3-1b"].config, "v6e-64", MeshShape(1, -1, 1), 8)
    assert "mhlo.num_partitions = 64" in checked(lowering.private_step(spec, 2048, 512))


def test_decoding_is_one_loop_that_donates_its_cache(slice_name):
    spec = spec_for(SMALL, slice_name, MeshShape(1, 2, 2))
    text = checked(lowering.decoding_loop(spec, 4, 128, 4, Sampling(0.8, 20, 0.9)))
    assert "stablehlo.while" in text
    assert donated(text) == 2 * len(spec.arch.layers)


@pytest.mark.parametrize("chips", [16, 256])
@pytest.mark.parametrize("name", FULL_SIZE)
def test_full_size_steps_lower_for_a_pod(name, chips):
    spec = spec_for(presets.table()[name].config, f"v6e-{chips}", MeshShape(1, -1, 1))
    for settings in (None, grpo.Grpo()):
        assert f"mhlo.num_partitions = {chips}" in checked(lowering.training_step(spec, 1, 2048, settings))


@pytest.mark.parametrize(("name", "chips"), [("llama-3.1-8b", 256), ("qwen3.5-4b", 16)])
def test_a_pod_decodes_with_no_weight_cut_over_replicas_and_no_scatter(name, chips):
    stored = spec_for(presets.table()[name].config, f"v6e-{chips}", MeshShape(1, -1, 1))
    spec = resharding.sampling_layout(stored, Batching()).spec
    text = checked(lowering.decoding_loop(spec, 4 * chips, 1024, 8, Sampling(1.0)))
    tensor = 2 if name == "llama-3.1-8b" else 1
    assert f'<["data"={chips // tensor}, "fsdp"=1, "tensor"={tensor}]>' in text
    weights = re.findall(r"%arg\d+: tensor<\S+> \{(.*)", text.replace(", %arg", "\n%arg"))[
        : len(layout(spec))
    ]
    assert all("sdy.sharding" in weight and '"data"' not in weight for weight in weights)
    assert not re.search(r"stablehlo\.(scatter|all_gather|all_to_all)", text)


def test_experts_lower_for_a_pod():
    spec = spec_for(presets.table()["qwen3-30b-a3b"].config, "v6e-64", MeshShape(1, -1, 4))
    assert "ragged_dot" in checked(lowering.training_step(spec, 1, 2048))


@pytest.mark.parametrize(("devices_name", "int8"), [("v6e-8", True), ("h100-8", False)])
def test_the_private_step_lowers_with_experts(devices_name, int8):
    experts = {"model_type": "qwen3_moe", "num_experts": 6, "num_experts_per_tok": 2}
    config = SMALL | experts | {"moe_intermediate_size": 20, "num_hidden_layers": 1}
    spec = dataclasses.replace(spec_for(config, devices_name, MeshShape(1, -1, 2)), int8=int8)
    text = checked(lowering.private_step(spec, 200, 100))
    assert ("ragged_dot" in text) == (devices_name == "v6e-8")
    assert not re.search(r"ragged_dot.*\(tensor<\S*xf32>", text)
    assert not re.search(r"tensor<\d+x6x10x32x", text), "the experts are copied for each unit"


@pytest.mark.parametrize("rank", [0, 16])
@pytest.mark.parametrize("name", FULL_SIZE)
def test_state_on_a_device_falls_with_the_chips(name, rank):
    """Only vectors are replicated. Gemma's adapter has the shape 16 x 1152, which 256 cannot cut."""
    most = 128 if (name, rank) == ("gemma-3-1b", 16) else 256
    specs = (
        spec_for(presets.table()[name].config, f"v6e-{n}", MeshShape(1, -1, 1), rank) for n in (16, most)
    )
    few, many = (footprint.weights(spec) + footprint.training_state(spec) for spec in specs)
    assert few / many == pytest.approx(most / 16, rel=0.04)
