"""What every role (anonymizer, attacker, judge) needs of a model: to generate and to score, in batches."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from typing import Protocol

import numpy as np

from anon_jax.data.chat import Prompt, Tokens
from anon_jax.errors import UserError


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


@contextlib.contextmanager
def naming(places: Sequence[str]) -> Iterator[None]:
    """Makes an error about prompt i name `places[i]`, such as a file and a line."""
    try:
        yield
    except PromptError as error:
        raise UserError(
            f"{places[error.index]}: {error.cause}" if places[error.index] else str(error)
        ) from None
