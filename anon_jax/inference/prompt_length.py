"""Tells from a server's token count whether it dropped part of a prompt, as Ollama does without an error."""

import re
import secrets
from typing import Any

_PADDING_TOKENS = 32
_UNSPACED = re.compile(r"[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]")  # Thai, Lao, Japanese and Chinese.


def text_of(body: dict[str, Any]) -> str:
    """All the text that a request gives the model."""
    if "prompt" in body:
        return body["prompt"]
    return "\n".join(message["content"] for message in body["messages"])


def is_suspect(body: dict[str, Any], tokens_read: int) -> bool:
    """Whether the count is too low for the prompt, or about a usual context length. 0 stands for no count."""
    if not tokens_read:
        return False
    is_round = tokens_read >= 508 and (tokens_read + 4) % 512 <= 8
    return is_round or tokens_read < _fewest_tokens(body)


def probe(body: dict[str, Any]) -> dict[str, Any]:
    """The request with a longer prompt. Its start is new, as some servers do not count a cached prefix."""
    padding = secrets.token_hex(4) + " x" * _PADDING_TOKENS + "\n"
    if "prompt" in body:
        return body | {"prompt": padding + body["prompt"], "max_tokens": 1}
    first, *rest = body["messages"]
    return body | {"messages": [first | {"content": padding + first["content"]}, *rest], "max_tokens": 1}


def was_cut(body: dict[str, Any], tokens_read: int, tokens_probed: int) -> bool:
    """A server that reads the whole prompt counts more tokens for the probe."""
    if not tokens_probed:
        return tokens_read < _fewest_tokens(body)
    return tokens_probed < max(tokens_read + _PADDING_TOKENS // 2, _fewest_tokens(body))


def _fewest_tokens(body: dict[str, Any]) -> int:
    """A low estimate for any tokenizer: hardly any token spans two words."""
    text = text_of(body)
    return int(0.9 * max(len(text.split()), len(_UNSPACED.findall(text)) / 3))
