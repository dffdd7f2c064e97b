"""A run's folder. `run.json` holds its config, its versions and the stages that have finished."""

import contextlib
import importlib.metadata
import platform
from collections.abc import Iterator, Sequence
from typing import Any

from etils import epath

from anon_jax.errors import require
from anon_jax.runtime import hosts, locks, storage

FORMAT = 2  # In format 1, privacy.public is a flag, and a claim was judged by comparing texts.
_PACKAGES = ("anon_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers", "numpy")


class Workdir:
    """All hosts read it, and the leader writes it."""

    def __init__(self, path: str):
        require(path, "the workdir's path is empty")
        self.path = storage.resolve(path)
        self.private = self.path / "private"  # What comes from protected data without noise.
        self._file, self._lock = self.path / "run.json", self.path / ".lock"

    def exists(self) -> bool:
        return self._file.exists()

    def read(self) -> dict[str, Any]:
        content = storage.read_json(self._file)
        require(
            content.get("format") in (1, FORMAT), f"{self._file} is not in format {FORMAT}; upgrade anon_jax"
        )
        return content

    def require_ours_or_empty(self) -> None:
        entries = set(storage.entries(self.path))
        usable = self._file in entries or (entries <= {self._lock} and not self.path.is_file())
        require(usable, f"{self.path} is neither empty nor a workdir; choose another --workdir")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out."""
        with locks.hold(self._lock):
            hosts.lead(lambda: storage.remove_partial(self.path))
            yield

    def create(self, config: dict[str, Any]) -> None:
        versions = {"python": platform.python_version()} | {
            p: importlib.metadata.version(p) for p in _PACKAGES
        }
        self._write({"format": FORMAT, "config": config, "versions": versions, "data": {}, "finished": []})

    def is_format_1(self) -> bool:
        return self.exists() and self.read()["format"] == 1

    def declare_public(self, names: Sequence[str]) -> None:
        """Saves a `privacy.public` that has grown on resuming, so that the next line cannot leave it out."""
        content = self.read()
        privacy = content["config"].setdefault("privacy", {})
        if names and privacy.get("public") != list(names):
            privacy["public"] = list(names)
            self._write(content | {"format": FORMAT})

    def finished(self) -> list[str]:
        return self.read()["finished"] if self.exists() else []

    def finish(self, stage: str) -> None:
        self._write(self.read() | {"finished": [*self.finished(), stage]})

    def pin_data(self, stage: str, fingerprint: str) -> None:
        """Refuses to resume a stage on other data than it began with, or with other data on another host."""
        differs = hosts.anyone(hosts.agree(fingerprint) != fingerprint)
        require(not differs, f"the hosts read different data for stage {stage}")
        content = self.read()
        same = content["data"].setdefault(stage, fingerprint) == fingerprint
        require(same, f"the data of stage {stage} changed since it began; restore it or use a new --workdir")
        self._write(content)

    def model_of(self, stage: str) -> epath.Path:
        return self.path / stage / "model"

    def finder_of(self, stage: str) -> epath.Path:
        return self.path / stage / "finder"

    def trained(self) -> list[str]:
        """The finished stages that left a model, in order."""
        return [stage for stage in self.finished() if self.model_of(stage).is_dir()]

    def _write(self, content: dict[str, Any]) -> None:
        hosts.lead(lambda: storage.write_json(self._file, content))


def model_source(name: str) -> str:
    """A workdir stands for its latest model. Any other name stands for itself."""
    if not name or not (workdir := Workdir(name)).exists():
        return name
    trained = workdir.trained()
    require(trained, f"the workdir {name} holds no finished training stage yet")
    return str(workdir.model_of(trained[-1]))
