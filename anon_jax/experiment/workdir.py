"""A run's folder. `run.json` holds its config, its versions, and what each result was made from.

A stage's result lies in the folder STAGE, and its confidential part in private/STAGE. One that has been
replaced lies in STAGE.TOKEN and private/STAGE.TOKEN, at the same depth, so that its relative paths hold.
"""

import contextlib
import dataclasses
import importlib.metadata
import platform
from collections.abc import Iterator, Sequence
from typing import Any

from etils import epath

from anon_jax.anonymizer.methods import REWRITER
from anon_jax.errors import require
from anon_jax.experiment import former_defaults
from anon_jax.models import fingerprints, hf_import
from anon_jax.runtime import hosts, locks, storage

# Formats 1 and 2 list no results. In format 1, privacy.public is a flag, and a claim was judged by its texts.
FORMAT = 3
RANDOM_MODEL = "random-model"
_PACKAGES = ("anon_jax", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "transformers", "numpy")
_DIGESTS = "digests.json"


@dataclasses.dataclass(frozen=True)
class StageResult:
    """One run of one stage, finished or not."""

    stage: str
    token: str  # Names this run of it, and tells nothing of the data.
    entry: str  # Names its charge in the ledger.
    settings: dict[str, Any] = dataclasses.field(default_factory=dict)  # Those that bear on it, by key.
    budget: Any = None  # How the run's epsilon bears on it.
    after: dict[str, str] = dataclasses.field(default_factory=dict)  # The tokens of the results that it used.
    files: dict[str, str] = dataclasses.field(default_factory=dict)  # Digests, which are not in run.json.
    commit: str = ""
    is_finished: bool = False
    mechanism: dict[str, Any] | None = None  # Once it has been charged for.
    data: str = ""  # A fingerprint of its examples.
    lender: str = ""  # If set, it lies in the workdir of this name beside ours.

    @property
    def aside(self) -> str:
        return f"{self.stage}.{self.token}"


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
        empty: dict[str, Any] = {"results": {}, "replaced": [], "moves": []}
        if not self.exists():
            return empty | {"format": FORMAT, "finished": []}
        content = storage.read_versioned(self._file, FORMAT)
        return content if content["format"] == FORMAT else content | empty

    def former_defaults(self) -> dict[str, Any] | None:
        """None unless it began in an older format."""
        content = self.read()
        if content["format"] < FORMAT:
            return former_defaults.held(content["config"])
        return content.get("former_defaults")

    def require_ours_or_empty(self) -> None:
        entries = set(storage.entries(self.path))
        usable = self._file in entries or (entries <= {self._lock} and not self.path.is_file())
        require(usable, f"{self.path} is neither empty nor a workdir; choose another --workdir")

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out, and completes what a killed one left half done."""
        with locks.hold(self._lock):
            hosts.lead(lambda: storage.remove_partial(self.path))
            hosts.lead(self._move)
            yield

    def finished(self) -> list[str]:
        return self.read()["finished"]

    def results(self) -> list[StageResult]:
        """Those that were set aside, and then the present ones."""
        content, digests = self.read(), self._digests()
        present = [
            row | {"is_finished": row["stage"] in content["finished"]} for row in content["results"].values()
        ]
        return [
            StageResult(**row, files=digests.get(row["token"], {})) for row in content["replaced"] + present
        ]

    def result(self, stage: str) -> StageResult | None:
        row = self.read()["results"].get(stage)
        return row and StageResult(**row)

    def arrange(
        self, config: dict[str, Any], known: Sequence[StageResult], wanted: Sequence[StageResult]
    ) -> None:
        """Takes this config, puts the `wanted` results in place, and sets the other `known` ones aside."""

        def work() -> None:
            content, tokens = self.read(), {result.token for result in wanted}
            aside = {row["token"] for row in content["replaced"]}
            others = [result for result in known if result.token not in tokens]
            leaving = [r for r in others if r.token not in aside and not r.lender]
            returning = [r for r in wanted if r.token in aside and not r.lender]
            moves = [(r.stage, r.aside) for r in leaving] + [(r.aside, r.stage) for r in returning]
            moves += [(f"private/{source}", f"private/{target}") for source, target in moves]
            if (seed := content.get("config", config)["seed"]) != config["seed"]:
                moves.append((RANDOM_MODEL, f"{RANDOM_MODEL}.{seed}"))
                moves.append((f"{RANDOM_MODEL}.{config['seed']}", RANDOM_MODEL))
            for stage in content["finished"] if content["format"] < FORMAT else ():
                self._pin_bases(stage)
            versions = {package: importlib.metadata.version(package) for package in _PACKAGES}
            arranged = {
                "format": FORMAT,
                "config": config,
                "former_defaults": self.former_defaults(),
                "versions": content.get("versions", {"python": platform.python_version()} | versions),
                "finished": [result.stage for result in wanted if result.is_finished],
                "results": {result.stage: _row(result) for result in wanted},
                "replaced": [_row(result) for result in others],
                "moves": [move for move in moves if (self.path / move[0]).exists()],
            }
            self._save_digests([*wanted, *others])
            storage.write_json(self._file, arranged)
            self._move()

        hosts.lead(work)

    def begin(self, result: StageResult) -> None:
        def work() -> None:
            content = self.read()
            if result.stage not in content["results"]:
                self._save_digests([result])
                content["results"][result.stage] = _row(result)
                storage.write_json(self._file, content)

        hosts.lead(work)

    def update(self, stage: str, **values: Any) -> None:
        content = self.read()
        content["results"][stage] |= values
        hosts.lead(lambda: storage.write_json(self._file, content))

    def finish(self, stage: str) -> None:
        hosts.lead(lambda: self._pin_bases(stage))
        content = self.read()
        content["finished"] = [s for s in content["config"]["stages"] if s in (stage, *content["finished"])]
        content["results"][stage]["is_finished"] = True
        hosts.lead(lambda: storage.write_json(self._file, content))

    def pin_data(self, stage: str, fingerprint: str) -> None:
        """Refuses to resume a stage on other data than it began with, or with other data on another host."""
        differs = hosts.anyone(hosts.agree(fingerprint) != fingerprint)
        require(not differs, f"the hosts read different data for stage {stage}")
        same = self.read()["results"][stage]["data"] in ("", fingerprint)
        require(same, f"the data of stage {stage} changed since it began; restore it or use a new --workdir")
        self.update(stage, data=fingerprint)

    def home(self, result: StageResult | None) -> "Workdir":
        """The workdir that holds a result's files."""
        return Workdir(str(self.path.parent / result.lender)) if result and result.lender else self

    def locate(self, result: StageResult) -> epath.Path:
        content = (home := self.home(result)).read()
        require(not content["moves"], f"{home.path} was stopped while it set results aside; run it again")
        present = content["results"].get(result.stage, {}).get("token")
        is_in_place = content["format"] < FORMAT or present == result.token
        return home.path / (result.stage if is_in_place else result.aside)

    def holds(self, result: StageResult) -> bool:
        """Whether one of its own results has a folder, or may have been in a private/ that was removed."""
        from anon_jax.privacy import statement  # Its accountant takes seconds to import.

        is_stripped = (self.path / statement.FILE_NAME).exists() and not self.private.exists()
        if is_stripped or self.read()["moves"]:
            return True
        folder = self.locate(result)
        return folder.exists() or (self.private / folder.name).exists()

    def folder(self, stage: str) -> epath.Path:
        """Where the stage's present result lies, which in a sweep may be in another run."""
        return self.locate(result) if (result := self.result(stage)) else self.path / stage

    def private_folder(self, stage: str) -> epath.Path:
        folder = self.folder(stage)
        return folder.parent / self.private.name / folder.name

    def model_of(self, stage: str) -> epath.Path:
        return self.folder(stage) / "model"

    def classifier_of(self, stage: str) -> epath.Path:
        return self.folder(stage) / "adapter"

    def trained(self) -> list[str]:
        """The finished stages that left a model, in order."""
        return [stage for stage in self.finished() if self.model_of(stage).is_dir()]

    def _move(self) -> None:
        """run.json lists the moves that remain, so that a kill loses nothing."""
        content = self.read()
        while content["moves"]:
            source, target = (self.path / name for name in content["moves"].pop(0))
            if source.exists() and storage.is_remote(source):
                storage.copy_folder(source, target)
                storage.remove(source)
            elif source.exists():
                source.rename(target)
            storage.write_json(self._file, content)

    def _pin_bases(self, stage: str) -> None:
        for folder in (self.path / stage, self.path / stage / "model"):
            pin_base(folder)

    def _digests(self) -> dict[str, dict[str, str]]:
        files = [folder / _DIGESTS for folder in (self.path, self.private) if (folder / _DIGESTS).exists()]
        return {token: digests for file in files for token, digests in storage.read_json(file).items()}

    def _save_digests(self, results: Sequence[StageResult]) -> None:
        """A digest of protected data would let anyone test a guess at it, so it is confidential."""
        saved = self._digests()
        if new := {
            result.token: result.files for result in results if result.files and result.token not in saved
        }:
            storage.write_json((self.private if self.private.exists() else self.path) / _DIGESTS, saved | new)


def _row(result: StageResult) -> dict[str, Any]:
    return {key: value for key, value in vars(result).items() if key != "files"}


def pin_base(folder: epath.Path) -> None:
    """If this is an adapter whose base lies in a workdir, notes which of that workdir's results it is."""
    if not (folder / "adapter_config.json").exists() or (folder / fingerprints.BASE_FILE).exists():
        return
    base = storage.resolve(hf_import.base_of(str(folder), folder))
    if base.is_dir() and (base.parents[1 if base.name == "model" else 0] / "run.json").exists():
        fingerprints.pin_base(folder, base)


def spelled_out(name: str) -> str:
    """The name "shipped" stands for the default rewriter's folder, unless it is a folder itself."""
    return REWRITER if name == "shipped" and not storage.resolve(name).exists() else name


def model_source(name: str) -> str:
    """A workdir stands for its latest model."""
    name = spelled_out(name)
    if not name or not (workdir := Workdir(name)).exists():
        return name
    trained = workdir.trained()
    require(trained, f"the workdir {name} holds no finished training stage yet")
    return str(workdir.model_of(trained[-1]))
