"""Short names for the papers' models, and their shapes. The table is `presets.toml`."""

import functools
import importlib.resources
import tomllib
from typing import Any, NamedTuple


class Preset(NamedTuple):
    hub_name: str
    config: dict[str, Any]


@functools.cache
def table() -> dict[str, Preset]:
    data = tomllib.loads(importlib.resources.files(__package__).joinpath("presets.toml").read_text())
    return {
        name: Preset(hub_name, dict(zip(data["columns"], values, strict=True)) | _more(data, name))
        for name, (hub_name, *values) in data["models"].items()
    }


def _more(data: dict[str, Any], name: str) -> dict[str, Any]:
    """No preset's context limits a plan, and transformers' default for it is short."""
    return {"max_position_embeddings": 2**17} | data["more"].get(name, {})


def find(name: str) -> Preset | None:
    """By either of its names, in any letter case."""
    return next((p for short, p in table().items() if name.lower() in (short, p.hub_name.lower())), None)
