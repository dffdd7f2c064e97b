"""What has been spent on one data set, by all runs. It is a folder outside any workdir, and is private.

ledger.json holds the terms. charges/ holds a file for each stage: its whole mechanism, which counts from the
moment that the stage begins, and how much of it has been used. Only `create` makes a ledger.
"""

import contextlib
import dataclasses
import secrets
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from anon_jax.errors import UserError, require
from anon_jax.privacy import accounting
from anon_jax.privacy.accounting import Mechanism
from anon_jax.runtime import hosts, locks, storage

FORMAT = 2  # Format 1 was written at the first charge, so it always has a unit and a delta.


@dataclasses.dataclass(frozen=True)
class Terms:
    unit: str  # record or user. Empty until the first charge.
    delta: float  # 0 until the first charge.
    cap: float  # The most epsilon for all runs together. 0, for public data, is no limit.


_UNSET = Terms("", 0.0, 0.0)


class Account:
    """One stage's part of a ledger."""

    def __init__(self, file: epath.Path, content: dict[str, Any]):
        self._file, self._content = file, content
        self.mechanism = accounting.from_json(content["mechanism"])

    @property
    def used(self) -> float:
        """Steps, or rho."""
        return self._content["used"]

    @property
    def left(self) -> float:
        return self.mechanism.amount - self.used

    def charge(self, amount: float = 1) -> None:
        """Call it before the work, so that what a crash loses is forfeited."""
        is_covered = amount <= self.left + 1e-12 * self.mechanism.amount
        require(is_covered, "an interruption forfeited the rest of this stage's budget; use a new --workdir")
        self._content["used"] += amount
        hosts.lead(lambda: storage.write_json(self._file, self._content))


class Ledger:
    def __init__(self, path: str):
        self.path = storage.resolve(path)
        self._head, self._charges = self.path / "ledger.json", self.path / "charges"

    def exists(self) -> bool:
        return self._head.exists() or bool(storage.entries(self._charges))

    def create(self, cap: float) -> None:
        """Makes the ledger, or gives a cap to one that has none. What it has spent still counts."""

        def prepare() -> None:
            others = [entry for entry in storage.entries(self.path) if entry.name not in (".lock", "charges")]
            is_usable = self._head.exists() or not (others or self.path.is_file())
            require(is_usable, f"{self.path} is neither empty nor a ledger")
            storage.make_private(self.path)

        def write() -> None:
            saved = self.terms() if self.exists() else _UNSET
            require(
                not saved.cap,
                f"the ledger {self.path} exists, with a cap of {saved.cap:g}; a ledger's terms do not change",
            )
            self._save(dataclasses.replace(saved, cap=cap))

        hosts.lead(prepare)
        with locks.hold(self.path / ".lock", wait=True):
            hosts.lead(write)

    def terms(self) -> Terms:
        require(
            self.exists(),
            f"there is no ledger at {self.path}; check the path or, if this data has never had one,"
            f" make it with: {self.creating_command()}",
        )
        if not self._head.exists():  # In format 1, one that has only noted unprotected uses.
            return _UNSET
        with _undamaged(self._head):
            return Terms(**storage.read_versioned(self._head, FORMAT)["terms"])

    def creating_command(self) -> str:
        return shlex.join(["anon-jax", "budget", f"--ledger={self.path}", "--create", "--cap=EPSILON"])

    def epsilon(self, delta: float, more: Sequence[Mechanism] = ()) -> float:
        """Of all that has been charged, together with `more`."""
        mechanisms = [*self.mechanisms(), *more]
        return accounting.epsilon(mechanisms, delta) if mechanisms else 0.0

    def has(self, entry: str) -> bool:
        return self._file(entry).exists()

    def mechanisms(self) -> list[Mechanism]:
        return [mechanism for mechanism in self._entries() if mechanism]

    def unprotected(self) -> int:
        """How many stages used the data with no guarantee."""
        return self._entries().count(None)

    def require_room(self, terms: Terms, wanted: Sequence[Mechanism]) -> None:
        saved = self.terms()
        if not saved.unit:
            saved = dataclasses.replace(terms, cap=saved.cap)
        for key, value in vars(saved).items():
            require(
                getattr(terms, key) == value,
                f"the ledger {self.path} has the {key} {value!r}, and this run {getattr(terms, key)!r};"
                " a ledger's terms do not change",
            )
        if terms.cap and wanted:
            total = self.epsilon(terms.delta, wanted)
            require(
                total <= terms.cap,
                f"this would take the ledger {self.path} past its cap of {terms.cap:g}:"
                f" from epsilon {self.epsilon(terms.delta):.3f} to {total:.3f}",
            )

    @contextlib.contextmanager
    def account(
        self, terms: Terms, entry: str, mechanism: Mechanism, pinned: Mapping[str, Any]
    ) -> Iterator[Account]:
        """Opens the entry or resumes it, keeping other runs out. `pinned` must be as it was."""
        wanted: dict[str, Any] = {
            "mechanism": accounting.to_json(mechanism),
            "pinned": dict(pinned),
            "used": 0,
        }
        file = self._enter(terms, entry, wanted, mechanism)
        with locks.hold(file.with_suffix(".lock")):
            content = hosts.lead(lambda: storage.read_json(file))
            saved, now = (x["mechanism"] | x["pinned"] for x in (content, wanted))
            for key in saved | now:
                require(
                    saved.get(key) == now.get(key),
                    f"the {key.replace('_', ' ')} changed since this private stage began;"
                    " restore it or use a new --workdir",
                )
            yield Account(file, content)

    def note_unprotected(self, entry: str) -> None:
        def write() -> None:
            self.terms()
            storage.write_json(self._file(entry), {"mechanism": None})

        hosts.lead(write)

    def _enter(self, terms: Terms, entry: str, content: Any, cost: Mechanism) -> epath.Path:
        def write() -> None:
            if not self.has(entry):
                self.require_room(terms, [cost])
                if not self.terms().unit:
                    self._save(terms)
                storage.write_json(self._file(entry), content)

        hosts.lead(self.terms)  # Taking the lock would make the folder.
        with locks.hold(self.path / ".lock", wait=True):
            hosts.lead(write)
        return self._file(entry)

    def _save(self, terms: Terms) -> None:
        storage.write_versioned(self._head, FORMAT, {"terms": vars(terms)})

    def _file(self, entry: str) -> epath.Path:
        return self._charges / f"{entry}.json"

    def _entries(self) -> list[Mechanism | None]:
        found = []
        for file in sorted(file for file in storage.entries(self._charges) if file.suffix == ".json"):
            with _undamaged(file):
                content = storage.read_json(file)
                found.append(content["mechanism"] and accounting.from_json(content["mechanism"]))
        return found


def new_name() -> str:
    """For a run's entries. A workdir that is removed and made again pays again."""
    return hosts.agree(secrets.token_hex(8))


@contextlib.contextmanager
def _undamaged(file: epath.Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError):
        raise UserError(f"{file} is damaged, so what was spent is unknown; restore it") from None
