"""SmolLM2-135M-Instruct against transformers and PEFT."""

import dataclasses

import numpy as np
import peft
import pytest
import torch
import transformers

from anon_jax.inference.local import LocalModel
from tests import support

pytestmark = pytest.mark.real_weights

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "Hi",
    "What is the capital of Portugal? Answer in one word.",
    "Rewrite this so that it names no place: I take the number 28 tram up to Graça every morning, and"
    " then walk down to the river for a coffee before my shift at the hospital begins.",
]
CHATS = [[{"role": "user", "content": question}] for question in QUESTIONS]


@pytest.fixture(scope="module")
def ours():
    return support.load(NAME)


def test_logits_match_transformers(ours):
    tokens = ours.tokenizer.encode(CHATS[2])
    expected = support.oracle_logits(support.oracle(NAME), tokens)
    np.testing.assert_allclose(support.logits(ours.model, tokens), expected, atol=1e-3, rtol=0)


def test_greedy_output_matches_in_a_batch_of_uneven_prompts(ours):
    theirs, replies = (
        support.oracle(NAME),
        LocalModel(ours.model, ours.tokenizer).generate(CHATS, max_new_tokens=24),
    )
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    for chat, reply in zip(CHATS, replies, strict=True):
        ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        expected = theirs.generate(torch.tensor([ids]), max_new_tokens=24, do_sample=False)[0, len(ids) :]
        assert list(reply.tokens) == expected.tolist()
    assert {reply.finished for reply in replies} == {True, False}


def test_exports_load_in_transformers_and_peft(ours, tmp_path):
    tuned = dataclasses.replace(ours, model=support.with_random_lora(ours.model, scale=0.03))
    tokens = ours.tokenizer.encode(CHATS[2])
    expected = support.logits(tuned.model, tokens)
    assert np.abs(expected - support.logits(ours.model, tokens)).max() > 0.1
    support.save(tuned, tmp_path / "merged", merged=True)
    support.save(tuned, tmp_path / "adapter")
    adapted = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter", dtype=torch.float32)
    for theirs in (support.oracle(tmp_path / "merged"), adapted):
        np.testing.assert_allclose(support.oracle_logits(theirs, tokens), expected, atol=1e-3, rtol=0)
