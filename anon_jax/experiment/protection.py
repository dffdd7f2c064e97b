"""A run's dealings with its ledger, and the statement that each of its results carries."""

import contextlib
import dataclasses
import functools
import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from anon_jax.errors import require
from anon_jax.experiment import budgeting
from anon_jax.experiment.budgeting import Privacy, Spend
from anon_jax.experiment.workdir import Workdir
from anon_jax.privacy import accounting
from anon_jax.privacy.accounting import Mechanism
from anon_jax.privacy.ledger import Account, Ledger, new_name
from anon_jax.privacy.randomness import Entropy
from anon_jax.privacy.statement import Statement
from anon_jax.runtime import hosts, storage

_log = logging.getLogger(__name__)


class Protection:
    def __init__(
        self,
        privacy: Privacy,
        workdir: Workdir,
        stages: Iterable[str],
        spends: Mapping[str, Spend],
        seed: int,
    ):
        self.privacy, self._workdir, self._stages, self._spends = privacy, workdir, list(stages), spends
        self._seed = seed if privacy.seeded else None
        self._file = workdir.private / "charges.json"
        self.start: Statement | None = None  # The starting model's.
        self.exposing: set[str] = set()  # Stages that read the data with no guarantee.

    @functools.cached_property
    def plan(self) -> dict[str, Mechanism]:
        return budgeting.plan(self.privacy, self._spends)

    @functools.cached_property
    def ledger(self) -> Ledger:
        return Ledger(self.privacy.ledger or str(self._workdir.private / "ledger"))

    def is_private(self, stage: str) -> bool:
        return self.privacy.is_on and stage in self._spends

    def entropy(self) -> Entropy:
        return Entropy(self._seed)

    def unpaid(self) -> dict[str, Mechanism]:
        """The stages that the ledger has yet to be charged for."""
        state, finished = self._state(), self._workdir.finished()
        for stage in state.get("begun", ()):
            require(
                self.ledger.has(f"{state['name']}-{stage}"),
                f"the ledger {self.ledger.path} has lost this run's charges; restore it",
            )
        paid = [*finished, *(s for s in self.plan if self.ledger.has(f"{state.get('name')}-{s}"))]
        return {} if self.privacy.seeded else {s: m for s, m in self.plan.items() if s not in paid}

    def check(self, free: Iterable[str] = ()) -> None:
        """`free` stages will be copied from another run."""
        privacy = self.privacy
        if privacy.is_on:
            require(
                privacy.ledger or privacy.public, "set privacy.ledger to a folder for all runs on this data"
            )
            is_inside = f"{self.ledger.path}/".startswith(f"{self._workdir.path}/")
            require(not privacy.ledger or not is_inside, "privacy.ledger must lie outside the workdir")
            wanted = [mechanism for stage, mechanism in self.unpaid().items() if stage not in free]
            self.ledger.require_room(privacy.terms(self.ledger), wanted)

    def begin(self) -> None:
        """Call it while holding the workdir, after the stages' checks."""
        if self.privacy.is_on or self.privacy.ledger or self._spends or self.start:
            state = {"name": new_name(), "begun": [], "exposing": []} | self._state()
            self._save(state | {"exposing": sorted({*state["exposing"], *self.exposing})})
            for reason in self._void(self._stages) if self.privacy.is_on else ():
                _log.warning("this run will claim no epsilon: %s", reason)

    def enter(self, stage: str) -> None:
        """Notes in the ledger, if there is one, a stage that is about to use the data with no guarantee."""
        state = self._state()
        is_exposing = stage in state.get("exposing", ()) or (self.privacy.seeded and self.is_private(stage))
        if is_exposing and self.privacy.ledger:
            self.ledger.note_unprotected(f"{state['name']}-{stage}")

    @contextlib.contextmanager
    def account(self, stage: str, data: Any, **pinned: Any) -> Iterator[Account]:
        """The stage's whole mechanism counts from here on. `data` and `pinned` may not change on resuming."""
        digest = hashlib.sha256(ascii(data).encode()).hexdigest()
        require(
            not hosts.anyone(hosts.agree(digest) != digest),
            f"the hosts read different data for stage {stage}",
        )
        state, book, privacy = self._state(), self.ledger, self.privacy
        if privacy.seeded:  # It has no guarantee to charge for, but must still resume.
            book, privacy = (
                Ledger(str(self._workdir.private / "seeded")),
                dataclasses.replace(privacy, public=True, cap=0.0),
            )
        entry = f"{state['name']}-{stage}"
        with book.account(
            hosts.lead(lambda: privacy.terms(book)), entry, self.plan[stage], pinned | {"data": digest}
        ) as account:
            if not privacy.seeded:
                self._save(state | {"begun": sorted({*state["begun"], stage})})
            yield account

    def statement(self, stage: str) -> Statement | None:
        """For what this stage and those before it made. None if privacy never came into it."""
        so_far, privacy, start = self._stages[: self._stages.index(stage) + 1], self.privacy, self.start
        if not (privacy.is_on or self._spends):
            return start and dataclasses.replace(start, void=self._void(so_far))
        own = [
            accounting.to_json(mechanism) | {"use": self._spends[name].use}
            for name, mechanism in self.plan.items()
            if name in so_far
        ]
        made = Statement(
            privacy.unit,
            privacy.size,
            privacy.safe_delta,
            (*(start.mechanisms if start else ()), *own),
            self._void(so_far),
        )
        if not privacy.is_on:
            return dataclasses.replace(made, void=("no epsilon was set",))
        if not privacy.ledger:
            return made
        total = hosts.lead(lambda: accounting.epsilon(self.ledger.mechanisms(), made.delta))
        return dataclasses.replace(
            made,
            cumulative_epsilon=max(total, made.epsilon or 0.0),
            unprotected_uses=hosts.lead(self.ledger.unprotected),
        )

    def _void(self, stages: list[str]) -> tuple[str, ...]:
        exposing, start = self._state().get("exposing", ()), self.start
        reasons = [f"the stage {name} read the data without privacy" for name in stages if name in exposing]
        if self.privacy.is_on and self.privacy.seeded:
            reasons.append("its noise came from a known seed")
        if start and start.mechanisms and self.privacy.is_on and start.unit != self.privacy.unit:
            reasons.append(f"the starting model protects each {start.unit}, not each {self.privacy.unit}")
        return (*(start.void if start else ()), *reasons)

    def _state(self) -> dict[str, Any]:
        return storage.read_json(self._file) if self._file.exists() else {}

    def _save(self, state: dict[str, Any]) -> None:
        hosts.lead(lambda: storage.make_private(self._workdir.private))
        hosts.lead(lambda: storage.write_json(self._file, state))
