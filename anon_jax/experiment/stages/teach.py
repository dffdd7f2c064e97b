"""Runs a method over training texts and keeps every round. Later stages name this one as their data."""

import dataclasses
import logging

from anon_jax.anonymization import pieces
from anon_jax.data import user_records
from anon_jax.data.records import Record
from anon_jax.errors import require
from anon_jax.experiment import workshop
from anon_jax.experiment.run import TAUGHT_FILE, Run
from anon_jax.experiment.stages.training import interleave
from anon_jax.runtime import hosts, storage

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class TeachStage:
    data: tuple[str, ...] = ("builtin",)
    method: str = "feedback"  # See `specs`.
    model: str = ""  # For a method that names none. Empty is the run's latest model.
    limit: int = 0  # The first texts, or pieces, of each data set. 0 takes all.
    in_pieces: bool = False  # Give each piece of a text a trajectory of its own.
    labelled: bool = True  # Take only texts that leak one of the anonymizer's attributes.

    def __post_init__(self) -> None:
        require(self.data and self.limit >= 0, "data must not be empty, and limit must be 0 or more")

    def check(self, run: Run, name: str) -> None:
        records = self._records(run)
        for source in self.data:
            if 0 < self.limit < (count := len(self._all(run, source))):
                _log.info("%s.limit takes the first %d of the %d in %s", name, self.limit, count, source)
        require(
            records, f"{name}: no training text has a 'profile' to attack; set labelled=false to do without"
        )
        shop = run.workshop(name, self.model or (run.trained_stages or [""])[-1], checking=True)
        shop.check(shop.method(self.method))
        run.trained_on += records
        run.teachers.append(name)

    def run(self, run: Run, name: str) -> None:
        records, shop = self._records(run), run.workshop(name, self.model or run.latest)
        done, cost, memory = shop.run(
            shop.method(self.method), records, run.settings.anonymizer.attributes, True
        )
        taught = [
            dataclasses.replace(r, text=t.rounds[0].text, rewrite=None, rounds=t.rounds)
            for r, t in zip(records, done, strict=True)
        ]
        counts = {
            "texts": len(done),
            "withheld": sum(bool(t.reason) for t in done),
            "rewrites": sum(len(t.rounds) - 1 for t in done),
            "attacks": sum(r.findings is not None for t in done for r in t.rounds),
        }
        content = {"format": workshop.FORMAT, "memory": memory, "counts": counts | dataclasses.asdict(cost)}
        folder = run.workdir.path / name
        hosts.lead(lambda: storage.write_json(folder / workshop.MEMORY_FILE, content))
        hosts.lead(
            lambda: storage.write(folder / TAUGHT_FILE, storage.as_lines(map(user_records.to_row, taught)))
        )

    def summary(self, run: Run, name: str) -> str:
        counts = storage.read_json(run.workdir.path / name / workshop.MEMORY_FILE)["counts"]
        return (
            "{name}: {texts} texts, {withheld} withheld; {rewrites} rewrites and {attacks} readable attacks;"
            " {read} tokens read and {written} written"
        ).format(name=name, **counts)

    def _records(self, run: Run) -> list[Record]:
        sets = [self._all(run, source)[: self.limit or None] for source in self.data]
        return interleave(sets, sum(map(len, sets)))

    def _all(self, run: Run, source: str) -> list[Record]:
        style = run.settings.anonymizer
        found = [
            r for r in run.records(source, "train") if not self.labelled or {*r.leaks} & {*style.attributes}
        ]
        return (
            [p for r in found for p in pieces.split_texts(r, style.piece_words)] if self.in_pieces else found
        )
