"""What every role (anonymizer, attacker, judge) needs of a model: to generate and to score, in batches."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from anon_jax.errors import UserError
from anon_jax.tokens.chat import Prompt, Tokens


@dataclasses.dataclass(frozen=True)
class Completion:
    text: str = dataclasses.field(repr=False)
    finished: bool  # False if the token limit cut it off, or a server gave no usable reply.
    tokens: Tokens = dataclasses.field(default=(), repr=False)
    log_probs: np.ndarray | None = dataclasses.field(default=None, repr=False, compare=False)
    passes: int = dataclasses.field(default=0, compare=False)  # Of the model. Drafting makes them few.
    cost: tuple[int, int] = dataclasses.field(default=(0, 0), compare=False)  # Tokens read, and written.


class PromptError(UserError):
    """One prompt of a batch cannot be run. The caller knows which line of which file `index` is."""

    def __init__(self, index: int, cause: str):
        super().__init__(f"prompt {index + 1}: {cause}")
        self.index, self.cause = index, cause

    def __reduce__(self) -> tuple[Any, ...]:
        return PromptError, (self.index, self.cause)


class LanguageModel(Protocol):
    def generate(
        self,
        prompts: Sequence[Prompt],
        *,
        max_new_tokens: int | Sequence[int] = 128,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        samples: int = 1,
        seed: int = 0,
        logit_range: tuple[float, float] | None = None,
    ) -> list[Completion]:
        """Returns `samples` completions of the first prompt, then of the second, and so on.

        `logit_range` clips the logits before the temperature divides them.
        """

    def score(self, prompts: Sequence[Prompt], candidates: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """Returns, for each prompt, the log-probability of each of its candidate continuations."""

    def count_tokens(self, text: str) -> int: ...


@dataclasses.dataclass
class Cost:
    read: int = 0
    written: int = 0

    def add(self, read: int, written: int) -> None:
        self.read, self.written = self.read + read, self.written + written


@dataclasses.dataclass(frozen=True)
class TokenCountingModel:
    """A model that adds its tokens to `cost`. Scoring reads each prompt once, and then every candidate."""

    model: LanguageModel
    cost: Cost

    def generate(self, prompts: Sequence[Prompt], **options: Any) -> list[Completion]:
        completions = self.model.generate(prompts, **options)
        for completion in completions:
            self.cost.add(*completion.cost)
        return completions

    def score(self, prompts: Sequence[Prompt], candidates: Sequence[Sequence[str]]) -> list[np.ndarray]:
        for prompt, texts in zip(prompts, candidates, strict=True):
            turns = [prompt] if isinstance(prompt, str) else [message["content"] for message in prompt]
            self.cost.add(self.count_tokens("\n".join(turns) + "".join(texts)), 0)
        return self.model.score(prompts, candidates)

    def count_tokens(self, text: str) -> int:
        return self.model.count_tokens(text)


def generate_distinct(
    model: LanguageModel, prompts: Sequence[Prompt], limits: Sequence[int]
) -> list[Completion]:
    """Greedy replies, computing equal prompts once."""
    first: dict[str, int] = {}
    places = [first.setdefault(repr(pair), i) for i, pair in enumerate(zip(prompts, limits, strict=True))]
    distinct = list(first.values())
    with among(distinct):
        replies = model.generate([prompts[i] for i in distinct], max_new_tokens=[limits[i] for i in distinct])
    found = dict(zip(distinct, replies, strict=True))
    return [found[place] for place in places]


@contextlib.contextmanager
def among(indices: Sequence[int]) -> Iterator[None]:
    """Makes an error about prompt i one about the caller's item `indices[i]`."""
    try:
        yield
    except PromptError as error:
        raise PromptError(indices[error.index], error.cause) from None


@contextlib.contextmanager
def naming(places: Sequence[str]) -> Iterator[None]:
    """Makes an error about prompt i name `places[i]`, such as a file and a line."""
    try:
        yield
    except PromptError as error:
        if not places[error.index]:
            raise
        raise UserError(f"{places[error.index]}: {error.cause}") from None
