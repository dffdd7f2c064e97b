"""All that a stage's result depends on. Two runs of a stage with one identity may stand for each other."""

import collections
import dataclasses
import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from anon_jax.datasets import sources
from anon_jax.errors import UserError
from anon_jax.experiment import config, plugins
from anon_jax.experiment.dp import budgeting
from anon_jax.experiment.graph import RANDOM, Graph, Kind, Node
from anon_jax.experiment.workdir import StageResult, Workdir, model_source, spelled_out
from anon_jax.inference.remote import is_server
from anon_jax.models import fingerprints
from anon_jax.privacy import statement
from anon_jax.runtime import storage

START = "model.source"  # The key of the starting model's digest.
# These say where and how the work is done, or what may be claimed of it, and not what it is.
_FREE_KEYS = re.compile(
    r"stages|(mesh|batching)\..*|model\.(remat|attention)|privacy\.(public|cap)|\w+\.profile_steps"
    r"|remote\.(allow|concurrency|retries|timeout|key_variable|stop_if_all_fail)"
)


@dataclasses.dataclass(frozen=True)
class Identity:
    stage: str
    settings: dict[str, Any]  # Its own, and the top-level ones that bear on it.
    budget: Any
    needs: tuple["Identity", ...]  # The stages whose results it uses.
    files: dict[str, str]  # A digest of each file, model folder and plug-in that it reads and that exists.

    @property
    def key(self) -> str:
        """From the config alone, so that it tells nothing of the data."""
        return hashed([self.stage, self.settings, self.budget, [need.key for need in self.needs]])

    def after(self, results: Mapping[str, StageResult]) -> dict[str, str]:
        return {need.stage: results[need.stage].token for need in self.needs}

    def changes(self, result: StageResult, results: Mapping[str, StageResult]) -> Iterator[str]:
        """Why `result` cannot stand for this stage, given the `results` of the stages before it."""
        saved = result.settings if result.settings.keys() == self.settings.keys() else _completed(result)
        for key, value in self.settings.items():
            if saved.get(key) != value:
                yield f"{key} was {saved.get(key)!r} and is {value!r}"
        if result.budget != self.budget:
            yield "its part of the privacy budget changed"
        for name, digest in self.files.items():
            if result.files.get(name, digest) != digest:
                yield f"the content of {name} changed"
        after = self.after(results)
        for stage in after | result.after:
            if after.get(stage) != result.after.get(stage):
                yield f"what it takes from {stage} changed"


def hashed(values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]


def content_digest(name: str) -> str:
    """Of a file, or of the settings and weights in a folder. Empty if there is none by that name."""
    path = storage.resolve(spelled_out(name))
    if path.is_dir():
        ignored = (statement.FILE_NAME, fingerprints.BASE_FILE)
        entries = storage.entries(storage.resolve(model_source(name)))
        files = [
            e for e in entries if e.suffix in (".json", ".jinja", ".safetensors") and e.name not in ignored
        ]
        return fingerprints.of_files(files) if files else ""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def identities(
    recipe: config.Recipe, graph: Graph, workdir: Workdir, digest: Callable[[str], str]
) -> dict[str, Identity]:
    values, spends = recipe.flat(), recipe.spends() if recipe.settings.privacy.is_on else None
    found: dict[str, Identity] = {}
    for stage, node in graph.nodes:
        needs = [read.source for read in node.reads if read.product]
        needs += [load.name for load in node.loads if load.is_stage]
        files = {}
        for label, name in labelled_files(graph, node):
            place = f"{storage.resolve(name)}/"
            if makers := [other for other in found if place.startswith(f"{workdir.path / other}/")]:
                needs += makers  # An earlier stage's result, named by its path.
            elif content := digest(name):
                files[label] = content
        keys = [key for key in values if _bears(key, stage, graph, is_private=stage in (spends or ()))]
        budget = None if spends is None else json.loads(json.dumps(budgeting.bearing(spends, stage)))
        earlier = tuple(found[need] for need in dict.fromkeys(needs))
        settings = {key: values[key] for key in keys}
        if settings.get("model.int8") == "others" and not _may_load_others(graph, node):
            settings["model.int8"] = "none"
        found[stage] = Identity(stage, settings, budget, earlier, files)
    return found


def _may_load_others(graph: Graph, node: Node) -> bool:
    """Whether it may hold the weights of a language model that is not the run's own."""
    loads = (load for load in node.loads if load.kind in (Kind.LANGUAGE_MODEL, Kind.PLUGIN))
    return not all(load.is_stage or graph.is_start(load) or is_server(load.name) for load in loads)


def _bears(key: str, stage: str, graph: Graph, is_private: bool) -> bool:
    node, section = graph[stage], key.partition(".")[0]
    if _FREE_KEYS.fullmatch(key) or key in node.ignores or section in node.ignores:
        return False
    if section in graph.settings.stages:
        return section == stage
    if section == "remote":
        return any(is_server(load.name) for load in node.loads)
    only_if = {
        START: any(map(graph.is_start, node.loads)),
        "model.dtype": any(load.kind is Kind.LANGUAGE_MODEL for load in node.loads),
        "model.int8": any(load.kind is Kind.LANGUAGE_MODEL for load in node.loads),
        "data_dir": any(read.source in sources.SOURCES for read in node.reads),
        "privacy.epsilon": is_private,
    }
    return only_if.get(key, True)


def labelled_files(graph: Graph, node: Node) -> Iterator[tuple[str, str]]:
    """All that may be a file or folder. Labels leave out parent folders, which differ between machines."""
    settings = graph.settings
    names = [read.source for read in node.reads if not read.product and read.source not in sources.SOURCES]
    if settings.corpus.schema and "corpus" not in node.ignores:
        names.append(sources.located(settings.corpus.schema, settings.data_dir))
    for load in node.loads:
        if graph.is_start(load):
            if load.name != RANDOM:
                yield START, load.name
        elif load.kind is Kind.PLUGIN:
            names.append(plugins.source_file(load.name))
        elif not (load.is_stage or is_server(load.name)):
            names.append(load.name)
    counts: collections.Counter[str] = collections.Counter()
    for name in filter(None, dict.fromkeys(names)):
        label = name.rstrip("/").rpartition("/")[2]
        counts[label] += 1
        yield label if counts[label] == 1 else f"{label} ({counts[label]})", name


def _completed(result: StageResult) -> dict[str, Any]:
    """A result's settings as this release reads them: a key that they lack takes its default."""
    try:
        return config.resolve(config.overridden({"stages": [result.stage]}, result.settings)).flat()
    except UserError:  # They name a plug-in that is gone, for example.
        return result.settings
