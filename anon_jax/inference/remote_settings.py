"""Which servers text may go to, and how they are asked."""

import dataclasses
import ipaddress
import json
import math
import os
import re
from typing import Any

from anon_jax.errors import UserError, require

EXTRA_BODY_VARIABLE = "ANON_JAX_EXTRA_BODY"

# Narrower than a URL, so that the HTTP client cannot find another host in it than the one we check.
_NAME = re.compile(
    r"(?P<url>(?P<scheme>https?)://(?P<host>[\w.-]+|\[[\da-f:.]+\])(?::(?P<port>\d{1,5}))?(?:/[\w.~%/:-]*)?)"
    r"#(?P<model>[^#\s]+)",
    re.ASCII | re.IGNORECASE,
)
# The cache and the reading of replies depend on these, so `extra_body` cannot set them.
_OWN_FIELDS = (
    *("model", "messages", "prompt", "max_tokens", "max_completion_tokens"),
    *("temperature", "top_p", "top_k", "seed", "n", "stream", "echo"),
)


def is_server(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


@dataclasses.dataclass(frozen=True)
class Server:
    url: str
    host: str
    model: str
    encrypted: bool
    loopback: bool

    @property
    def exposed(self) -> bool:
        """Whether others on the network can read what is sent."""
        return not (self.encrypted or self.loopback)


def parse(name: str) -> Server:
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
    return Server(match["url"].rstrip("/"), host, match["model"], encrypted, loopback)


@dataclasses.dataclass(frozen=True)
class Remote:
    allow: tuple[str, ...] = ()  # Full model names, or host names, that text may go to. Loopback needs none.
    concurrency: int = 8  # Requests at a time.
    retries: int = 5  # Of a failed request.
    timeout: float = 300.0  # Seconds, for each attempt.
    key_variable: str = "OPENAI_API_KEY"  # The environment variable that holds the key. Empty sends none.
    extra_body: str = ""  # A JSON object of further fields for each request, such as chat_template_kwargs.
    reasoning_tokens: int = 4096  # Added to the reply limit of a model that turns out to reason.
    stop_if_all_fail: bool = True  # Stop a job whose replies all fail.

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
        require(self.reasoning_tokens >= 0, "remote.reasoning_tokens must be 0 or more")
        _extra_fields(self.extra_body, "remote.extra_body")

    def extra_fields(self) -> dict[str, Any]:
        """Commands that take no config get them from the environment."""
        if self.extra_body:
            return _extra_fields(self.extra_body, "remote.extra_body")
        return _extra_fields(os.environ.get(EXTRA_BODY_VARIABLE, ""), f"${EXTRA_BODY_VARIABLE}")

    def check(self, name: str) -> None:
        """Refuses a server that text may not go to. It reads only the name, and asks the network nothing."""
        server = parse(name)
        allowed = [parse(entry) if is_server(entry) else entry.strip("[]").lower() for entry in self.allow]
        self.extra_fields()
        require(
            server.loopback or server in allowed or server.host in allowed,
            f"this would send text off this machine, to {server.host}; if you accept that, "
            f"give --allow_remote={server.host} or add it to remote.allow in the config",
        )


def _extra_fields(text: str, origin: str) -> dict[str, Any]:
    try:
        fields = json.loads(text or "{}")
    except ValueError:
        fields = None
    require(
        isinstance(fields, dict), f'{origin} must be a JSON object, such as {{"reasoning_effort": "low"}}'
    )
    for name in _OWN_FIELDS:
        require(name not in fields, f"{origin} cannot set {name}")
    return fields
