"""Sampling on a mesh: which layout is chosen, what it moves, and that the samples stay the same."""

import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

from anon_jax.errors import UserError
from anon_jax.experiment import config, graph
from anon_jax.inference import decoding, resharding, sampler
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling
from anon_jax.models import cache, devices, families, presets
from anon_jax.models.architecture import DeltaShape
from anon_jax.models.model import Model, layout
from anon_jax.models.sharding import MeshShape
from anon_jax.models.spec import Spec
from tests import support

LARGE_RECIPES = ["pod", "grasp", "seal", "agentstealth", "adaptive", "reanon", "actg"]


def stored(preset, slice_name, shape=(1, -1, 1)):
    mesh = MeshShape(*shape).abstract(*devices.slice_named(slice_name))
    return Spec(families.architecture(presets.find(preset).config), mesh, "bfloat16")


@pytest.mark.parametrize(
    ("preset", "slice_name", "tensor", "name", "gigabytes"),
    [
        ("llama-3.1-8b", "h100-8", 0, "8 replicas", 16.1),
        ("llama-3.1-8b", "v6e-16", 0, "8 replicas of tensor 2", 8.0),
        ("qwen2.5-32b", "v6e-16", 0, "2 replicas of tensor 8", 8.2),
        ("qwen2.5-32b", "v6e-16", 16, "1 replica of tensor 16", 11.6),  # 40 heads do not divide.
        ("qwen2.5-32b", "v6e-16", -1, "FSDP", 0),
    ],
)
def test_the_smallest_replicas_that_fit_are_chosen(preset, slice_name, tensor, name, gigabytes):
    chosen = resharding.sampling_layout(stored(preset, slice_name), Batching(sampling_tensor=tensor))
    assert (chosen.name, round(chosen.extra_memory / 1e9, 1)) == (name, gigabytes)


def test_no_copy_is_made_without_fsdp_or_without_room(caplog):
    split, crowded = stored("qwen2.5-32b", "h100-2", (1, 1, 2)), stored("qwen2.5-32b", "h100-2")
    assert resharding.sampling_layout(split, Batching())[:3] == (split, 0, 0) and not caplog.text
    chosen = resharding.sampling_layout(crowded, Batching())
    assert chosen.spec == crowded and chosen.step_traffic == pytest.approx(32.8e9, rel=0.01)
    assert "every decoding step gathers" in caplog.text


def test_replicas_must_divide_the_devices():
    with pytest.raises(UserError, match="sampling_tensor=3 does not divide 16 device"):
        resharding.sampling_layout(stored("qwen2.5-7b", "v6e-16"), Batching(sampling_tensor=3))


@pytest.mark.parametrize("name", LARGE_RECIPES)
def test_a_large_recipes_decoding_step_moves_under_a_hundredth_of_its_weights(name):
    recipe = config.load(name, {})
    loads = [load.name for _, node in graph.fold(recipe.settings, recipe.stages).nodes for load in node.loads]
    models = set(filter(presets.find, loads))
    assert models
    for model in models:
        whole = resharding.sampling_layout(stored(model, "v6e-16"), Batching(sampling_tensor=1)).extra_memory
        for slice_name in ("v6e-16", "h100-8"):
            chosen = resharding.sampling_layout(stored(model, slice_name), recipe.settings.batching)
            assert chosen.step_traffic < whole / 100, (model, slice_name)


def test_compiled_programs_move_what_was_planned_and_nothing_of_the_cache():
    """Full-size layers: a Llama in replicas, 4 key-value heads over 8 devices, and a delta net in pairs."""
    cases = [["llama-3.1-8b", 1], ["qwen3-30b-a3b", 8], ["qwen3.5-4b", 2]]
    output = subprocess.check_output(
        [sys.executable, "-m", "tests.collectives", json.dumps(cases)],
        env=os.environ | {"JAX_NUM_CPU_DEVICES": "8"},
        cwd=Path(__file__).parents[2],
    )
    for moved in json.loads(output):
        assert moved["cache"] == []
        # Replicas exchange only the two numbers that end the loop.
        assert sum(moved["step"]) == pytest.approx(moved["planned_step"], rel=0.01, abs=32)
        assert sum(moved["reshard"]) == pytest.approx(moved["planned_reshard"], rel=0.15)


def hybrid(mesh, dtype="float32"):
    """A delta net and an attention layer, with float32 weights."""
    sizes = {"vocab_size": 64, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    arch = families.architecture({"model_type": "llama", "num_attention_heads": 2} | sizes)
    (layer,), rng = arch.layers, np.random.default_rng(0)
    layers = dataclasses.replace(layer, delta=DeltaShape(1, 4, 2, 4, 2)), layer
    spec = Spec(dataclasses.replace(arch, layers=layers), mesh, dtype)
    weights = {
        name: jax.device_put(rng.normal(0, 0.4, param.shape).astype(np.float32), param.sharding)
        for name, param in layout(spec).items()
    }
    return Model(weights, spec)


def test_replicas_that_refill_grow_and_shrink_draw_what_one_device_does(monkeypatch):
    rng, shapes, decode = np.random.default_rng(0), [], decoding.decode
    prompts = [support.random_tokens(rng, n, 64) for n in (20, 1, 12, 18, 9, 17, 3)]
    arguments = prompts, [36, 3, 6, 7, 5, 4, 2], Sampling(1.0, top_k=20), ()
    options = {"samples": 3, "banned": [(i, 9) for i in range(7)]}

    def watched(model, cache, slots, *rest):
        shapes.append((*model.spec.mesh.shape.values(), *slots.tokens.shape))
        return decode(model, cache, slots, *rest)

    alone = Batching(256, sequences=2, draft=0)
    one = sampler.sample(hybrid(support.mesh()), *arguments, alone, **options)
    monkeypatch.setattr(decoding, "decode", watched)
    monkeypatch.setattr(sampler, "_MIN_CAPACITY", 16)
    monkeypatch.setattr(sampler, "_FIRST_TOKENS", 4)
    batching = Batching(24, sequences=4, draft=2, sampling_tensor=2)
    four = sampler.sample(hybrid(support.mesh(fsdp=4)), *arguments, batching, **options)

    assert (shapes[0], shapes[-1]) == ((2, 1, 2, 8, 32), (2, 1, 2, 4, 64))
    for ours, expected in zip(sum(four, []), sum(one, []), strict=True):  # noqa: RUF017
        assert ours.tokens == expected.tokens
        np.testing.assert_allclose(ours.log_probs, expected.log_probs, atol=1e-4)


def test_fully_trained_matrices_are_copied_in_the_models_type():
    trained = hybrid(support.mesh(data=2, fsdp=2), "bfloat16")
    for name, weight in resharding.for_sampling(trained, Batching()).weights.items():
        expected = np.asarray(trained.weights[name]).astype("bfloat16" if weight.ndim > 1 else "float32")
        assert weight.is_fully_replicated and weight.dtype == expected.dtype
        np.testing.assert_array_equal(weight, expected)


def test_replicas_get_equal_shares_and_split_few_groups():
    assert sampler._deal([0, 1, 2, 3], 2, 2) == [{0: [0, 1], 2: [0, 1]}, {1: [0, 1], 3: [0, 1]}]
    assert sampler._deal([7], 4, 2) == [{7: [0, 1]}, {7: [2, 3]}]


@pytest.mark.parametrize("platform", ["tpu", "cpu", "default"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_every_way_to_write_the_cache_agrees_with_slices(platform, dtype, monkeypatch):
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *arrays, **ways: ways[platform](*arrays))
    rng, offsets = np.random.default_rng(0), np.array([0, 5, 2], np.int32)
    old, new = (rng.random((3, 2, tokens, 4)).astype(dtype) for tokens in (8, 3))
    written = jax.jit(lambda *arrays: cache.overwrite(*arrays, axis=2))(old, new, offsets)
    expected = old.copy()
    for slot, offset in enumerate(offsets):
        expected[slot, :, offset : offset + 3] = new[slot]
    np.testing.assert_array_equal(written, expected)
