import dataclasses

import jax
import numpy as np
import pytest
import torch

from anon_jax.inference import scorer
from anon_jax.inference.batching import Batching
from anon_jax.inference.language_model import PromptError
from anon_jax.inference.local import LocalModel
from anon_jax.models.model import Model, layout
from anon_jax.tokens.packing import Example, pack
from tests import support


def test_shared_prefixes_give_the_values_and_gradient_of_unshared_examples(llama):
    groups = support.random_groups(0, groups=12)
    model, theirs = support.load(llama).model, support.oracle(llama)
    (packed,) = pack(groups, 512)
    assert (packed.rows.predictors >= 0).sum() > scorer.HEAD_CHUNK

    expected = [support.oracle_log_probs(theirs, example) for group in groups for example in group]
    for ours, alone in zip(scorer.score(model, groups, Batching(512)), expected, strict=True):
        np.testing.assert_allclose(ours, alone.detach(), atol=1e-4)
    torch.cat(expected).mean().backward()
    gradient = jax.jit(jax.grad(lambda m: scorer.log_probs(m, packed.rows).sum() / packed.rows.mask.sum()))(
        model
    )
    support.assert_gradients_match(gradient.weights, theirs)


def gradient_memory(spec, rows):
    model = Model({name: jax.ShapeDtypeStruct(s.shape, np.float32) for name, s in layout(spec).items()}, spec)
    compiled = jax.jit(jax.grad(lambda m: scorer.log_probs(m, rows).sum())).lower(model).compile()
    return compiled.memory_analysis().temp_size_in_bytes


@pytest.mark.parametrize("rank", [0, 4])
def test_the_logits_of_a_whole_row_never_exist(llama, rank):
    spec, length, vocab = support.load(llama).model.with_lora(support.Lora(rank), 0).spec, 2048, 200_000
    spec = dataclasses.replace(
        spec, arch=dataclasses.replace(spec.arch, vocab=vocab, layers=spec.arch.layers[:1])
    )
    (packed,) = pack([[Example((1,), (2,) * length)]], length)
    assert gradient_memory(spec, packed.rows) < 0.5 * length * vocab * 4


def test_an_adapters_gradient_is_the_same_with_the_heads_slope_taken_early(llama, monkeypatch):
    model = support.with_random_lora(support.load(llama).model)
    (packed,), (adapter, frozen) = pack(support.random_groups(0), 256), model.split()

    def gradient():
        return jax.jit(jax.grad(lambda w: scorer.read(frozen.update(w), packed.rows, 0.7)[0].sum()))(adapter)

    early = gradient()
    monkeypatch.setattr(scorer, "_frozen_normalizer", scorer._normalizer)
    support.assert_trees_close(early, gradient(), 2e-4)


def test_remat_keeps_the_gradient(llama):
    (packed,) = pack(support.random_groups(0), 128)
    gradients = []
    for remat in (False, True):
        model = support.load(llama, remat=remat).model
        _, backward = jax.vjp(lambda m: scorer.log_probs(m, packed.rows).mean(), model)
        gradients.append(backward(1.0)[0].weights)
    support.assert_trees_close(*gradients)


def test_candidates_are_scored_as_continuations(llama):
    pretrained, theirs = support.load(llama), support.oracle(llama)
    hf, turn = pretrained.tokenizer.hf, {"role": "user", "content": "by the sea"}
    prompts = [[turn, {"role": "assistant", "content": stem}] for stem in ("the user", "live in")] + ["a"]
    rendered = [
        f"<|turn|>user\nby the sea<|end|><|turn|>assistant\n{stem}" for stem in ("the user", "live in")
    ]
    candidates = [[" and", " and the sea", " x"], [], [" town"]]
    scores = LocalModel(pretrained.model, pretrained.tokenizer).score(prompts, candidates)
    for text, options, values in zip([*rendered, "a"], candidates, scores, strict=True):
        examples = [Example(tuple(hf.encode(text)), tuple(hf.encode(option))) for option in options]
        expected = [support.oracle_log_probs(theirs, example).sum().item() for example in examples]
        np.testing.assert_allclose(values, expected, atol=1e-4)


@pytest.mark.parametrize(("prompt", "cause"), [("", "empty"), ("secret " * 600, "context of 512")])
def test_a_prompt_that_cannot_run_is_named_by_its_index(llama, prompt, cause):
    pretrained = support.load(llama)
    with pytest.raises(PromptError, match=f"prompt 2: .*{cause}") as error:
        LocalModel(pretrained.model, pretrained.tokenizer).generate(["fine", prompt])
    assert "secret" not in str(error.value)
