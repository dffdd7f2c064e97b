"""Tiny models from transformers, and ways to compare ours with them."""

import copy
import dataclasses

import jax
import numpy as np
import tokenizers
import torch
import transformers
from etils import epath

from anon_jax.models import hf_export, hf_import, tiny
from anon_jax.models.architecture import Lora
from anon_jax.models.model import is_adapter
from anon_jax.models.sharding import MeshShape
from anon_jax.tokens.packing import Example

VOCAB = 300


def mesh(data=1, fsdp=1, tensor=1):
    return MeshShape(data, fsdp, tensor).build(jax.devices()[: data * fsdp * tensor])


def save_llama(folder, **changes):
    return save_model(folder, "llama", **changes)


def save_model(folder, model_type, around=None, **changes):
    """`around` holds the settings of a model that nests this one."""
    tokenizer = tiny.train_tokenizer(
        ["the user and the assistant live in a small town by the sea"] * 3, VOCAB
    )
    settings = {
        "vocab_size": VOCAB,
        "hidden_size": 32,
        "intermediate_size": 48,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "max_position_embeddings": 512,
        "initializer_range": 0.2,
        "tie_word_embeddings": False,
        "bos_token_id": None,
        "eos_token_id": tokenizer.eos_token_id,
        "pad_token_id": None,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(settings | changes))
    if around:
        outer = {"tie_word_embeddings": config.tie_word_embeddings, "initializer_range": 0.2}
        config = transformers.AutoConfig.for_model(text_config=config.to_dict(), **outer, **around)
    model = _auto_class(config).from_config(config)
    for weight in model.parameters():
        if weight.ndim == 1:  # Ones and zeros would hide a dropped norm weight or bias.
            weight.data += 0.3 * torch.randn_like(weight)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def _auto_class(config):
    sees = hasattr(config, "vision_config")
    return transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM


def load(folder, on=None, **options):
    return hf_import.load(str(folder), on or mesh(), **options)


def save(pretrained, folder, merged=False):
    model = pretrained.model.merged() if merged else pretrained.model
    hf_export.save(dataclasses.replace(pretrained, model=model), epath.Path(folder))


def oracle(folder):
    auto = _auto_class(transformers.AutoConfig.from_pretrained(folder))
    return auto.from_pretrained(folder, dtype=torch.float32).eval()


def with_random_lora(model, lora=Lora(rank=4, alpha=6.0), scale=0.05):  # noqa: B008 - it is frozen.
    """A new adapter does nothing, so it would hide any mistake."""
    model, rng = model.with_lora(lora, seed=0), np.random.default_rng(1)
    return model.update(
        {
            name: jax.device_put(rng.normal(0, scale, w.shape).astype(np.float32), w.sharding)
            for name, w in sorted(model.weights.items())
            if is_adapter(name)
        }
    )


@jax.jit
def _logits(model, tokens):
    decoder, length = model.decoder(), tokens.shape[1]
    hidden, _ = decoder(tokens, np.arange(length)[None], np.tri(length, dtype=bool)[None])
    return decoder.logits(hidden)[0]


def logits(model, tokens):
    return np.asarray(_logits(model, np.array([tokens])))


def oracle_logits(model, tokens):
    with torch.no_grad():
        return model(torch.tensor([list(tokens)])).logits[0].numpy()


def oracle_log_probs(model, example, temperature=1.0):
    """Differentiable, for one example run alone."""
    scores = model(torch.tensor([example.inputs])).logits[0, len(example.prompt) - 1 :] / temperature
    return scores.log_softmax(-1)[torch.arange(len(example.target)), torch.tensor(example.target)]


def random_tokens(rng, count, vocab=VOCAB):
    return tuple(rng.integers(vocab, size=count).tolist())


def random_groups(seed, groups=3, size=4, vocab=VOCAB):
    """All share an instruction. A group shares a prompt, and its targets often open alike."""
    rng = np.random.default_rng(seed)
    instruction = random_tokens(rng, 5, vocab)
    result = []
    for _ in range(groups):
        prompt = instruction + random_tokens(rng, rng.integers(1, 12), vocab)
        opening = random_tokens(rng, 4, vocab)
        targets = (
            opening[: rng.integers(5)] + random_tokens(rng, rng.integers(1, 7), vocab) for _ in range(size)
        )
        result.append([Example(prompt, target) for target in targets])
    return result


def assert_trees_close(actual, expected, tolerance=1e-5):
    assert actual.keys() == expected.keys()
    for name in expected:
        np.testing.assert_allclose(actual[name], expected[name], atol=tolerance, rtol=tolerance, err_msg=name)


def assert_gradients_match(ours, oracle_model, tolerance=2e-5):
    theirs = {name: weight.grad.numpy() for name, weight in oracle_model.named_parameters()}
    assert max(np.abs(gradient).max() for gradient in theirs.values()) > 100 * tolerance
    assert_trees_close({hf_export.hf_name(name): value for name, value in ours.items()}, theirs, tolerance)


def save_roberta(folder, words=()):
    """A tiny random RoBERTa with room for 62 tokens. Each of `words` is one token after a space."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    merges = dict.fromkeys((f"Ġ{word[:i]}", word[i]) for word in words for i in range(len(word)))
    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *alphabet, *map("".join, merges)]
    vocab = {token: i for i, token in enumerate(tokens)}
    sizes = {"hidden_size": 32, "intermediate_size": 48, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.RobertaConfig(
        vocab_size=len(vocab), max_position_embeddings=66, initializer_range=0.2, **sizes
    )
    torch.manual_seed(0)
    model = transformers.RobertaForMaskedLM(config)
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight) * (weight.ndim == 1)
    model.save_pretrained(folder)
    transformers.RobertaTokenizer(vocab=vocab, merges=list(merges)).save_pretrained(folder)
    return folder
