"""A run's folder. `run.json` holds its config, its versions and the stages that have finished."""

import importlib.metadata
import json
import platform
from pathlib import Path
from typing import Any

from anon_jax.errors import require
from anon_jax.models.hf_import import read_json

FORMAT = 1
_PACKAGES = ("anon_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers", "numpy")


class Workdir:
    def __init__(self, path: str):
        require(path, "the workdir's path is empty")
        require("://" not in path, f"the workdir must be a local folder, not {path}")
        self.path = Path(path).expanduser().resolve()
        self._file = self.path / "run.json"

    def exists(self) -> bool:
        return self._file.is_file()

    def read(self) -> dict[str, Any]:
        content = read_json(self._file)
        require(content.get("format") == FORMAT, f"{self._file} is not in format {FORMAT}; upgrade anon_jax")
        return content

    def require_unused(self) -> None:
        entries = set(self.path.iterdir()) if self.path.is_dir() else set()
        unused = not self.path.is_file() and entries <= {self._file.with_suffix(".tmp")}
        require(unused, f"{self.path} is neither empty nor a workdir; choose another --workdir")

    def create(self, config: dict[str, Any]) -> None:
        self.path.mkdir(parents=True, exist_ok=True)
        versions = {"python": platform.python_version()} | {
            p: importlib.metadata.version(p) for p in _PACKAGES
        }
        self._write({"format": FORMAT, "config": config, "versions": versions, "data": {}, "finished": []})

    def finished(self) -> list[str]:
        return self.read()["finished"]

    def finish(self, stage: str) -> None:
        self._write(self.read() | {"finished": [*self.finished(), stage]})

    def pin_data(self, stage: str, fingerprint: str) -> None:
        """Refuses to resume a stage on other data than it began with."""
        content = self.read()
        same = content["data"].setdefault(stage, fingerprint) == fingerprint
        require(same, f"the data of stage {stage} changed since it began; restore it or use a new --workdir")
        self._write(content)

    def model_of(self, stage: str) -> Path:
        return self.path / stage / "model"

    def trained(self) -> list[str]:
        """The finished stages that left a model, in order."""
        return [stage for stage in self.finished() if self.model_of(stage).is_dir()]

    def _write(self, content: dict[str, Any]) -> None:
        temporary = self._file.with_suffix(".tmp")
        temporary.write_text(json.dumps(content, indent=2) + "\n")
        temporary.replace(self._file)


def model_source(name: str) -> str:
    """A workdir stands for its latest model. Any other name stands for itself."""
    if not name or "://" in name or not (workdir := Workdir(name)).exists():
        return name
    trained = workdir.trained()
    require(trained, f"the workdir {name} holds no finished training stage yet")
    return str(workdir.model_of(trained[-1]))
