"""Tells model folders apart by their content, so that an adapter finds its base after that has moved."""

import hashlib
from pathlib import Path

from etils import epath

from anon_jax.errors import require
from anon_jax.runtime import storage

BASE_FILE = "base.json"
FORMAT = 1
_SAMPLES, _SAMPLE_BYTES = 16, 2**18


def of_files(files: list[epath.Path]) -> str:
    """Large files are sampled at even steps: training changes weights throughout, and they are many GB."""
    digest = hashlib.sha256()
    for path in sorted(files, key=lambda path: path.name):
        size = storage.size(path)
        digest.update(f"{path.name} {size}".encode())
        with path.open("rb") as file:
            for start in range(0, size, max(_SAMPLE_BYTES, size // _SAMPLES)):
                file.seek(start)
                digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()


def of_weights(folder: epath.Path) -> str:
    return of_files([path for path in storage.entries(folder) if path.suffix == ".safetensors"])


def pin_base(adapter: epath.Path, base: epath.Path) -> None:
    storage.write_versioned(adapter / BASE_FILE, FORMAT, {"weights": of_weights(base)})


def find_base(adapter: Path | epath.Path, base: str) -> str:
    """A workdir sets a result aside by renaming STAGE to STAGE.SUFFIX, and may put another in its place."""
    if not (pin := adapter / BASE_FILE).exists():
        return base
    content = storage.read_versioned(pin, FORMAT)
    named = storage.resolve(base)
    is_nested = named.name == "model"
    result = named.parent if is_nested else named
    stage = result.name.partition(".")[0]
    versions = [path for path in storage.entries(result.parent) if path.name.partition(".")[0] == stage]
    places = [named, *(path / named.name if is_nested else path for path in versions)]
    found = next((str(place) for place in places if of_weights(place) == content.get("weights")), "")
    require(found, f"the model that this adapter was trained on is no longer at {named}, or beside it")
    return found
