"""The local steps around a cloud model: what it is sent, and how its reply becomes the final answer."""

from collections.abc import Sequence

import numpy as np

from anon_jax.inference.language_model import LanguageModel
from anon_jax.tokens.chat import Message

STEM = "The answer is"
_COMPOSE = "Answer the user's question. An adviser, who saw it without its personal details, has replied."


def outgoing(rewrite: str) -> list[Message]:
    """All that leaves the machine."""
    return [{"role": "user", "content": rewrite}]


def composing(question: str, advice: str) -> list[Message]:
    return [
        {"role": "system", "content": _COMPOSE},
        {"role": "user", "content": f"{question.strip()}\n\nAdviser: {advice.strip() or '(no reply)'}"},
    ]


def ending(option: str) -> str:
    """What follows `STEM`. Without the closing quote, 2 would always be likelier than 20."""
    return f' "{option}"'


def choose(
    local: LanguageModel, questions: Sequence[str], options: Sequence[Sequence[str]], advice: Sequence[str]
) -> list[int]:
    """The option that the local model would most likely give, knowing the original and the advice."""
    prompts = [
        [*composing(*pair), {"role": "assistant", "content": STEM}]
        for pair in zip(questions, advice, strict=True)
    ]
    return [int(np.argmax(s)) for s in local.score(prompts, [[*map(ending, each)] for each in options])]
