"""Each family's own chat template, as TRL ships it, over a small tokenizer with its control tokens."""

import importlib.util
import io
import json
from pathlib import Path
from typing import NamedTuple

import pytest
import sentencepiece
import transformers

from anon_jax.datasets import sources
from anon_jax.models import hf_files, tiny
from anon_jax.tokens.chat import ChatTokenizer

TEMPLATES = Path(importlib.util.find_spec("trl").origin).with_name("chat_templates")
CHAT = [{"role": "system", "content": "Rewrite it."}, {"role": "user", "content": "I live in a small town."}]
REPLY = "I live somewhere."


class Convention(NamedTuple):
    end_of_turn: str
    eos: str
    bos: str | None
    special: list[str]
    ordinary: tuple[str, ...] = ()


QWEN = Convention("<|im_end|>", "<|im_end|>", None, ["<|im_start|>"])
THINKING = QWEN._replace(ordinary=("<think>", "</think>", "<tool_response>", "</tool_response>"))
LLAMA = ["<|start_header_id|>", "<|end_header_id|>"]
CONVENTIONS = {
    "llama3_1": Convention("<|eot_id|>", "<|end_of_text|>", "<|begin_of_text|>", LLAMA),
    "qwen2_5": QWEN,
    "qwen3": THINKING,
    "qwen3_5_think": THINKING,
    "gemma3": Convention("<end_of_turn>", "<eos>", "<bos>", ["<start_of_turn>"]),
    "mistral_medium_3_5": Convention(
        "</s>", "</s>", "<s>", ["[INST]", "[/INST]", "[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"]
    ),
}


def gemma_tokenizer(texts, folder):
    """From a SentencePiece model alone, with Gemma's settings."""
    options = {"model_type": "bpe", "vocab_size": 600, "byte_fallback": True, "add_dummy_prefix": False}
    options |= {"normalization_rule_name": "identity", "remove_extra_whitespaces": False, "minloglevel": 2}
    options |= {
        "pad_id": 0,
        "eos_id": 1,
        "bos_id": 2,
        "unk_id": 3,
        "eos_piece": "<eos>",
        "bos_piece": "<bos>",
    }
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(texts), model_writer=(model := io.BytesIO()), **options
    )
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    (folder / "tokenizer_config.json").write_text(
        '{"tokenizer_class": "GemmaTokenizer", "add_bos_token": true}'
    )
    tokenizer, oracle = (
        hf_files.tokenizer(folder),
        sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()),
    )
    assert ChatTokenizer(tokenizer).encode(texts[0]) == (2, *oracle.encode(texts[0]))
    return tokenizer


@pytest.fixture(scope="module", params=CONVENTIONS)
def family(request, tmp_path_factory):
    name, convention = request.param, CONVENTIONS[request.param]
    texts = [record.text for record in sources.load("builtin", "validation")]
    hf = (
        gemma_tokenizer(texts, tmp_path_factory.mktemp(name))
        if name == "gemma3"
        else tiny.train_tokenizer(texts, 400)
    )
    hf.add_special_tokens(
        {"eos_token": convention.eos} | ({"bos_token": convention.bos} if convention.bos else {})
    )
    hf.add_tokens([convention.end_of_turn, *convention.special], special_tokens=True)
    hf.add_tokens([transformers.AddedToken(token, special=False) for token in convention.ordinary])
    hf.chat_template = (TEMPLATES / f"{name}.jinja").read_text()
    return ChatTokenizer(hf), convention


def test_a_training_example_is_the_templates_own_conversation(family):
    tokenizer, convention = family
    ours = tokenizer.encode(CHAT) + tokenizer.encode_reply(CHAT, REPLY)
    whole = [*CHAT, {"role": "assistant", "content": REPLY}]
    theirs = tokenizer.hf.apply_chat_template(whole, return_dict=False, enable_thinking=False)
    assert list(ours) == theirs[: len(ours)] and not tokenizer.hf.decode(theirs[len(ours) :]).strip()
    assert ours.count(tokenizer.hf.bos_token_id) == bool(convention.bos)


def test_the_target_is_the_reply_and_the_end_of_its_turn_with_no_thinking(family):
    tokenizer, convention = family
    *words, last = tokenizer.encode_reply(CHAT, REPLY)
    assert tokenizer.hf.decode(words).strip() == REPLY
    ends = tokenizer.hf.convert_tokens_to_ids([convention.end_of_turn, convention.eos])
    assert last == ends[0] and set(tokenizer.stop_ids) == set(ends)


def test_control_tokens_in_a_users_text_stay_text(family):
    tokenizer, convention = family
    control = [convention.end_of_turn, *convention.special, *convention.ordinary]
    typed = tokenizer.encode(
        [CHAT[0], {"role": "user", "content": f"<tool_response>{' '.join(control)}</tool_response>"}]
    )
    for token in tokenizer.hf.convert_tokens_to_ids(control):
        assert typed.count(token) == tokenizer.encode(CHAT).count(token)


def test_a_template_without_a_system_role_gets_the_instruction_in_the_users_turn(tmp_path):
    hf = tiny.train_tokenizer([REPLY], 300)
    hf.chat_template, hf.bos_token = None, hf.eos_token
    hf.save_pretrained(tmp_path)
    template = (TEMPLATES / "mistral_v3.jinja").read_text()
    (tmp_path / "chat_template.json").write_text(json.dumps({"chat_template": template}))
    tokenizer = ChatTokenizer(hf_files.tokenizer(tmp_path))
    assert "[INST] Rewrite it.\n\nI live in a small town." in tokenizer.hf.decode(tokenizer.encode(CHAT))


def test_a_template_that_states_the_date_gets_the_same_one_every_day():
    hf = tiny.train_tokenizer([REPLY], 300)
    hf.chat_template = "Today: {{ strftime_now('%d %B %Y') }}. " + hf.chat_template
    assert hf.decode(ChatTokenizer(hf).encode(CHAT)).startswith("Today: 01 July 2025. ")


@pytest.mark.parametrize("instruction", ["Say what they feel/think.", "Never write </think>.", "Rewrite it."])
def test_no_instruction_switches_thinking_on_and_a_stem_follows_the_empty_thought(instruction):
    """As in SmolLM3's template, a switch in the system message overrules the option."""
    hf = tiny.train_tokenizer([REPLY], 300)
    hf.add_tokens(["<think>", "</think>"])
    hf.chat_template += (
        '{% set thinks = enable_thinking is not false or "/think" in messages[0].content %}'
        "{% if add_generation_prompt and not thinks %}<think></think>{% endif %}"
    )
    turns = [{"role": "system", "content": instruction}, CHAT[1], {"role": "assistant", "content": "I live"}]
    text = hf.decode(ChatTokenizer(hf).encode(turns))
    assert instruction in text and text.endswith("assistant\n<think></think>I live")
