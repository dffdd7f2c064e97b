"""A byte-level BPE tokenizer as GGUF metadata."""

import json
from typing import Any

import gguf

from anon_jax.errors import require
from anon_jax.tokens.chat import ChatTokenizer

_BYTES = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
_DIGITS = {"type": "Digits", "individual_digits": True}
_LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_LLAMA3 = [
    {"type": "Split", "pattern": {"Regex": _LLAMA3_PATTERN}, "behavior": "Isolated", "invert": False},
    _BYTES | {"use_regex": False},
]
# A file only names one of llama.cpp's built-in pre-tokenizers. Here are each name's steps, and whether a
# word in the vocabulary skips the merges. We go by the steps that run, and not by the model: transformers
# splits no digits off for SmolLM2 or Granite, and so neither does their export.
_PRE_TOKENIZERS = {
    "gpt-2": ([_BYTES], False),
    "smollm": ([_DIGITS, _BYTES], False),
    "smaug-bpe": (_LLAMA3, False),
    "llama-bpe": (_LLAMA3, True),
}


def add_vocabulary(writer: gguf.GGUFWriter, tokenizer: ChatTokenizer, rows: int) -> None:
    """`rows` is the number of embeddings, some of which may have no token."""
    hf = tokenizer.hf
    settings = json.loads(hf.backend_tokenizer.to_str()) if hasattr(hf, "backend_tokenizer") else {}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_pre_tokenizer(settings))
    writer.add_token_merges([" ".join(pair) for pair in settings["model"]["merges"]])

    tokens = {i: (f"[PAD{i}]", gguf.TokenType.UNUSED) for i in range(rows)}
    tokens |= {i: (text, gguf.TokenType.NORMAL) for text, i in settings["model"]["vocab"].items()}
    for added in settings["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_token_list([tokens[i][0] for i in range(rows)])
    writer.add_token_types([tokens[i][1] for i in range(rows)])

    writer.add_add_bos_token(hf.encode("")[:1] == [hf.bos_token_id])
    if hf.bos_token_id is not None:
        writer.add_bos_token_id(hf.bos_token_id)
    writer.add_eos_token_id(tokenizer.end_of_turn)
    others = [i for i in tokenizer.stop_ids if i != tokenizer.end_of_turn]
    require(len(others) <= 2, "cannot write GGUF: the model has more than three stop tokens")
    for add, token in zip((writer.add_eot_token_id, writer.add_eom_token_id), others, strict=False):
        add(token)


def _pre_tokenizer(settings: dict[str, Any]) -> str:
    model, splitter = settings.get("model", {}), settings.get("pre_tokenizer") or {}
    steps = [
        {key: value for key, value in step.items() if key != "trim_offsets"}
        for step in splitter.get("pretokenizers", [splitter])
    ]
    names = [name for name, known in _PRE_TOKENIZERS.items() if known == (steps, model.get("ignore_merges"))]
    require(
        names and not settings["normalizer"],
        "cannot write GGUF: the model's pre-tokenizer is not that of GPT-2, SmolLM2 or Llama 3",
    )
    return names[0]
