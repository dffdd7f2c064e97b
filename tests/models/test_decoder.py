import json
import shutil

import numpy as np
import pytest
import safetensors.numpy

from anon_jax.errors import UserError
from anon_jax.models.architecture import Rope
from anon_jax.tokens.packing import pack
from anon_jax.training import gradients, sft
from tests import support

LLAMA3 = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
TOKENS = support.random_tokens(np.random.default_rng(0), 80)


@pytest.mark.parametrize(
    "changes",
    [
        {"rope_parameters": LLAMA3},
        {"rope_parameters": {"rope_type": "linear", "rope_theta": 1e5, "factor": 2.0}, "head_dim": 16},
        {"tie_word_embeddings": True, "attention_bias": True, "mlp_bias": True, "rms_norm_eps": 1e-2},
    ],
)
def test_logits_match_transformers(tmp_path, changes):
    folder = support.save_llama(tmp_path, **changes)
    expected = support.oracle_logits(support.oracle(folder), TOKENS)
    np.testing.assert_allclose(support.logits(support.load(folder).model, TOKENS), expected, atol=1e-4)


def test_bfloat16_halves_the_weights_and_stays_close(llama):
    exact, rounded = support.load(llama).model, support.load(llama, dtype="bfloat16").model
    assert {weight.dtype.name for weight in rounded.weights.values()} == {"bfloat16"}
    error = np.abs(support.logits(rounded, TOKENS) - support.logits(exact, TOKENS))
    assert 0 < error.mean() < 0.03


def edited(llama, tmp_path, **changes):
    folder = shutil.copytree(llama, tmp_path / "copy")
    config = json.loads((folder / "config.json").read_text()) | changes
    (folder / "config.json").write_text(json.dumps({k: v for k, v in config.items() if v is not None}))
    return folder


def test_reads_the_older_rope_spelling(llama, tmp_path):
    scaling = {key: value for key, value in LLAMA3.items() if key != "rope_theta"}
    folder = edited(llama, tmp_path, rope_parameters=None, rope_theta=500.0, rope_scaling=scaling)
    assert support.load(folder).model.spec.arch.layers[0].rope == Rope(**LLAMA3)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model_type": "gpt2"}, "unknown architecture 'gpt2'"),
        ({"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e4, "factor": 2.0}}, "RoPE type 'yarn'"),
        ({"num_hidden_layers": 3}, "lack the tensor layers.2"),
        ({"num_hidden_layers": 1}, "does not use: layers.1"),
        ({"intermediate_size": 64}, "has shape"),
        ({"hidden_size": "wide"}, "config.json"),
    ],
)
def test_refuses_what_it_would_compute_wrongly(llama, tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        support.load(edited(llama, tmp_path, **changes))


def test_refuses_a_tied_config_whose_file_holds_another_head(llama, tmp_path):
    folder = edited(llama, tmp_path, tie_word_embeddings=True)
    with pytest.raises(UserError, match="lm_head"):
        support.load(folder)
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    tensors["lm_head.weight"] = tensors["model.embed_tokens.weight"].copy()
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    assert "lm_head.weight" not in support.load(folder).model.weights


def test_refuses_truncated_weights(llama, tmp_path):
    weights = edited(llama, tmp_path) / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-100])
    with pytest.raises(UserError, match="cannot read the weights"):
        support.load(weights.parent)


def test_remat_saves_memory(tmp_path):
    folder = support.save_llama(tmp_path, num_hidden_layers=12, intermediate_size=512)
    rows = pack(support.random_groups(0), 128)[0].rows

    def temporary_bytes(remat):
        model = support.with_random_lora(support.load(folder, remat=remat).model)
        lowered = gradients.accumulate.lower(sft.objective, model, rows, model.split()[0])
        return lowered.compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(True) < 0.6 * temporary_bytes(False)
