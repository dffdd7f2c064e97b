"""Each family against transformers, on tiny random models whose windows are shorter than the texts."""

import dataclasses
import json
import math

import numpy as np
import peft
import pytest
import torch
import transformers

from anon_jax.errors import UserError
from anon_jax.experiment.export.exporting import Export
from anon_jax.inference import sampler
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling
from anon_jax.models import families, hf_export, hf_import, presets
from anon_jax.models.architecture import Lora
from anon_jax.tokens.packing import Example
from anon_jax.training import sft
from anon_jax.training.gradients import mean_gradient
from tests import support

GEMMA = {
    "head_dim": 16,
    "sliding_window": 6,
    "sliding_window_pattern": 2,
    "query_pre_attn_scalar": 5,
    "tie_word_embeddings": True,
    "rope_theta": 900.0,
    "rope_local_base_freq": 30.0,
    "rope_scaling": {"rope_type": "linear", "factor": 4.0},
}
QWEN35 = {
    "head_dim": 16,
    "full_attention_interval": 2,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 4,
    "linear_key_head_dim": 8,
    "linear_value_head_dim": 12,
    "rope_parameters": {"rope_type": "default", "rope_theta": 50.0, "mrope_section": [1, 1, 0]},
}
GRANITE = {
    "embedding_multiplier": 3.0,
    "attention_multiplier": 0.2,
    "residual_multiplier": 0.6,
    "logits_scaling": 1.5,
}
EXPERTS = {"num_experts": 6, "num_experts_per_tok": 2, "moe_intermediate_size": 12, "head_dim": 16}
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
FLAT = {
    "llama": {"rope_parameters": LLAMA3 | {"rope_theta": 500.0, "original_max_position_embeddings": 64}},
    "smollm3": {"no_rope_layer_interval": 2, "rope_theta": 70.0, "tie_word_embeddings": True},
    "granite": GRANITE,
    "mistral": {"sliding_window": 6, "head_dim": 16},
    "qwen2": {"use_sliding_window": True, "sliding_window": 6, "max_window_layers": 1, "rope_theta": 70.0},
    "qwen3": {"head_dim": 16, "tie_word_embeddings": True},
    "qwen3_moe": EXPERTS | {"norm_topk_prob": True},
    "qwen3_5_text": QWEN35,
    "gemma3_text": GEMMA,
}
VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
NESTED = {
    "gemma3": VISION | {"image_size": 32, "patch_size": 2},
    "mistral3": VISION | {"model_type": "pixtral", "head_dim": 8},
    "qwen3_5": {
        "depth": 1,
        "hidden_size": 16,
        "intermediate_size": 16,
        "num_heads": 2,
        "out_hidden_size": 32,
    },
}
TOKENS = support.random_tokens(np.random.default_rng(0), 80)


@pytest.fixture(scope="module")
def folder(request, tmp_path_factory):
    kind, path = request.param, tmp_path_factory.mktemp(request.param)
    inner = families.NESTED.get(kind, kind)
    around = {"model_type": kind, "vision_config": NESTED[kind]} if kind in NESTED else None
    support.save_model(path, inner, around, **FLAT[inner])
    if inner == "qwen3_5_text":  # As initialised, a state is forgotten within a token or two.
        model = support.oracle(path)
        for name, weight in model.named_parameters():
            weight.data -= 4 * name.endswith("A_log")
        model.save_pretrained(path)
    return path


# Between them, qwen3_moe and gemma3_text have all that qwen3 has.
each_flat = pytest.mark.parametrize("folder", [kind for kind in FLAT if kind != "qwen3"], indirect=True)


@each_flat
def test_cached_decoding_with_drafts_and_refills_matches_transformers(folder):
    """Five prompts share an opening and two slots. At a low temperature some drafts hold and others fail."""
    prompts = [TOKENS[:9] + TOKENS[10 * i :][: 3 * i] for i in range(4)] + [TOKENS[:1]]
    model, theirs = support.load(folder).model, support.oracle(folder)
    groups = sampler.sample(model, prompts, [30] * 5, Sampling(0.2), (), Batching(64, sequences=2, draft=3))
    for prompt, (drawn,) in zip(prompts, groups, strict=True):
        expected = support.oracle_log_probs(theirs, Example(prompt, drawn.tokens), 0.2).detach()
        np.testing.assert_allclose(drawn.log_probs, expected, atol=1e-3)


@each_flat
def test_gradients_through_prefix_trees_on_a_sharded_mesh_match_transformers(folder):
    examples = [example for group in support.random_groups(0, groups=8) for example in group]
    model, theirs = support.load(folder, support.mesh(1, 2, 2)).model, support.oracle(folder)
    expected = -torch.cat([support.oracle_log_probs(theirs, example) for example in examples]).mean()
    expected.backward()
    gradient, metrics = mean_gradient(model, [sft.term(examples, model, Batching(128))])

    assert metrics["loss"] == pytest.approx(expected.item(), abs=1e-4)
    for name in [name for name in gradient if name.endswith("experts.gate_proj")]:  # transformers fuses two.
        both = [gradient.pop(name), gradient.pop(name.replace("gate_proj", "up_proj"))]
        gradient[name.replace("gate_proj", "gate_up_proj")] = np.concatenate(both, 1)
    support.assert_gradients_match(gradient, theirs, 1e-4)


@pytest.mark.parametrize("folder", [*FLAT, *NESTED], indirect=True)
def test_an_adapter_and_its_merged_export_match_peft_and_transformers(folder, tmp_path):
    base = support.load(folder)
    tuned = dataclasses.replace(base, model=support.with_random_lora(base.model))
    expected = support.logits(tuned.model, TOKENS)
    assert np.abs(expected - support.oracle_logits(support.oracle(folder), TOKENS)).max() > 0.1
    support.save(tuned, tmp_path / "adapter")
    Export(shard_gb=3e-5).write(str(tmp_path / "adapter"), str(tmp_path / "merged"))

    is_causal = base.config["model_type"] == "qwen3_5"  # transformers can load its language model alone.
    under = transformers.AutoModelForCausalLM.from_pretrained(folder) if is_causal else support.oracle(folder)
    for theirs in (
        peft.PeftModel.from_pretrained(under, tmp_path / "adapter"),
        support.oracle(tmp_path / "merged"),
    ):
        np.testing.assert_allclose(support.oracle_logits(theirs, TOKENS), expected, atol=3e-4)
    np.testing.assert_array_equal(support.logits(support.load(tmp_path / "adapter").model, TOKENS), expected)
    merged = support.load(tmp_path / "merged").model
    assert merged.spec == base.model.spec
    support.assert_trees_close(merged.weights, tuned.model.merged().weights)


@pytest.mark.parametrize("folder", ["gemma3_text", "llama"], indirect=True)
def test_either_rope_spelling_of_an_export_is_enough(folder):
    raw = json.loads((folder / "config.json").read_text())
    exported = families.exported_config(raw)
    for dropped in (["rope_parameters"], ["rope_theta", "rope_scaling", "rope_local_base_freq"]):
        kept = {key: value for key, value in exported.items() if key not in dropped}
        assert families.architecture(kept) == families.architecture(raw)


def test_dense_layers_among_experts_and_unnormalised_shares(tmp_path):
    folder = support.save_model(tmp_path, "qwen3_moe", mlp_only_layers=[0], **EXPERTS)
    expected = support.oracle_logits(support.oracle(folder), TOKENS)
    np.testing.assert_allclose(support.logits(support.load(folder).model, TOKENS), expected, atol=2e-4)
    with pytest.raises(UserError, match="takes LoRA only on q_proj"):
        support.load(folder).model.with_lora(Lora(targets=("up_proj",)), seed=0)


@pytest.mark.parametrize("folder", ["qwen3_moe", "qwen3_5_text"], indirect=True)
def test_bfloat16_with_remat_gives_nearly_the_same_gradient(folder):
    examples = [example for group in support.random_groups(0) for example in group]
    gradients = []
    for options in ({}, {"dtype": "bfloat16", "remat": True}):
        model = support.with_random_lora(support.load(folder, **options).model)
        gradient, _ = mean_gradient(model, [sft.term(examples, model, Batching(128))])
        gradients.append(np.concatenate([np.ravel(x) for x in gradient.values()]))
    assert 0.95 < np.corrcoef(gradients)[0, 1] < 1


@pytest.mark.parametrize(("setting", "window"), [({}, 4096), ({"sliding_window": None}, 0)])
def test_mistrals_missing_window_is_not_a_null_one(setting, window):
    assert families.architecture({"model_type": "mistral"} | setting).layers[0].window == window


@pytest.mark.parametrize("kind", ["llama", "granite"])
def test_a_family_without_windows_ignores_a_stray_one(kind):
    assert families.architecture({"model_type": kind, "sliding_window": 6}).layers[0].window == 0


@pytest.mark.parametrize("key", ["num_experts", "num_local_experts"])
def test_both_spellings_of_the_expert_count(key):
    assert families.architecture({"model_type": "qwen3_moe", key: 9}).layers[0].experts.count == 9


@pytest.mark.parametrize("prefix", ["language_model.model", "model.language_model"])
def test_nested_weights_are_found_under_either_prefix(prefix):
    assert hf_import._our_name(hf_export.hf_name("layers.0.mlp.up_proj.weight", prefix)) == (
        "layers.0.mlp.up_proj.weight"
    )
    assert hf_import._our_name("mtp.layers.0.mlp.up_proj.weight") is None


# Billions of parameters in the language model, as each model's card or report gives them.
PUBLISHED = {
    "smollm2-135m": 0.135,
    "smollm2-360m": 0.362,
    "smollm2-1.7b": 1.71,
    "smollm3-3b": 3.08,
    "granite-3.3-2b": 2.53,
    "llama-3.1-8b": 8.03,
    "qwen2.5-1.5b": 1.54,
    "qwen2.5-3b": 3.09,
    "qwen2.5-7b": 7.61,
    "qwen2.5-14b": 14.7,
    "qwen2.5-32b": 32.8,
    "qwen3-4b": 4.02,
    "qwen3-8b": 8.19,
    "qwen3-30b-a3b": 30.5,
    "qwen3.5-4b": 4.21,
    "qwen3.5-27b": 26.9,
    "gemma-3-1b": 1.0,
    "gemma-3-1b-pt": 1.0,
    "gemma-3-4b": 3.88,
    "gemma-3-12b": 11.77,
    "gemma-3-27b": 27.0,
    "mistral-7b": 7.25,
    "mistral-small-24b": 23.6,
}


@pytest.mark.parametrize("name", presets.table())
def test_a_preset_has_its_published_size(name):
    shapes = hf_import.shapes(families.architecture(presets.table()[name].config))
    assert sum(map(math.prod, shapes.values())) / 1e9 == pytest.approx(PUBLISHED[name], rel=0.006)
