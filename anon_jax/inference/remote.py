"""A `LanguageModel` behind an OpenAI-compatible server, named BASE_URL#MODEL."""

import collections
import contextlib
import dataclasses
import functools
import logging
import math
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tqdm
from etils import epath

from anon_jax.errors import UserError, require
from anon_jax.inference import prompt_length, reasoning, remote_failures, remote_settings, reply_cache
from anon_jax.inference.language_model import Completion, PromptError
from anon_jax.inference.remote_client import Client, Quirks, ServerError
from anon_jax.inference.remote_settings import Remote as Remote
from anon_jax.inference.remote_settings import is_server as is_server
from anon_jax.inference.reply_cache import Reply
from anon_jax.inference.sampling import Sampling
from anon_jax.runtime import hosts
from anon_jax.tokens.chat import Prompt

_log = logging.getLogger(__name__)

_GRACE_SECONDS = 5.0  # How long an interrupted job waits for the replies it has already asked for.


class RemoteModel:
    def __init__(self, name: str, settings: Remote, cache: epath.Path | None = None):
        settings.check(name)
        self.name, self.settings, self.cache = name, settings, cache
        self.failures: collections.Counter[str] = collections.Counter()
        self._server = remote_settings.parse(name)
        self._extra_fields = settings.extra_fields()
        self._quirks = Quirks()
        self._watch = remote_failures.FailureWatch(name, settings.stop_if_all_fail)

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
        """Returns `samples` completions of the first prompt, then of the second, and so on."""
        require(not isinstance(prompts, str), "prompts must be a list of prompts, not one string")
        require(logit_range is None, "clipping logits needs a local model, not a server")
        sampling = Sampling(temperature, top_k, top_p)
        limits = np.broadcast_to(max_new_tokens, len(prompts)).tolist()
        require(min([samples, *limits]) > 0, "max_new_tokens and samples must be positive")
        require(0 <= seed < 2**32, "seed must be from 0 to 2**32 - 1")
        order, requests = self._plan(prompts, limits, sampling, samples, int(seed))
        fetched = hosts.lead(lambda: self._fetch(requests))
        replies = [fetched[digest] for digest in order]
        if failures := collections.Counter(reply.failure for reply in replies if reply.failure):
            self.failures.update(failures)
            if hosts.is_leader():
                kinds = remote_failures.describe(failures)
                _log.warning(
                    "%s: %d of %d replies failed (%s)", self.name, failures.total(), len(order), kinds
                )
        return [Completion(r.text, not r.failure, cost=(r.tokens_read, r.tokens_written)) for r in replies]

    def score(self, prompts: Sequence[Prompt], candidates: Sequence[Sequence[str]]) -> list[np.ndarray]:
        raise UserError(f"scoring options needs a local model, and {self.name} is a server")

    def count_tokens(self, text: str) -> int:
        """A high estimate: a third of a token for an ASCII letter or a space before one, else one a byte."""
        data = text.encode(errors="replace")
        plain = len(re.findall(rb"[A-Za-z]| (?=[A-Za-z])", data))
        return math.ceil(plain / 3) + len(data) - plain

    def _plan(
        self, prompts: Sequence[Prompt], limits: list[int], sampling: Sampling, samples: int, seed: int
    ) -> tuple[list[str], dict[str, tuple[int, dict[str, Any]]]]:
        """The digest of each completion's request, and each distinct request with its prompt's index."""
        options: dict[str, Any] = {"model": self._server.model, "temperature": float(sampling.temperature)}
        if sampling.temperature:
            options |= {"top_p": float(sampling.top_p)} | (
                {"top_k": sampling.top_k} if sampling.top_k else {}
            )
        order: list[str] = []
        requests: dict[str, tuple[int, dict[str, Any]]] = {}
        drawn: collections.Counter[str] = collections.Counter()
        for index, prompt in enumerate(prompts):
            body = {**self._extra_fields, **options, **_as_fields(index, prompt), "max_tokens": limits[index]}
            if "prompt" in body:
                body.pop("chat_template_kwargs", None)
            base = reply_cache.digest([self._server.url, body])
            for _ in range(samples):
                digest, extra = base, {}
                if sampling.temperature:  # Counting by request keeps a repeated prompt's draws apart too.
                    digest = reply_cache.digest([base, seed, drawn[base]])
                    drawn[base] += 1
                    extra = {"seed": int(digest, 16) % 2**31}
                order.append(digest)
                requests.setdefault(digest, (index, body | extra))
        return order, requests

    def _fetch(self, requests: dict[str, tuple[int, dict[str, Any]]]) -> dict[str, Reply]:
        replies = self._cached(requests)  # All of them first: they show that the server can answer.
        missing = [digest for digest in requests if digest not in replies]
        stopping = threading.Event()
        client = Client(self.name, self.settings, self._quirks, stopping)
        bar = tqdm.tqdm(total=len(missing), desc="asking", leave=False, delay=5, disable=None)

        def fetch(digest: str) -> None:
            index, body = requests[digest]
            replies[digest] = client.ask(index, body)
            if self.cache:
                reply_cache.write(self.cache, digest, replies[digest])
            bar.update()
            self._watch.add(replies[digest], body["max_tokens"])

        try:
            with bar, contextlib.closing(client):
                _in_threads(fetch, missing, self.settings.concurrency, stopping)
        except ServerError as error:
            kept = "; finished replies are cached" if self.cache else ""
            raise UserError(f"{error}{kept}") from None
        self._watch.end_batch()
        if self._quirks.reasons:  # Where the template opens the reasoning, nothing marks an unfinished one.
            for digest, reply in replies.items():
                if reply.failure:
                    replies[digest] = dataclasses.replace(reply, text="")
        return replies

    def _cached(self, requests: dict[str, tuple[int, dict[str, Any]]]) -> dict[str, Reply]:
        replies: dict[str, Reply] = {}
        if not (cache := self.cache):
            return replies

        def read(digest: str) -> None:
            body = requests[digest][1]
            if reply := reply_cache.read(cache, digest, functools.partial(_check_old_reply, body)):
                replies[digest] = reply
                self._watch.add(reply, body["max_tokens"])

        _in_threads(read, list(requests), self.settings.concurrency, threading.Event())  # It may be a bucket.
        return replies


def _check_old_reply(body: dict[str, Any], reply: Reply) -> Reply | None:
    """What can be used of a reply that was cached as it came."""
    answer = reasoning.split(reply.text, prompt_length.text_of(body)).answer
    if not answer or prompt_length.is_suspect(body, reply.tokens_read):
        return None
    return dataclasses.replace(reply, text=answer)


def _as_fields(index: int, prompt: Prompt) -> dict[str, Any]:
    def valid(text: str) -> str:
        return text.encode(errors="replace").decode()  # JSON can hold half a surrogate pair; UTF-8 cannot.

    if not prompt:
        raise PromptError(index, "the prompt is empty")
    if isinstance(prompt, str):
        return {"prompt": valid(prompt)}
    if prompt[-1]["role"] == "assistant":
        raise PromptError(index, "continuing the assistant's message needs a local model, not a server")
    return {
        "messages": [{"role": message["role"], "content": valid(message["content"])} for message in prompt]
    }


def _in_threads(
    work: Callable[[str], None], items: Sequence[str], threads: int, stopping: threading.Event
) -> None:
    """Starts nothing more after an error. Python would wait at exit for the threads of an executor."""
    queue = collections.deque(items)
    errors: list[Exception] = []
    running: list[threading.Event] = []

    def drain(done: threading.Event) -> None:
        with contextlib.suppress(IndexError):  # The queue is empty.
            while not errors:
                item = queue.popleft()
                try:
                    work(item)
                except Exception as error:
                    errors.append(error)
                    stopping.set()
        done.set()

    try:
        for _ in range(min(threads, len(items))):
            running.append(threading.Event())
            threading.Thread(target=drain, args=(running[-1],), daemon=True).start()
        for done in running:
            done.wait()
    finally:
        queue.clear()
        stopping.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for done in running:
            done.wait(deadline - time.monotonic())
    if errors:
        raise errors[0]
