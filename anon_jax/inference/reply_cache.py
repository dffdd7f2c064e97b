"""A server's good replies, one file each, so that a job that starts again does not pay for them again."""

import dataclasses
import hashlib
import json
from collections.abc import Callable
from typing import Any

from etils import epath

from anon_jax.errors import UserError, require
from anon_jax.runtime import storage

VERSION = 2
_UNCHECKED_VERSION = 1  # It also kept failures, reasoning, and replies to prompts that the server had cut.


@dataclasses.dataclass(frozen=True)
class Reply:
    text: str = dataclasses.field(repr=False)
    failure: str  # Its kind, or "" for a usable reply.
    tokens_read: int = 0
    tokens_written: int = 0


def digest(request: Any) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


def read(folder: epath.Path, name: str, check_old: Callable[[Reply], Reply | None]) -> Reply | None:
    """None if the server must be asked. `check_old` says what can be used of a reply of version 1."""
    path = folder / f"{name}.json"
    if not path.exists():
        return None
    fields = storage.read_json(path)
    version = fields.pop("version", None)
    require(
        version in (_UNCHECKED_VERSION, VERSION),
        f"{path} is not a cached reply of version {_UNCHECKED_VERSION} or {VERSION}",
    )
    try:
        reply = Reply(**fields)
    except TypeError:
        raise UserError(f"{path} is damaged; delete it to ask the server again") from None
    if reply.failure:
        return None
    return reply if version == VERSION else check_old(reply)


def write(folder: epath.Path, name: str, reply: Reply) -> None:
    """A failure is not kept, because mending the server can change it."""
    if not reply.failure:
        storage.write_json(folder / f"{name}.json", {"version": VERSION, **dataclasses.asdict(reply)})
