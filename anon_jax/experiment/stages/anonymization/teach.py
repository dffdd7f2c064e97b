"""Runs a method over training texts and keeps every round. Later stages name this one as their data."""

import dataclasses
import logging
from collections.abc import Callable

from anon_jax.anonymization import pieces
from anon_jax.anonymization.pii import identifiers, tagger_labels
from anon_jax.data.records import Record
from anon_jax.datasets import user_records
from anon_jax.errors import require
from anon_jax.experiment import rewriting, sections
from anon_jax.experiment.graph import Graph, Kind, Load, Node, Product, Use
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.experiment.rewriting import FORMAT, MEMORY_FILE
from anon_jax.experiment.run import TAUGHT_FILE, Run
from anon_jax.experiment.stages.anonymization import declaring
from anon_jax.experiment.stages.training import interleave
from anon_jax.runtime import hosts, storage

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TeachStage:
    # The training texts. Data sets, files, or earlier stages that leave data.
    data: tuple[str, ...] = ("builtin",)
    # A method or a model. Its every round is kept.
    method: sections.MethodSection = sections.MethodSection("feedback")
    model: str = ""  # For a method that names none. Empty is the run's latest model.
    limit: int = 0  # The first texts, or pieces, of each data set. 0 takes all.
    in_pieces: bool = False  # Give each piece of a text a trajectory of its own.
    labelled: bool = True  # Take only texts that leak one of the anonymizer's attributes.
    tagger: str = ""  # A model that finds names. With one, direct identifiers are masked first.

    def __post_init__(self) -> None:
        require(self.data and self.limit >= 0, "data must not be empty, and limit must be 0 or more")

    def declare(self, earlier: Graph, name: str) -> Node:
        reads = [earlier.records(source, ("train",), Use.OPEN) for source in self.data]
        reads += declaring.method_reads(self.method, earlier, Use.OPEN)
        loads = declaring.method_loads(self.method, earlier, earlier.model(self.model, earlier.latest))
        if self.tagger:
            loads.append(Load(self.tagger, Kind.ENCODER))
        return Node(reads=tuple(reads), loads=tuple(loads), produces=(Product.RECORDS, Product.MEMORY))

    def check(self, run: Run, name: str) -> None:
        records = self._records(run)
        for source in self.data:
            if 0 < self.limit < (count := len(self._cut(run, self._texts(run, source)))):
                _log.info("%s.limit takes the first %d of the %d in %s", name, self.limit, count, source)
        require(
            records, f"{name}: no training text has a 'profile' to attack; set labelled=false to do without"
        )
        models = run.models_by_stage(self.model or (run.trained_stages or [""])[-1], checking=True)
        rewriting.check(rewriting.named_method(self.method, models), models)

    def run(self, run: Run, name: str) -> None:
        models = run.models_by_stage(self.model or run.latest)
        records = self._records(run, lambda found: self._masked(models, found))
        done, cost, memory = rewriting.run(
            rewriting.named_method(self.method, models),
            records,
            models,
            run.settings.anonymizer.attributes,
            seed=run.settings.seed,
            is_training=True,
            parts=run.reports(name) / "parts",
        )
        taught = [
            dataclasses.replace(r, rewrite=None, rounds=t.rounds) for r, t in zip(records, done, strict=True)
        ]
        counts = {
            "texts": len(done),
            "withheld": sum(bool(t.reason) for t in done),
            "rewrites": sum(len(t.rounds) - 1 for t in done),
            "attacks": sum(r.findings is not None for t in done for r in t.rounds),
        }
        content = {"memory": memory, "counts": counts | dataclasses.asdict(cost)}
        folder = run.workdir.path / name
        hosts.lead(lambda: storage.write_versioned(folder / MEMORY_FILE, FORMAT, content))
        hosts.lead(
            lambda: storage.write(folder / TAUGHT_FILE, storage.as_lines(map(user_records.to_row, taught)))
        )

    def summary(self, run: Run, name: str) -> str:
        counts = storage.read_json(run.workdir.folder(name) / MEMORY_FILE)["counts"]
        return (
            "{name}: {texts} texts, {withheld} withheld; {rewrites} rewrites and {attacks} readable attacks;"
            " {read} tokens read and {written} written"
        ).format(name=name, **counts)

    def _records(self, run: Run, mask: Callable[[list[Record]], list[Record]] = list) -> list[Record]:
        """Texts are masked whole, since a cut can part a number from the words that say what it is."""
        first = slice(self.limit or None)
        sets = [self._cut(run, mask(self._texts(run, source)[first]))[first] for source in self.data]
        return interleave(sets, sum(map(len, sets)))

    def _texts(self, run: Run, source: str) -> list[Record]:
        wanted = {*run.settings.anonymizer.attributes}
        return [r for r in run.records(source, "train") if not self.labelled or {*r.leaks} & wanted]

    def _cut(self, run: Run, records: list[Record]) -> list[Record]:
        words = run.settings.anonymizer.piece_words
        return [p for r in records for p in pieces.split_texts(r, words)] if self.in_pieces else records

    def _masked(self, models: ModelRegistry, records: list[Record]) -> list[Record]:
        if not self.tagger:
            return records
        tagger = models.encoder(self.tagger)
        tagger_labels.require_names(self.tagger, tagger.labels)
        found = tagger.entities([record.text for record in records])
        return [
            dataclasses.replace(r, text=identifiers.mask(r.text, names).text, rewrite=None, rounds=())
            for r, names in zip(records, found, strict=True)
        ]
