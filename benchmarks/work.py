"""The work that both sides are given, and what they report back. It imports neither side's libraries."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple

Chat = Any  # A list of messages.

GROUP_SIZE = 8
SFT_BATCH = 8
DP_BATCH = 256
BETA = 0.04
LEARNING_RATE = 1e-5  # Low, so that both sides' models stay alike.
LORA_RANK, LORA_ALPHA = 16, 32


class Text(NamedTuple):
    prompt: Chat
    rewrite: str
    limit: int  # New tokens.
    options: tuple[str, ...] = ()  # To score, as endings of the prompt's last message.

    @property
    def original(self) -> str:
        return self.prompt[-1]["content"]


@dataclasses.dataclass(frozen=True)
class Work:
    model: str
    dtype: str
    device: str  # cpu or cuda
    rounds: list[list[Text]]  # The texts of each timed round.
    drafts: bool = True
    chat_options: dict[str, Any] = dataclasses.field(default_factory=dict)  # So that the prompts are equal.


class Result(NamedTuple):
    tokens: int  # Generated, or else read.
    texts: tuple[str, ...] = ()
    flops: float = 0.0
    bytes_read: float = 0.0


class Line(NamedTuple):
    """Of the GPU script's report."""

    name: str
    figure: float
    bar: float  # The least that passes.
    needs_gpu: bool = True  # The bar means nothing on a CPU.


Round = Callable[[list[Text]], Result]


def overlap(original: str, rewrite: str) -> float:
    """The reward: the share of words in common. It costs nothing, so that only the trainers are compared."""
    before, after = set(original.split()), set(rewrite.split())
    return len(before & after) / len(before | after)
