"""What has been spent on one data set, by all runs. It is a folder outside any workdir, and is private.

ledger.json holds the terms. charges/ holds a file for each stage: its whole mechanism, which counts from the
moment that the stage begins, and how much of it has been used.
"""

import contextlib
import dataclasses
import logging
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from etils import epath

from anon_jax.errors import UserError, require
from anon_jax.privacy import accounting
from anon_jax.privacy.accounting import Mechanism
from anon_jax.runtime import hosts, locks, storage

FORMAT = 1
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Terms:
    unit: str  # record or user
    delta: float
    cap: float  # The most epsilon for all runs together. 0, for public data, is no limit.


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

    def terms(self) -> Terms | None:
        """None until the first charge."""
        if not self._head.exists():
            others = [entry for entry in storage.entries(self.path) if entry.name not in (".lock", "charges")]
            require(not others and not self.path.is_file(), f"{self.path} is neither empty nor a ledger")
            return None
        with _readable(self._head) as content:
            require(content["format"] == FORMAT, f"{self._head} is not in format {FORMAT}; upgrade anon_jax")
            return Terms(**content["terms"])

    def has(self, entry: str) -> bool:
        return self._file(entry).exists()

    def mechanisms(self) -> list[Mechanism]:
        return [mechanism for mechanism in self._entries() if mechanism]

    def unprotected(self) -> int:
        """How many stages used the data with no guarantee."""
        return self._entries().count(None)

    def require_room(self, terms: Terms, wanted: Sequence[Mechanism]) -> None:
        saved = self.terms() or terms
        for key, value in vars(saved).items():
            require(
                getattr(terms, key) == value,
                f"the ledger {self.path} has the {key} {value!r}, and this run {getattr(terms, key)!r};"
                " a ledger's terms do not change",
            )
        if terms.cap and wanted:
            spent = self.mechanisms()
            total = accounting.epsilon([*spent, *wanted], terms.delta)
            require(
                total <= terms.cap,
                f"this would take the ledger {self.path} past its cap of {terms.cap:g}:"
                f" from epsilon {accounting.epsilon(spent, terms.delta):.3f} to {total:.3f}",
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
            storage.make_private(self.path)
            storage.write_json(self._file(entry), {"mechanism": None})

        hosts.lead(write)

    def _enter(self, terms: Terms, entry: str, content: Any, cost: Mechanism) -> epath.Path:
        def write() -> None:
            if not self.has(entry):
                self.require_room(terms, [cost])
                if not self.terms():
                    storage.write_json(self._head, {"format": FORMAT, "terms": vars(terms)})
                    _log.info("began a new ledger in %s", self.path)
                storage.write_json(self._file(entry), content)

        hosts.lead(lambda: storage.make_private(self.path))
        with locks.hold(self.path / ".lock", wait=True):
            hosts.lead(write)
        return self._file(entry)

    def _file(self, entry: str) -> epath.Path:
        return self._charges / f"{entry}.json"

    def _entries(self) -> list[Mechanism | None]:
        found = []
        for file in sorted(file for file in storage.entries(self._charges) if file.suffix == ".json"):
            with _readable(file) as content:
                found.append(content["mechanism"] and accounting.from_json(content["mechanism"]))
        return found


def new_name() -> str:
    """For a run's entries. A workdir that is removed and made again pays again."""
    return hosts.agree(secrets.token_hex(8))


@contextlib.contextmanager
def _readable(file: epath.Path) -> Iterator[dict[str, Any]]:
    try:
        yield storage.read_json(file)
    except (KeyError, TypeError):
        raise UserError(f"{file} is damaged, so what was spent is unknown; restore it") from None
