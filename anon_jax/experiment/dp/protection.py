"""A run's dealings with its ledger, and the statement that each of its results carries."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from anon_jax.errors import require
from anon_jax.experiment.dp import budgeting
from anon_jax.experiment.dp.budgeting import PrivacySettings, Spend
from anon_jax.experiment.workdir import StageResult, Workdir
from anon_jax.privacy import accounting
from anon_jax.privacy.accounting import Mechanism
from anon_jax.privacy.ledger import Account, Ledger, new_name
from anon_jax.privacy.randomness import Entropy
from anon_jax.privacy.statement import Statement
from anon_jax.runtime import hosts, storage

_log = logging.getLogger(__name__)


class Leak(NamedTuple):
    """A way for protected data to reach what a stage releases, with no noise."""

    stage: str
    reason: str  # What the stage did. It goes into statements and model cards, so it names no file.
    reads_data: bool  # The ledger notes such a stage as an unprotected use.
    detail: str = ""  # For the log alone.


class Protection:
    def __init__(
        self,
        privacy: PrivacySettings,
        workdir: Workdir,
        stages: Iterable[str],
        spends: Mapping[str, Spend],
        seed: int,
    ):
        self.privacy, self._workdir, self._stages, self._spends = privacy, workdir, list(stages), spends
        self._seed = seed if privacy.seeded else None
        self._file = workdir.private / "charges.json"
        self.start: Statement | None = None  # The starting model's.
        self.leaks: list[Leak] = []

    @functools.cached_property
    def plan(self) -> dict[str, Mechanism]:
        return budgeting.plan(self.privacy, self._spends)

    @functools.cached_property
    def ledger(self) -> Ledger:
        """A run on public data that names none counts its own steps in its workdir."""
        return Ledger(self.privacy.ledger or str(self._workdir.private / "ledger"))

    @property
    def is_claiming(self) -> bool:
        """The run has an epsilon of its own, or carries its starting model's statement."""
        return self.privacy.is_on or self.start is not None

    def is_private(self, stage: str) -> bool:
        return self.privacy.is_on and stage in self._spends

    def entropy(self) -> Entropy:
        return Entropy(self._seed)

    def mechanism(self, stage: str) -> dict[str, Any] | None:
        """As a statement lists it."""
        if stage not in self.plan:
            return None
        return accounting.to_json(self.plan[stage]) | {"use": self._spends[stage].use}

    def is_charged(self, result: StageResult) -> bool:
        return self.ledger.has(f"{self._state().get('name')}-{result.entry}")

    def unpaid(self, results: Mapping[str, StageResult]) -> dict[str, Mechanism]:
        """The stages that the ledger has yet to be charged for, given the result chosen for each."""
        state = self._state()
        for entry in state.get("begun", ()):
            require(
                self.ledger.has(f"{state['name']}-{entry}"),
                f"the ledger {self.ledger.path} has lost this run's charges; restore it",
            )
        paid = [stage for stage, result in results.items() if result.is_finished or self.is_charged(result)]
        return {} if self.privacy.seeded else {s: m for s, m in self.plan.items() if s not in paid}

    def check(self, is_public: bool, results: Mapping[str, StageResult], held: Sequence[StageResult]) -> None:
        """`is_public` is of the protected data, and `held` are the results that the workdir has."""
        privacy, ledger = self.privacy, self.ledger
        if not privacy.is_on:
            if privacy.ledger:
                ledger.terms()
            return
        unpaid = self.unpaid(results)
        wanted = list(unpaid.values())
        # A run that has begun goes on under the terms that it began with, but may not spend anew under them.
        charged = {result.stage for result in held if result.mechanism}
        has_begun = bool(held) and set(unpaid) <= set(self._workdir.read()["config"]["stages"]) - charged
        if not privacy.ledger:
            require(
                is_public or has_begun,
                "set privacy.ledger to the folder that `anon-jax budget --create` made for all runs on this"
                " data or, if the data is public, name its file in privacy.public",
            )
            require(not privacy.cap, "privacy.cap goes with privacy.ledger")
            return
        is_inside = f"{ledger.path}/".startswith(f"{self._workdir.path}/")
        require(not is_inside, "privacy.ledger must lie outside the workdir")
        saved, terms = ledger.terms(), privacy.terms(ledger)
        require(
            saved.cap or is_public or (has_begun and saved.unit),
            f"the ledger {ledger.path} has no cap; give it one with: {ledger.creating_command()}",
        )
        ledger.require_room(terms, wanted)
        if wanted and terms.cap:
            before, after = ledger.epsilon(terms.delta), ledger.epsilon(terms.delta, wanted)
            _log.info("this run takes its ledger from epsilon %.3f to %.3f, of %g", before, after, terms.cap)

    def begin(self) -> None:
        """Call it while holding the workdir, after the stages' checks."""
        if self.privacy.is_on or self.privacy.ledger or self._spends or self.start:
            self._save({"name": new_name(), "begun": []} | self._state())

    def warn(self) -> None:
        details = {_sentence(leak): f" ({leak.detail})" for leak in self.leaks if leak.detail}
        for reason in self._void(self._stages[-1]) if self.is_claiming else ():
            _log.warning("this run will claim no epsilon: %s%s", reason, details.get(reason, ""))

    def retract(self, stage: str) -> None:
        """Takes back the claims in a stage's folder, where the leaks show that they do not stand."""
        folder = self._workdir.path / stage
        for place in (folder, folder / "model", folder / "finder"):
            _retract(place, self._void(stage))

    def retract_all(self, stages: Sequence[str]) -> None:
        """The workdir's own claim goes last, in case of a kill."""
        for stage in stages:
            self.retract(stage)
        _retract(self._workdir.path, self._void(self._stages[-1]))

    def enter(self, stage: str) -> None:
        """Notes in the ledger, if there is one, a stage that is about to use the data with no guarantee."""
        is_exposing = any(leak.stage == stage and leak.reads_data for leak in self.leaks)
        if self.privacy.ledger and (is_exposing or (self.privacy.seeded and self.is_private(stage))):
            self.ledger.note_unprotected(f"{self._state()['name']}-{self._entry(stage)}")

    @contextlib.contextmanager
    def account(
        self, stage: str, data: Any, rehearse: Callable[[], None] = lambda: None, **pinned: Any
    ) -> Iterator[Account]:
        """The stage's whole mechanism counts from here on. `data` and `pinned` may not change on resuming.

        `rehearse` runs once the hosts agree on the data, and can fail before anything is charged.
        """
        digest = hashlib.sha256(ascii(data).encode()).hexdigest()
        require(
            not hosts.anyone(hosts.agree(digest) != digest),
            f"the hosts read different data for stage {stage}",
        )
        rehearse()
        state, book, privacy = self._state(), self.ledger, self.privacy
        if privacy.seeded:  # It has no guarantee to charge for, but must still resume.
            book, privacy = (
                Ledger(str(self._workdir.private / "seeded")),
                dataclasses.replace(privacy, cap=0.0),
            )
        if (privacy.seeded or not privacy.ledger) and not hosts.lead(book.exists):
            book.create(cap=0.0)
        entry = f"{state['name']}-{self._entry(stage)}"
        with book.account(
            hosts.lead(lambda: privacy.terms(book)), entry, self.plan[stage], pinned | {"data": digest}
        ) as account:
            if not privacy.seeded:
                self._save(state | {"begun": sorted({*state["begun"], self._entry(stage)})})
            self._workdir.update(stage, mechanism=self.mechanism(stage))
            yield account

    def statement(self, stage: str) -> Statement | None:
        """For what this stage and those before it made. None if privacy never came into it."""
        so_far = self._stages[: self._stages.index(stage) + 1]
        return self._statement(stage, [self.mechanism(name) for name in so_far])

    def workdir_statement(self, stage: str) -> Statement | None:
        """For this stage and all that the workdir holds, with what it has set aside."""
        held, result = self._workdir.results(), self._workdir.result(stage)
        coming = None if result and result.mechanism else self.mechanism(stage)
        return self._statement(stage, [*(each.mechanism for each in held), coming])

    def _statement(self, stage: str, own: Sequence[dict[str, Any] | None]) -> Statement | None:
        privacy, start = self.privacy, self.start
        # A lost claim stays lost, even if the file or model that showed why has since changed.
        saved = Statement.load(self._workdir.path)
        void = tuple(dict.fromkeys([*self._void(stage), *(saved.void if saved else ())]))
        if not (privacy.is_on or self._spends):
            carried = start or saved
            return carried and dataclasses.replace(carried, void=void)
        made = Statement(
            privacy.unit,
            privacy.size,
            privacy.safe_delta,
            (*(start.mechanisms if start else ()), *filter(None, own)),
            void,
        )
        if not privacy.is_on:
            return dataclasses.replace(made, void=("no epsilon was set",))
        if not privacy.ledger:
            return made
        total = hosts.lead(lambda: self.ledger.epsilon(made.delta))
        return dataclasses.replace(
            made,
            cumulative_epsilon=max(total, made.epsilon or 0.0),
            unprotected_uses=hosts.lead(self.ledger.unprotected),
        )

    def _void(self, stage: str) -> tuple[str, ...]:
        so_far, start = self._stages[: self._stages.index(stage) + 1], self.start
        reasons = list(dict.fromkeys(_sentence(leak) for leak in self.leaks if leak.stage in so_far))
        if self.privacy.is_on and self.privacy.seeded:
            reasons.append("its noise came from a known seed")
        if start and start.mechanisms and self.privacy.is_on and start.unit != self.privacy.unit:
            reasons.append(f"the starting model protects each {start.unit}, not each {self.privacy.unit}")
        return (*(start.void if start else ()), *reasons)

    def _entry(self, stage: str) -> str:
        return self._workdir.read()["results"][stage]["entry"]

    def _state(self) -> dict[str, Any]:
        return storage.read_json(self._file) if self._file.exists() else {}

    def _save(self, state: dict[str, Any]) -> None:
        hosts.lead(lambda: storage.make_private(self._workdir.private))
        hosts.lead(lambda: storage.write_json(self._file, state))


def _sentence(leak: Leak) -> str:
    return f"the stage {leak.stage} {leak.reason}"


def _retract(folder: epath.Path, reasons: tuple[str, ...]) -> None:
    """A model card and each synthetic row repeat the claim. The statement goes last, in case of a kill."""
    claim = Statement.load(folder)
    if not reasons or not claim or claim.void:
        return
    voided = dataclasses.replace(claim, void=reasons)
    for name, spell in (("README.md", Statement.sentence), ("synthetic.jsonl", Statement.brief)):
        if (file := folder / name).exists():
            storage.write(file, file.read_bytes().replace(spell(claim).encode(), spell(voided).encode()))
    voided.save(folder)
