"""Compares synthetic text with held-out real text. That is outside the guarantee, and stays in private/."""

import dataclasses
import functools
import hashlib
import logging
import random
from collections.abc import Mapping, Sequence

from etils import epath

from anon_jax.data.records import identity
from anon_jax.errors import require, require_choice
from anon_jax.experiment import loading
from anon_jax.experiment.graph import Graph, Kind, Load, Node, Product, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.stages.actg_arl import label
from anon_jax.experiment.stages.synthesis import synthesize
from anon_jax.files import user_files
from anon_jax.inference import text_encoder
from anon_jax.reports import html, markdown, plots, stored
from anon_jax.reports.table import Report
from anon_jax.runtime import hosts, storage
from anon_jax.synthesis import corpus, extractors, fidelity, next_token
from anon_jax.synthesis.fidelity import TextSet
from anon_jax.synthesis.schema import Features, Schema
from anon_jax.training.optimizer import Optimization

_FEWEST, _SHOWN = 20, 8
CHUNK = 100  # Texts that a language model reads between two saves.
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class FidelityStage:
    synthetic: tuple[str, ...] = ()  # Stages or files. Empty takes every stage before that made some.
    real: str = ""  # A file like `corpus.data`. Empty takes what `corpus.hold_out` keeps back.
    limit: int = 1000  # Texts in each set.
    extractor: str = "smollm2-360m"  # It reads every scored field, whatever its rules. Or "encoder NAME".
    encoder: str = text_encoder.DEFAULT  # For MAUVE.
    target: str = ""  # The field that the downstream classifier predicts. Empty is the first scored one.
    learner: str = ""  # The model that is fine-tuned for next-token accuracy. Empty is the run's.
    learning: Optimization = dataclasses.field(default_factory=lambda: Optimization(50, 16, 1e-3))
    max_tokens: int = 256  # Of a text, for the learner. 0 leaves that metric out.

    def __post_init__(self) -> None:
        require(
            self.limit >= _FEWEST and self.max_tokens >= 0,
            f"limit must be {_FEWEST} or more, and max_tokens 0 or more",
        )

    def declare(self, earlier: Graph, name: str) -> Node:
        settings = earlier.settings.corpus
        reads = [earlier.corpus(self.real or settings.data, Use.CONFINED)]
        for source in self.synthetic or earlier.producers(Product.SYNTHETIC):
            reads.append(earlier.file(source, Use.CONFINED, Product.SYNTHETIC))
        if earlier.producers(Product.SCHEMA):
            reads.append(earlier.last(Product.SCHEMA, Use.CONFINED, name, "label"))
        loads = [label.reader_load(earlier, reader) for reader in (self.extractor, settings.extractor)]
        loads.append(Load(self.encoder, Kind.ENCODER))
        if self.max_tokens:
            loads.append(label.reader_load(earlier, self.learner))
        return Node(tuple(reads), tuple(loads), (Product.REPORT,), turns=tuple((load,) for load in loads))

    def check(self, run: Run, name: str) -> None:
        require(self._sets(run), f"{name} has no synthetic text to score")
        for source in self.synthetic:
            if source not in run.graph.producers(Product.SYNTHETIC):
                self._synthetic(run, source, ())
        self._real(run, schema := label.given_schema(run))
        if self.target and schema:
            require_choice("target", self.target, [field.name for field in schema if field.scored])

    def run(self, run: Run, name: str) -> None:
        settings, folder = run.settings.corpus, run.workdir.private / name
        parts = folder / "parts"
        is_drafted = (
            not settings.schema and settings.features == "schema" and run.graph.producers(Product.SCHEMA)
        )
        schema = label.schema_of(run) if is_drafted else label.given_schema(run)
        scored = tuple(field for field in schema if field.scored)
        halves = self._real(run, schema)
        real, other = (TextSet([d.text for d in half], label.labels(run, half, schema)) for half in halves)
        sets = {fidelity.REAL: other} | {s: self._synthetic(run, s, scored) for s in self._sets(run)}
        hosts.lead(lambda: storage.make_private(run.workdir.private))

        def learned(texts: Sequence[str]) -> float:
            run.models.keep_only([self.learner or run.start])
            base = run.models.local_model(self.learner or run.start)
            place = parts / _digest(texts)
            return next_token.accuracy(base, texts, real.texts, self.learning, self.max_tokens, place)

        encoder = run.models.encoder(self.encoder)
        tools = fidelity.Tools(
            encoder.embed,
            _reader(run, self.extractor, parts),
            functools.partial(extractors.extract, reader=_reader(run, settings.extractor, parts)),
            learned if self.max_tokens else None,
        )
        report = fidelity.measure(real, sets, scored, self.target, tools)
        judge, labeller = self.extractor or run.start, settings.extractor or run.start
        report.about |= {"encoder": self.encoder, "extractor": judge}
        report.notes.append(f"MAUVE uses {self.encoder}, {encoder.length} tokens at a time.")
        if scored:
            report.notes.append(f"The extractor is {judge}.")
        if loading.canonical(judge) == loading.canonical(labeller) and not all(f.rules for f in scored):
            report.notes.append("It also gave labels or rewards, so IFAcc flatters.")
        hosts.lead(lambda: storage.write_json(folder / "report.json", report.to_json()))
        hosts.lead(lambda: storage.write(folder / "report.html", page(report, sets)))

    def summary(self, run: Run, name: str) -> str:
        file = run.workdir.private_folder(name) / "report.json"
        return markdown.render(stored.read(file)) if file.exists() else ""

    def _sets(self, run: Run) -> Sequence[str]:
        return self.synthetic or run.graph.producers(Product.SYNTHETIC)

    def _real(self, run: Run, schema: Schema) -> list[list[corpus.Document]]:
        """Two halves, which share no unit. The second stands in for a perfect generator."""
        settings = run.settings.corpus
        require(
            self.real or (settings.hold_out and settings.data),
            "fidelity needs corpus.hold_out, or a file as `real`",
        )
        found = label.documents(run, self.real or settings.data, schema)
        held = [document for document in found if self.real or document.rank < settings.hold_out]
        random.Random(0).shuffle(held)
        halves = [[d for d in held if int(d.rank * 2**40) % 2 == side][: self.limit] for side in (0, 1)]
        require(
            min(map(len, halves)) >= _FEWEST,
            f"fidelity needs two halves of {_FEWEST} held-out texts; hold out more",
        )
        return halves

    def _synthetic(self, run: Run, source: str, scored: Schema) -> TextSet:
        is_stage = source in run.graph.producers(Product.SYNTHETIC)
        table = user_files.read_table(
            str(run.workdir.folder(source) / synthesize.FILE_NAME) if is_stage else source
        )
        texts, rows = table.texts("text")[: self.limit], table.rows[: self.limit]
        require(len(texts) >= _FEWEST, f"{table.name}: fidelity needs at least {_FEWEST} texts")
        if not scored or not all(table.has(field.name) for field in scored):
            return TextSet(texts, None)
        keys = [(field, table.column(field.name)) for field in scored]
        return TextSet(
            texts, [{f.name: f.from_cell(identity(row.fields.get(key))) for f, key in keys} for row in rows]
        )


def _reader(run: Run, name: str, parts: epath.Path) -> extractors.Reader:
    """A language model frees the others before it reads, and its readings are kept under `parts`."""
    load, reader = label.reader_load(run.graph, name), label.reader(run, name, apart=False)

    def read(texts: Sequence[str], fields: Schema) -> list[Features]:
        found: list[Features] = []
        for start in range(0, len(texts), CHUNK):
            chunk = texts[start : start + CHUNK]
            path = parts / f"{_digest((name, fields, chunk))}.json"
            if not hosts.lead(path.exists):
                run.models.keep_only([run.locate(load)])
                hosts.lead(functools.partial(storage.write_json, path, {"features": reader(chunk, fields)}))
            found += storage.read_json(path)["features"]
            _log.info("read the fields of %d of %d texts", len(found), len(texts))
        return found

    return read if load.kind is Kind.LANGUAGE_MODEL else reader


def _digest(content: object) -> str:
    return hashlib.sha256(ascii(content).encode()).hexdigest()[:12]


def page(report: Report, sets: Mapping[str, TextSet]) -> bytes:
    images = {"The scores": plots.intervals(report.rows_of(fidelity.MAIN))}
    if shares := [name for name, group in report.groups.items() if group.is_detail]:
        images["The share of each value"] = plots.shares(report, shares)
    return html.render(report, images, samples={name: found.texts[:_SHOWN] for name, found in sets.items()})
