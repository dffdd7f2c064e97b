"""A server's replies, one file each, so that a job that starts again does not pay for them again."""

import dataclasses
import hashlib
import json
from typing import Any

from etils import epath

from anon_jax.errors import UserError, require
from anon_jax.runtime import storage

VERSION = 1


@dataclasses.dataclass(frozen=True)
class Reply:
    text: str = dataclasses.field(repr=False)
    failure: str  # Its kind, or "" for a usable reply.
    tokens_read: int = 0
    tokens_written: int = 0


def digest(request: Any) -> str:
    return hashlib.sha256(json.dumps(request, sort_keys=True).encode()).hexdigest()


def read(folder: epath.Path, name: str) -> Reply | None:
    path = folder / f"{name}.json"
    if not path.exists():
        return None
    fields = storage.read_json(path)
    require(fields.pop("version", None) == VERSION, f"{path} is not a cached reply of version {VERSION}")
    try:
        return Reply(**fields)
    except TypeError:
        raise UserError(f"{path} is damaged; delete it to ask the server again") from None


def write(folder: epath.Path, name: str, reply: Reply) -> None:
    storage.write_json(folder / f"{name}.json", {"version": VERSION, **dataclasses.asdict(reply)})
