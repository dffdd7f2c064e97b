"""What each stage reads, loads and produces, folded into one graph.

The graph follows from the config alone: building it reads no data and downloads no model.
"""

import dataclasses
import enum
from collections.abc import Mapping
from typing import Protocol

from anon_jax.anonymization.methods.base import LATEST, UNTRAINED
from anon_jax.datasets import sources
from anon_jax.errors import require
from anon_jax.experiment.settings import Settings

RANDOM = "random"


class Product(enum.Enum):
    """What a stage leaves in the workdir."""

    MODEL = "model"
    GENERATOR = "generator"  # How to prompt the model for synthetic text.
    CLASSIFIER = "classifier"  # A finder or a verifier.
    RECORDS = "records"
    MEMORY = "memory"
    PROMPTS = "prompts"
    SCHEMA = "schema"
    LABELS = "labels"
    FEATURES = "features"
    ANCHORS = "anchors"
    SYNTHETIC = "synthetic"
    REPORT = "report"
    EXPORT = "export"


# A run with a privacy statement keeps these in private/. Every other product may be released.
CONFIDENTIAL = frozenset({Product.LABELS, Product.REPORT})


class Use(enum.Enum):
    """Where the data that a stage reads can end up."""

    OPEN = "open"  # In any of its products, logs or samples.
    NOISED = "noised"  # Only in its privacy mechanism. In a stage that has none, this is OPEN.
    CONFINED = "confined"  # Only in its confidential products.


class Kind(enum.Enum):
    """What a stage can load."""

    LANGUAGE_MODEL = "language model"
    ENCODER = "encoder"
    CLASSIFIER = "classifier"
    PLUGIN = "plug-in"  # The user's own code, which may read anything.


class Role(enum.Flag):
    """What a stage asks of a language model, beyond its replies."""

    NONE = 0
    NEEDS_WEIGHTS = enum.auto()  # A server will not do.
    GIVES_REWARD = enum.auto()  # The stage optimizes against it, so it is no independent attacker.
    MUST_BE_PUBLIC = enum.auto()  # A synthesis run has no use without its claim, so it is refused otherwise.


@dataclasses.dataclass(frozen=True)
class Read:
    source: str  # A data set, a file or, with `product`, an earlier stage.
    splits: tuple[str, ...]  # Empty for what is read whole.
    use: Use
    product: Product | None = None
    is_public: bool = False  # The config key that names it is for public text alone.


@dataclasses.dataclass(frozen=True)
class Load:
    name: str  # As the user gave it or, with `is_stage`, the earlier stage that trained it.
    kind: Kind
    is_stage: bool = False
    role: Role = Role.NONE

    def playing(self, role: Role) -> "Load":
        return dataclasses.replace(self, role=self.role | role)


@dataclasses.dataclass(frozen=True)
class Node:
    """A stage's declaration. What could be unsafe to forget has no default."""

    reads: tuple[Read, ...]
    loads: tuple[Load, ...]
    produces: tuple[Product, ...]
    ignores: tuple[str, ...] = ()  # Top-level keys or sections that have no bearing on its result.
    # Groups of `loads`, if it frees each group's language models before it loads the next. Else it holds all.
    turns: tuple[tuple[Load, ...], ...] = ()


@dataclasses.dataclass(frozen=True)
class Graph:
    """A stage is handed the graph of those before it, and resolves its names with these methods."""

    settings: Settings
    nodes: tuple[tuple[str, Node], ...] = ()  # With their stages' names, in the order they run.

    def __getitem__(self, stage: str) -> Node:
        return dict(self.nodes)[stage]

    def before(self, stage: str) -> "Graph":
        return Graph(self.settings, self.nodes[: list(dict(self.nodes)).index(stage)])

    def is_start(self, load: Load) -> bool:
        return dataclasses.replace(load, role=Role.NONE) == self.start

    def producers(self, product: Product) -> list[str]:
        return [stage for stage, node in self.nodes if product in node.produces]

    @property
    def start(self) -> Load:
        return Load(self.settings.model.source, Kind.LANGUAGE_MODEL)

    @property
    def latest(self) -> Load:
        trained = self.producers(Product.MODEL)
        return Load(trained[-1], Kind.LANGUAGE_MODEL, is_stage=True) if trained else self.start

    def model(self, name: str, default: Load, kind: Kind = Kind.LANGUAGE_MODEL) -> Load:
        """For a key that may name a stage, "untrained" or "latest", as a `ModelRegistry` reads it."""
        if not name:
            return default
        if name == UNTRAINED:
            return self.start
        is_stage = name in [*self.producers(Product.MODEL), *self.producers(Product.CLASSIFIER)]
        return self.latest if name == LATEST and not is_stage else Load(name, kind, is_stage)

    def outside_model(self, name: str) -> Load:
        """For a key that cannot name a stage. Empty is the starting model."""
        return Load(name, Kind.LANGUAGE_MODEL) if name else self.start

    def records(self, source: str, splits: tuple[str, ...], use: Use) -> Read:
        """As `Run.records` reads them."""
        is_stage = source in self.producers(Product.RECORDS)
        return Read(source, splits, use, Product.RECORDS if is_stage else None)

    def file(self, name: str, use: Use, product: Product | None = None) -> Read:
        """A file that is read whole, unless `name` is a stage that left `product`."""
        if product and name in self.producers(product):
            return Read(name, (), use, product)
        return Read(sources.located(name, ""), (), use)

    def corpus(self, path: str, use: Use) -> Read:
        """A file of texts, which is looked for under `data_dir` too."""
        return Read(sources.located(path, self.settings.data_dir), (), use)

    def last(self, product: Product, use: Use, reader: str, kind: str) -> Read:
        """What the latest stage of this `kind` left, which the stage `reader` cannot do without."""
        found = self.producers(product)
        require(found, f"{reader} needs a stage of the kind {kind} before it")
        return Read(found[-1], (), use, product)


class Declaring(Protocol):
    def declare(self, earlier: Graph, name: str) -> Node:
        """Every source and split that the stage reads, every model that it loads, and what it produces."""


def fold(settings: Settings, stages: Mapping[str, Declaring]) -> Graph:
    graph = Graph(settings)
    for name, stage in stages.items():
        kind = type(stage).__name__
        if "declare" not in vars(type(stage)):
            raise TypeError(f"{kind} must define declare() itself; an inherited one may leave something out")
        node = stage.declare(graph, name)
        if any(read.use is Use.CONFINED for read in node.reads) and CONFIDENTIAL.isdisjoint(node.produces):
            raise TypeError(f"{kind} declares a confined read, but no confidential product to hold it")
        reads, loads = tuple(dict.fromkeys(node.reads)), tuple(dict.fromkeys(node.loads))
        once = dataclasses.replace(node, reads=reads, loads=loads)
        graph = Graph(settings, (*graph.nodes, (name, once)))
    return graph
