"""Gets one reply from a server. No error or log here may quote the server, which may quote private text."""

import dataclasses
import itertools
import logging
import os
import re
import threading
import time
from typing import TYPE_CHECKING, Any

from anon_jax.errors import UserError, require
from anon_jax.inference import backoff, prompt_length, reasoning
from anon_jax.inference.language_model import PromptError
from anon_jax.inference.remote_settings import Remote, parse
from anon_jax.inference.reply_cache import Reply

if TYPE_CHECKING:
    import openai

_log = logging.getLogger(__name__)

# Servers share no error code for these.
_REJECTIONS = {
    "too_long": r"context.(length|size|window)|(max(imum)?.|longer than the )model.len|too.long",
    "refused": r"content.(filter|policy|management)|invalid_prompt",
    "reasoning": r"could not finish the message because max_tokens",
}
_ENDINGS = (None, "stop", "stop_sequence", "eos", "eos_token", "end_turn")
_PLAIN_HEADERS = ("host", "accept", "accept-encoding", "content-length", "content-type", "user-agent")
# Fields that a request can do without, if the server says that it does not take them.
_OPTIONAL = ("chat_template_kwargs", "seed", "top_p", "temperature")
_UNSUPPORTED = r"unsupported|not support|unknown|unrecognized|unexpected|not permitted|deprecated"


class ServerError(UserError):
    """No request to this server can succeed for now."""


@dataclasses.dataclass
class Quirks:
    """What a server's responses have shown about it so far."""

    limit_field: str = "max_tokens"
    unsupported: frozenset[str] = frozenset()
    reasons: bool = False


class Client:
    """Threads share one. Once `stopping` is set, it sends nothing more."""

    def __init__(self, name: str, settings: Remote, quirks: Quirks, stopping: threading.Event):
        self._name, self._server, self._settings = name, parse(name), settings
        self._quirks, self._stopping = quirks, stopping
        self._lock = threading.Lock()
        self._quiet_until = 0.0
        self._sdk = self._connect()

    def close(self) -> None:
        self._sdk.close()

    def ask(self, index: int, body: dict[str, Any]) -> Reply:
        """The reply to prompt `index`, without the model's reasoning."""
        room = self._settings.reasoning_tokens
        roomy = body | {"max_tokens": body["max_tokens"] + room}
        has_room = self._quirks.reasons
        reply = self._complete(index, roomy if has_room else body)
        ran_out = reply.failure in ("reasoning", "cut_off")
        may_have_reasoned = self._quirks.reasons or not reply.text  # Some servers give no other sign of it.
        if ran_out and may_have_reasoned and room and not has_room:
            reply = self._complete(index, roomy)
        if prompt_length.is_suspect(body, reply.tokens_read):
            probed = self._complete(index, prompt_length.probe(body))
            if prompt_length.was_cut(body, reply.tokens_read, probed.tokens_read):
                return dataclasses.replace(reply, text="", failure="prompt_cut")
        return reply

    def _complete(self, index: int, body: dict[str, Any]) -> Reply:
        import openai

        chat = "messages" in body
        sent = {name: value for name, value in body.items() if name not in self._quirks.unsupported}
        if chat:
            sent[self._quirks.limit_field] = sent.pop("max_tokens")
        try:
            response = self._post("/chat/completions" if chat else "/completions", sent)
            reply, reasoned = _read(response, prompt_length.text_of(body))
            if reasoned:
                self._quirks.reasons = True
            return reply
        except openai.APITimeoutError:
            cause = f"sent no reply within remote.timeout, {self._settings.timeout:g} seconds"
        except openai.APIConnectionError:
            cause = "cannot be reached; check its address, and that it is running"
        except openai.APIStatusError as error:
            status = error.status_code
            if status in (400, 413, 422):
                if kind := _rejection(error):
                    if kind == "reasoning":
                        self._quirks.reasons = True
                    return Reply("", kind)
                if not self._adapt(sent, error):
                    hint = "check the model's name, and that it takes these roles, options and extra fields"
                    raise PromptError(index, f"{self._name} rejected it (HTTP {status}); {hint}") from None
                cause = ""
            else:
                cause = f"answered HTTP {status}; {self._advice(status, chat)}"
        except (openai.OpenAIError, ValueError, LookupError, TypeError, AttributeError):
            cause = "answered with something that is not a completion; check the base URL"
        # Outside the handlers, so that no later error is chained to one that holds the server's words.
        if cause:
            raise ServerError(f"{self._name} {cause}")
        return self._complete(index, body)

    def _adapt(self, sent: dict[str, Any], error: "openai.APIStatusError") -> bool:
        """Learns from a rejected field. Returns whether the request will be different next time."""
        if "messages" in sent and "max_tokens" in sent and error.param == "max_tokens":
            self._quirks.limit_field = "max_completion_tokens"  # Some servers know only this name.
            return True
        said = error.response.text
        if not re.search(_UNSUPPORTED, said, re.IGNORECASE):
            return False
        for name in _OPTIONAL:
            is_named = error.param == name if error.param else re.search(rf"\b{name}\b", said)
            if name in sent and is_named:
                with self._lock:
                    if name not in self._quirks.unsupported:
                        _log.warning("%s does not take %s, so its own default applies", self._name, name)
                    self._quirks.unsupported |= {name}
                return True
        return False

    def _post(self, path: str, body: dict[str, Any]) -> object:
        """Retries here, because the SDK waits only seconds and its waits cannot be interrupted."""
        import openai

        attempts = itertools.count()
        while not self._stopping.is_set():
            attempt = next(attempts)
            try:
                return self._sdk.post(path, body=body, cast_to=object)
            except (openai.APIConnectionError, openai.APIStatusError) as error:
                seconds: float | None
                if not isinstance(error, openai.APIStatusError):
                    seconds = backoff.after_fault(attempt)
                elif error.code == "insufficient_quota":
                    seconds = None
                else:
                    seconds = backoff.after_status(attempt, error.status_code, error.response.headers)
                if seconds is None or attempt == self._settings.retries:
                    raise
            if seconds >= 15 and time.monotonic() >= self._quiet_until:
                self._quiet_until = time.monotonic() + seconds
                _log.warning("%s is busy; asking again in %.0f s", self._name, seconds)
            self._wait(seconds)
        raise ServerError(f"{self._name} was not asked again, because the job is stopping")

    def _wait(self, seconds: float) -> None:
        self._stopping.wait(seconds)

    def _connect(self) -> "openai.OpenAI":
        import openai

        for logger in ("openai", "httpx", "httpx2", "httpcore", "httpcore2"):
            logging.getLogger(logger).setLevel(logging.WARNING)  # Below that they can log what is exchanged.
        key = "" if self._server.exposed else os.environ.get(self._settings.key_variable, "").strip()
        require(
            key.isascii() and key.isprintable(), f"${self._settings.key_variable} does not hold a valid key"
        )
        return openai.OpenAI(
            base_url=self._server.url,
            api_key=key or "none",
            timeout=self._settings.timeout,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(
                follow_redirects=False,
                # A proxy can read plain HTTP, but only tunnels HTTPS.
                trust_env=self._server.encrypted and not self._server.loopback,
                event_hooks={"request": [_drop_secret_headers] if self._server.exposed else []},
            ),
        )

    def _advice(self, status: int, chat: bool) -> str:
        if status < 400:
            return "redirects are not followed, so name the final address"
        if status in (401, 403) and self._server.exposed:
            return "no key is sent over plain http to another machine, so use https"
        if status in (401, 403):
            return f"check the key in ${self._settings.key_variable or 'remote.key_variable'}"
        if status == 404:
            raw = "" if chat else ", and that it takes raw text as well as messages"
            return f"check the model's name and the base URL, which often ends in /v1{raw}"
        if status == 429:
            return "lower remote.concurrency, or check your quota"
        return "see the server's log, or try again later"


def _rejection(error: "openai.APIStatusError") -> str:
    """The kind of failure, if the server turned down this prompt alone."""
    if error.status_code == 413:
        return "too_long"
    for kind, pattern in _REJECTIONS.items():
        if re.search(pattern, error.response.text, re.IGNORECASE):
            return kind
    return ""


def _read(response: Any, prompt: str) -> tuple[Reply, bool]:
    """The reply, and whether the model reasoned: in its text, in a field of its own, or out of sight."""
    choice, usage = response["choices"][0], response.get("usage") or {}
    message = choice.get("message") or {"content": choice.get("text")}
    content, ending = message.get("content") or "", choice.get("finish_reason")
    hidden_tokens = (usage.get("completion_tokens_details") or {}).get("reasoning_tokens")
    apart = message.get("reasoning_content") or message.get("reasoning") or ""
    reasoned = bool(hidden_tokens or str(apart).strip())
    if isinstance(content, list):
        reasoned = reasoned or any(part["type"] in ("thinking", "reasoning") for part in content)
        content = "".join(part["text"] for part in content if part["type"] == "text")
    found = reasoning.split(content, prompt)
    text, reasoned = found.answer or "", reasoned or found.reasoned

    if message.get("refusal") or ending == "content_filter":
        text, failure = "", "refused"
    elif found.answer is None or (reasoned and not text.strip()):
        text, failure = "", "reasoning"
    elif ending not in _ENDINGS:
        failure = "cut_off"
    elif not text.strip():
        failure = "empty"
    else:
        failure = ""
    counts = (int(usage.get(name) or 0) for name in ("prompt_tokens", "completion_tokens"))
    return Reply(text, failure, *counts), reasoned


def _drop_secret_headers(request: Any) -> None:
    """The SDK also takes headers from environment variables of its own."""
    for name in set(request.headers).difference(_PLAIN_HEADERS):
        del request.headers[name]
