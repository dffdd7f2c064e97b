"""A `LanguageModel` behind an OpenAI-compatible server, named BASE_URL#MODEL."""

import collections
import contextlib
import dataclasses
import functools
import ipaddress
import logging
import math
import os
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import tqdm
from etils import epath

from anon_jax.data.chat import Prompt
from anon_jax.errors import UserError, require
from anon_jax.inference import reply_cache
from anon_jax.inference.drawing import Sampling
from anon_jax.inference.language_model import Completion, PromptError
from anon_jax.inference.reply_cache import Reply
from anon_jax.runtime import hosts

if TYPE_CHECKING:
    import openai

_log = logging.getLogger(__name__)

# Narrower than a URL, so that the HTTP client cannot find another host in it than the one we check.
_NAME = re.compile(
    r"(?P<url>(?P<scheme>https?)://(?P<host>[\w.-]+|\[[\da-f:.]+\])(?::(?P<port>\d{1,5}))?(?:/[\w.~%/:-]*)?)"
    r"#(?P<model>[^#\s]+)",
    re.ASCII | re.IGNORECASE,
)
# Servers share no error code for these.
_REJECTIONS = {
    "too_long": r"context.(length|size|window)|(max(imum)?.|longer than the )model.len|too.long",
    "refused": r"content.(filter|policy|management)|invalid_prompt",
}
_ENDINGS = (None, "stop", "stop_sequence", "eos", "eos_token", "end_turn")
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "content-length", "content-type", "user-agent")
_GRACE_SECONDS = 5.0  # How long an interrupted job waits for the replies it has already asked for.


def is_server(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


@dataclasses.dataclass(frozen=True)
class _Server:
    url: str
    host: str
    model: str
    encrypted: bool
    loopback: bool


def _parse(name: str) -> _Server:
    """Its errors do not quote the name, which may hold a key."""
    require(
        not re.search("[@?]", name.partition("#")[0]),
        "a server's URL must hold no credentials and no query; put the key in an environment variable",
    )
    malformed = UserError("a server's model is named BASE_URL#MODEL, such as http://127.0.0.1:8000/v1#qwen")
    match = _NAME.fullmatch(name)
    if not match or int(match["port"] or 0) >= 2**16:
        raise malformed
    host = match["host"].strip("[]").lower()
    try:
        loopback = ipaddress.ip_address(host).is_loopback
    except ValueError:
        if re.fullmatch(r"[\d.]+|\[.*", match["host"]):
            raise malformed from None
        loopback = host == "localhost"
    encrypted = match["scheme"].lower() == "https"
    return _Server(match["url"].rstrip("/"), host, match["model"], encrypted, loopback)


@dataclasses.dataclass(frozen=True)
class Remote:
    allow: tuple[str, ...] = ()  # Full model names, or host names, that text may go to. Loopback needs none.
    concurrency: int = 8
    retries: int = 5
    timeout: float = 300.0  # Seconds, for each attempt.
    key_variable: str = "OPENAI_API_KEY"  # "" sends no key.

    def __post_init__(self) -> None:
        require(not isinstance(self.allow, str), "remote.allow must be a list of names, not one string")
        for entry in self.allow:
            require(
                _NAME.fullmatch(entry) or re.fullmatch(r"[\w.-]+|\[?[\da-fA-F]*:[\da-fA-F:.]+\]?", entry),
                "remote.allow takes host names and BASE_URL#MODEL names, with no credentials and no query",
            )
        require(self.concurrency > 0, "remote.concurrency must be positive")
        require(self.retries >= 0, "remote.retries must be 0 or more")
        require(0 < self.timeout < math.inf, "remote.timeout must be a positive number of seconds")
        require(
            not self.key_variable or self.key_variable.isidentifier(),
            "remote.key_variable must be the name of an environment variable, not the key itself",
        )

    def check(self, name: str) -> None:
        """Refuses a server that text may not go to. It reads only the name, and asks the network nothing."""
        server = _parse(name)
        allowed = [_parse(entry) if is_server(entry) else entry.strip("[]").lower() for entry in self.allow]
        require(
            server.loopback or server in allowed or server.host in allowed,
            f"this would send text off this machine, to {server.host}; if you accept that, "
            f"give --allow_remote={server.host} or add it to remote.allow in the config",
        )


class RemoteModel:
    def __init__(self, name: str, settings: Remote, cache: epath.Path | None = None):
        settings.check(name)
        self.name, self.settings, self.cache = name, settings, cache
        self.failures: collections.Counter[str] = collections.Counter()
        self._server = _parse(name)
        self._exposed = not (self._server.encrypted or self._server.loopback)
        self._limit_field = "max_tokens"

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
                kinds = ", ".join(f"{count} {kind}" for kind, count in sorted(failures.items()))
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
            body = {**options, **_as_fields(index, prompt), "max_tokens": limits[index]}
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
        replies: dict[str, Reply] = {}
        bar = tqdm.tqdm(total=len(requests), desc="asking", leave=False, delay=5, disable=None)

        def fetch(client: "openai.OpenAI", digest: str) -> None:
            reply = reply_cache.read(self.cache, digest) if self.cache else None
            if reply is None:
                reply, answered = self._ask(client, *requests[digest])
                if answered and self.cache:  # A rejection is free, and a new server setting can lift it.
                    reply_cache.write(self.cache, digest, reply)
            replies[digest] = reply
            bar.update()

        with bar, self._client() as client:
            _in_threads(functools.partial(fetch, client), list(requests), self.settings.concurrency)
        return replies

    def _client(self) -> "openai.OpenAI":
        import openai

        for logger in ("openai", "httpx", "httpx2", "httpcore", "httpcore2"):
            logging.getLogger(logger).setLevel(logging.WARNING)  # Below that they can log what is exchanged.
        key = "" if self._exposed else os.environ.get(self.settings.key_variable, "").strip()
        require(
            key.isascii() and key.isprintable(), f"${self.settings.key_variable} does not hold a valid key"
        )
        return openai.OpenAI(
            base_url=self._server.url,
            api_key=key or "none",
            timeout=self.settings.timeout,
            max_retries=self.settings.retries,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                # A proxy can read plain HTTP, but only tunnels HTTPS.
                trust_env=self._server.encrypted and not self._server.loopback,
                event_hooks={"request": [_drop_secret_headers] if self._exposed else []},
            ),
        )

    def _ask(self, client: "openai.OpenAI", index: int, body: dict[str, Any]) -> tuple[Reply, bool]:
        """The reply, and whether the model ran. No error here may quote the server, which may quote text."""
        import openai

        chat, limit_field = "messages" in body, self._limit_field
        sent = {limit_field if chat and name == "max_tokens" else name: value for name, value in body.items()}
        try:
            response = client.post("/chat/completions" if chat else "/completions", body=sent, cast_to=object)
            return _read(response), True
        except openai.APITimeoutError:
            cause = f"sent no reply within remote.timeout, {self.settings.timeout:g} seconds"
        except openai.APIConnectionError:
            cause = "cannot be reached; check its address, and that it is running"
        except openai.APIStatusError as error:
            status = error.status_code
            if chat and limit_field == "max_tokens" and (status, error.param) == (400, limit_field):
                self._limit_field = "max_completion_tokens"  # Some servers know only this, others only that.
                return self._ask(client, index, body)
            if status in (400, 413, 422):
                for kind, pattern in _REJECTIONS.items():
                    if status == 413 or re.search(pattern, error.response.text, re.IGNORECASE):
                        return Reply("", kind), False
                hint = "check the model's name, and that it takes these roles and sampling options"
                raise PromptError(index, f"{self.name} rejected it (HTTP {status}); {hint}") from None
            cause = f"answered HTTP {status}; {self._advice(status, chat)}"
        except (openai.OpenAIError, ValueError, LookupError, TypeError, AttributeError):
            cause = "answered with something that is not a completion; check the base URL"
        kept = "; finished replies are cached" if self.cache else ""
        raise UserError(f"{self.name} {cause}{kept}")

    def _advice(self, status: int, chat: bool) -> str:
        if status < 400:
            return "redirects are not followed, so name the final address"
        if status in (401, 403) and self._exposed:
            return "no key is sent over plain http to another machine, so use https"
        if status in (401, 403):
            return f"check the key in ${self.settings.key_variable or 'remote.key_variable'}"
        if status == 404:
            raw = "" if chat else ", and that it takes raw text as well as messages"
            return f"check the model's name and the base URL, which often ends in /v1{raw}"
        if status == 429:
            return "lower remote.concurrency, or check your quota"
        return "see the server's log, or try again later"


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


def _read(response: Any) -> Reply:
    choice, usage = response["choices"][0], response.get("usage") or {}
    message = choice.get("message") or {"content": choice.get("text")}
    text, ending = message.get("content") or "", choice.get("finish_reason")
    failure = "" if text.strip() else "empty"
    if message.get("refusal") or ending == "content_filter":
        text, failure = "", "refused"
    elif ending not in _ENDINGS:
        failure = "cut_off"
    counts = (int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens"))
    return Reply(text, failure, *counts)


def _drop_secret_headers(request: Any) -> None:
    """The SDK also takes headers from environment variables of its own."""
    for name in set(request.headers).difference(_PLAIN_HEADERS):
        del request.headers[name]


def _in_threads(work: Callable[[str], None], items: Sequence[str], threads: int) -> None:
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
        done.set()

    try:
        for _ in range(min(threads, len(items))):
            running.append(threading.Event())
            threading.Thread(target=drain, args=(running[-1],), daemon=True).start()
        for done in running:
            done.wait()
    finally:
        queue.clear()
        deadline = time.monotonic() + _GRACE_SECONDS
        for done in running:
            done.wait(deadline - time.monotonic())
    if errors:
        raise errors[0]
