import dataclasses
import json

import numpy as np
import peft
import pytest
import torch
import transformers

from anon_jax.experiment.export.exporting import Export
from anon_jax.models.architecture import NO_LORA, Lora
from tests import support

TOKENS = support.random_tokens(np.random.default_rng(0), 40)


def tuned(folder, lora, on=None):
    pretrained = support.load(folder, on)
    return dataclasses.replace(pretrained, model=support.with_random_lora(pretrained.model, lora))


@pytest.mark.parametrize(("tied", "shard_bytes"), [(True, 2**30), (False, 20_000)])
def test_merged_model_loads_in_transformers_and_here(tmp_path, tied, shard_bytes):
    base = support.save_llama(tmp_path / "base", tie_word_embeddings=tied, rope_theta=777.0)
    ours, out = tuned(base, Lora(4, 6.0), support.mesh(fsdp=2, tensor=2)), tmp_path / "out"
    support.save(ours, tmp_path / "adapter")
    Export(shard_gb=shard_bytes / 1e9).write(str(tmp_path / "adapter"), str(out))

    expected = support.logits(ours.model, TOKENS)
    assert np.abs(expected - support.oracle_logits(support.oracle(base), TOKENS)).max() > 0.1
    theirs = support.oracle(out)
    np.testing.assert_allclose(support.oracle_logits(theirs, TOKENS), expected, atol=1e-4)
    np.testing.assert_allclose(support.logits(support.load(out).model, TOKENS), expected, atol=1e-4)
    assert (theirs.lm_head.weight is theirs.model.embed_tokens.weight) == tied
    assert (len(list(out.glob("*.safetensors"))) > 1) == (shard_bytes < 2**30)
    config = json.loads((out / "config.json").read_text())
    assert config["rope_theta"] == config["rope_parameters"]["rope_theta"] == 777.0
    assert theirs.generation_config.eos_token_id == list(ours.tokenizer.stop_ids)
    assert transformers.AutoTokenizer.from_pretrained(out).chat_template == ours.tokenizer.hf.chat_template


def test_adapter_loads_in_peft_and_here(llama, tmp_path):
    ours = tuned(llama, Lora(4, 6.0, ("v_proj", "down_proj", "q_proj")))
    support.save(ours, tmp_path)
    expected = support.logits(ours.model, TOKENS)
    theirs = peft.PeftModel.from_pretrained(support.oracle(llama), tmp_path)
    np.testing.assert_allclose(support.oracle_logits(theirs, TOKENS), expected, atol=1e-4)
    np.testing.assert_array_equal(support.logits(support.load(tmp_path).model, TOKENS), expected)


@pytest.mark.parametrize("use_rslora", [False, True])
def test_reads_an_adapter_that_peft_wrote(llama, tmp_path, use_rslora):
    torch.manual_seed(0)
    config = peft.LoraConfig(r=2, target_modules="all-linear", init_lora_weights=False, use_rslora=use_rslora)
    theirs = peft.get_peft_model(support.oracle(llama), config)
    theirs.save_pretrained(tmp_path)
    expected = support.oracle_logits(theirs, TOKENS)
    np.testing.assert_allclose(support.logits(support.load(tmp_path).model, TOKENS), expected, atol=2e-4)


@pytest.mark.parametrize("lora", [NO_LORA, Lora(2, 2.0), Lora(4, 6.0)])
def test_changing_the_adapter_keeps_the_function(llama, lora):
    model = tuned(llama, Lora(4, 6.0)).model
    changed = model.with_lora(lora, seed=3)
    assert changed.spec.lora == lora.within(model.spec.arch)
    np.testing.assert_allclose(support.logits(changed, TOKENS), support.logits(model, TOKENS), atol=1e-4)


def test_an_adapter_shares_the_frozen_weights(llama):
    base = support.load(llama).model
    trainable, frozen = base.with_lora(Lora(), seed=0).split()
    assert all(frozen.weights[name] is weight for name, weight in base.weights.items())
    assert len(trainable) == 2 * 7 * len(base.spec.arch.layers)
