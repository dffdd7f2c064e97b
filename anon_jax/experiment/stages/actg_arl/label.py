"""Gives each private text its features. Only this stage and `fidelity` read the user's file."""

import dataclasses
import importlib.resources
from collections.abc import Sequence
from typing import Any

from anon_jax.datasets import sources
from anon_jax.errors import require
from anon_jax.experiment.graph import Graph, Kind, Load, Node, Product, Role, Use
from anon_jax.experiment.run import Run
from anon_jax.files import user_files
from anon_jax.inference import text_encoder
from anon_jax.runtime import hosts, storage
from anon_jax.synthesis import corpus, extractors, topics
from anon_jax.synthesis import schema as schemas
from anon_jax.synthesis.corpus import Document
from anon_jax.synthesis.generator import Generator, SamplingSettings
from anon_jax.synthesis.schema import Features, Schema

_ROWS, _SCHEMA = "rows.jsonl", "schema.json"
_ENCODER = "encoder "
IGNORED = ("anonymizer", "corpus.heading")  # By the stages before the generator.


@dataclasses.dataclass(frozen=True)
class LabelStage:
    # Drafts a schema, or writes public text. It sees only the description. Empty is the run's.
    writer: str = ""
    fields: int = 6  # In a drafted schema.
    topics: int = 20  # How many there are, for corpus.features=topic.
    public: str = ""  # A file of public text, for topics. Empty has the writer make `topics` x 20 texts.
    encoder: str = text_encoder.DEFAULT  # For topics.

    def __post_init__(self) -> None:
        require(0 < self.fields <= schemas.MOST_FIELDS, f"fields must be from 1 to {schemas.MOST_FIELDS}")
        require(1 < self.topics <= schemas.MOST_VALUES, f"topics must be from 2 to {schemas.MOST_VALUES}")

    def declare(self, earlier: Graph, name: str) -> Node:
        settings, loads = earlier.settings.corpus, []
        reads = [earlier.corpus(settings.data, Use.CONFINED)]
        if settings.features in ("schema", "summary"):
            loads.append(reader_load(earlier, settings.extractor))
        if settings.features == "schema" and not settings.schema:
            loads.append(writer_load(earlier, self.writer))
        if settings.features == "topic":
            loads.append(Load(self.encoder, Kind.ENCODER))
            if self.public:
                reads.append(dataclasses.replace(earlier.corpus(self.public, Use.OPEN), is_public=True))
            else:
                loads.append(writer_load(earlier, self.writer))
        return Node(
            reads=tuple(reads), loads=tuple(loads), produces=(Product.LABELS, Product.SCHEMA), ignores=IGNORED
        )

    def check(self, run: Run, name: str) -> None:
        settings, schema = run.settings.corpus, given_schema(run)
        require(settings.data, "set corpus.data to the file of texts")
        documents(run, settings.data, schema)
        if self.public:
            require(
                located(run, self.public) != located(run, settings.data), f"{name}.public is the private file"
            )
            user_files.read_table(located(run, self.public)).texts("text")
        if {"schema": not schema, "topic": not self.public}.get(settings.features):
            require(settings.description, "set corpus.description, or give corpus.schema or public text")

    def run(self, run: Run, name: str) -> None:
        settings, schema = run.settings.corpus, given_schema(run)
        found = [d for d in documents(run, settings.data, schema) if d.rank >= settings.hold_out]
        texts, features = [document.text for document in found], [Features() for _ in found]
        if settings.features == "schema":
            writer = self.writer or run.start
            schema = schema or hosts.agree(
                schemas.draft(run.models.model(writer), settings.description, self.fields)
            )
            features = labels(run, found, schema)
        if settings.features == "topic":
            encoder = run.models.encoder(self.encoder)
            fitted = hosts.agree(topics.fit(self._public_texts(run), encoder, self.topics, run.settings.seed))
            schema, features = (fitted.field,), fitted.assign(texts, encoder)
        if settings.features == "summary":
            features = extractors.summaries(run.models.local_model(settings.extractor or run.start), texts)
        rows = [{"text": d.text, "user": d.user, "features": f} for d, f in zip(found, features, strict=True)]
        hosts.lead(lambda: storage.make_private(run.workdir.private))
        hosts.lead(lambda: storage.write(run.workdir.private / name / _ROWS, storage.as_lines(rows)))
        if settings.features in ("schema", "topic"):
            hosts.lead(lambda: storage.write_json(run.workdir.path / name / _SCHEMA, schemas.to_json(schema)))

    def summary(self, run: Run, name: str) -> str:
        is_drafted = run.settings.corpus.features == "schema" and not run.settings.corpus.schema
        return (
            f"{name}: a model drafted the schema {run.workdir.folder(name) / _SCHEMA}" if is_drafted else ""
        )

    def _public_texts(self, run: Run) -> list[str]:
        if self.public:
            return [
                text
                for text in user_files.read_table(located(run, self.public)).texts("text")
                if text.strip()
            ]
        writer = Generator((), (), 64, instructed=run.settings.corpus.description)
        model = run.models.model(self.writer or run.start)
        return writer.write(model, [{}] * 20 * self.topics, SamplingSettings(), run.settings.seed)


def located(run: Run, path: str) -> str:
    return sources.located(path, run.settings.data_dir)


def documents(run: Run, path: str, schema: Schema) -> list[Document]:
    settings = run.settings
    return corpus.read(located(run, path), settings.corpus.text_column, settings.privacy.user_column, schema)


def given_schema(run: Run) -> Schema:
    name = run.settings.corpus.schema
    shipped = importlib.resources.files("anon_jax.configs") / f"{name}.json"
    return schemas.read(str(shipped) if shipped.is_file() else located(run, name)) if name else ()


def schema_of(run: Run) -> Schema:
    """Of the features that a later stage is given. Empty for summaries, and for none."""
    file = run.workdir.folder(run.last(Product.SCHEMA)) / _SCHEMA
    return schemas.read(str(file)) if file.exists() else ()


def rows_of(run: Run, stage: str) -> list[dict[str, Any]]:
    file = run.workdir.private_folder(run.last(Product.LABELS)) / _ROWS
    require(file.exists(), f"{stage} needs {file}, which is gone")
    return storage.read_lines(file)


def labels(run: Run, found: Sequence[Document], schema: Schema) -> list[Features]:
    in_text = tuple(field for field in schema if not field.column)
    read = extractors.extract([d.text for d in found], in_text, reader(run, run.settings.corpus.extractor))
    return [
        {f.name: f.from_cell(d.cells[f.name]) if f.column else row[f.name] for f in schema}
        for d, row in zip(found, read, strict=True)
    ]


def reader(run: Run, name: str, apart: bool = True) -> extractors.Reader:
    """Its model is loaded only when a field needs it."""
    if name.startswith(_ENCODER):
        return lambda *asked: extractors.by_embedding(run.models.encoder(name.removeprefix(_ENCODER)))(*asked)
    return lambda *asked: extractors.by_options(run.models.local_model(name or run.start), apart)(*asked)


def reader_load(earlier: Graph, name: str) -> Load:
    """What `reader` loads."""
    if name.startswith(_ENCODER):
        return Load(name.removeprefix(_ENCODER), Kind.ENCODER)
    return writer_load(earlier, name).playing(Role.NEEDS_WEIGHTS)


def writer_load(earlier: Graph, name: str) -> Load:
    return earlier.outside_model(name).playing(Role.MUST_BE_PUBLIC)
