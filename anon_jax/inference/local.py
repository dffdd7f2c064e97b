"""A `LanguageModel` whose weights are on this machine."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

import numpy as np
import tqdm

from anon_jax.errors import UserError, require
from anon_jax.inference import sampler, scorer
from anon_jax.inference.batching import Batching
from anon_jax.inference.language_model import Completion, PromptError
from anon_jax.inference.sampling import Sampling
from anon_jax.models.model import Model
from anon_jax.runtime import hosts
from anon_jax.tokens.chat import ChatTokenizer, Prompt, Tokens
from anon_jax.tokens.packing import Example


@dataclasses.dataclass(frozen=True)
class LocalModel:
    model: Model
    tokenizer: ChatTokenizer
    batching: Batching = dataclasses.field(default_factory=Batching)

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
        banned: Sequence[Sequence[str]] = (),
    ) -> list[Completion]:
        """Returns `samples` completions of the first prompt, then of the second, and so on.

        `banned` has words for each prompt. A completion may not draw the token that begins one.
        """
        require(not isinstance(prompts, str), "prompts must be a list of prompts, not one string")
        sampling = Sampling(temperature, top_k, top_p, logit_range)
        limits = np.broadcast_to(max_new_tokens, len(prompts)).tolist()
        require(min([samples, *limits]) > 0, "max_new_tokens and samples must be positive")
        require(0 <= seed < 2**32, "seed must be from 0 to 2**32 - 1")
        encoded = [self._encode(index, prompt, limits[index]) for index, prompt in enumerate(prompts)]
        bans = [self._first_tokens(words, prompts[i]) for i, words in enumerate(banned)]
        stop_ids, total = self.tokenizer.stop_ids, len(prompts) * samples
        quiet = None if hosts.is_leader() else True  # None hides the bar unless it is on a terminal.
        with tqdm.tqdm(total=total, desc="sampling", leave=False, delay=5, disable=quiet) as bar:
            groups = sampler.sample(
                self.model,
                encoded,
                limits,
                sampling,
                stop_ids,
                self.batching,
                samples,
                seed,
                bar.update,
                bans,
            )
        return [
            Completion(
                self.tokenizer.decode(drawn.tokens[: -1 if drawn.finished else None], after=prompt),
                drawn.finished,
                drawn.tokens,
                drawn.log_probs,
                drawn.passes,
                (len(prompt), len(drawn.tokens)),
            )
            for prompt, group in zip(encoded, groups, strict=True)
            for drawn in group
        ]

    def score(self, prompts: Sequence[Prompt], candidates: Sequence[Sequence[str]]) -> list[np.ndarray]:
        """Returns, for each prompt, the log-probability of each of its candidate continuations."""
        groups: list[list[Example]] = []
        previous = None
        for index, (prompt, texts) in enumerate(zip(prompts, candidates, strict=True)):
            targets = [self.tokenizer.encode_continuation(prompt, text) for text in texts]
            ids = self._encode(index, prompt, max(map(len, targets), default=0))
            # Neighbours that differ only in how the reply begins form one group, and share their turns.
            turns = prompt if isinstance(prompt, str) else [m for m in prompt if m["role"] != "assistant"]
            if turns != previous:
                groups.append([])
            groups[-1] += [Example(ids, target) for target in targets]
            previous = turns
        sums = (values.sum() for values in scorer.score(self.model, groups, self.batching))
        return [np.array(list(itertools.islice(sums, len(texts)))) for texts in candidates]

    def count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode(text))

    def _first_tokens(self, words: Sequence[str], prompt: Prompt) -> Tokens:
        """Of each word in any usual letter case, but for the tokens that the prompt's other words need."""
        text = prompt if isinstance(prompt, str) else prompt[-1]["content"]
        for word in words:
            text = re.sub(rf"(?<!\w){re.escape(word)}(?!\w)", "", text)
        forms = [form for word in words for form in (word, word.lower(), word.capitalize())]
        spellings = dict.fromkeys(space + form for form in forms for space in (" ", ""))
        first = dict.fromkeys(self.tokenizer.encode_continuation("\n", s)[0] for s in spellings)
        needed = set(self.tokenizer.encode(text))
        return tuple(t for t in first if t not in needed and self.tokenizer.decode([t]).strip())

    def _encode(self, index: int, prompt: Prompt, room: int) -> Tokens:
        try:
            ids = self.tokenizer.encode(prompt) if prompt else ()
        except UserError as error:
            raise PromptError(index, str(error)) from None
        context = self.model.spec.arch.context
        if not ids:
            raise PromptError(index, "the prompt is empty")
        if len(ids) + room > context:
            cause = f"{len(ids)} prompt tokens and {room} more exceed the model's context of {context}"
            raise PromptError(index, cause)
        return ids
