"""The privacy statement, which travels with every model and synthetic file."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from etils import epath

from anon_jax.errors import UserError
from anon_jax.privacy import accounting
from anon_jax.runtime import storage

FORMAT = 1
FILE_NAME = "privacy.json"
OUTSIDE = (
    "the declared number of units, the schema and all settings, which are taken to be public",
    "whatever the pretrained models had already learned",
    "a workdir's private/ folder, with every metric against real text, and any choice made by looking at it",
    "the ledger, running times, and the messages that refuse bad input",
    "attacks on floating-point noise, or on a generator that is not cryptographic",
)


@dataclasses.dataclass(frozen=True)
class Statement:
    unit: str
    size: int
    delta: float
    mechanisms: tuple[dict[str, Any], ...] = ()  # Each as in `accounting.to_json`, with what it was used for.
    void: tuple[str, ...] = ()  # Why nothing is claimed.
    cumulative_epsilon: float | None = None  # Of every run on the ledger so far, if there is one.
    unprotected_uses: int = 0  # Stages on the ledger that had no guarantee. No epsilon counts them.

    @property
    def epsilon(self) -> float | None:
        return None if self.void else accounting.epsilon(self._mechanisms(), self.delta)

    def to_json(self) -> dict[str, Any]:
        head = {"format": FORMAT, "is_private": not self.void, "epsilon": self.epsilon}
        how = {"adjacency": "add or remove one unit", "accountant": accounting.accountant(self._mechanisms())}
        return head | dataclasses.asdict(self) | how | {"outside": list(OUTSIDE)}

    def save(self, folder: Path | epath.Path) -> None:
        storage.write_json(folder / FILE_NAME, self.to_json())

    @classmethod
    def load(cls, folder: Path | epath.Path) -> "Statement | None":
        if not (file := folder / FILE_NAME).exists():
            return None
        content = storage.read_versioned(file, FORMAT)
        try:
            values = {field.name: content[field.name] for field in dataclasses.fields(cls)}
            values |= {name: tuple(values[name]) for name in ("mechanisms", "void")}
            return cls(**values)
        except (KeyError, TypeError):
            raise UserError(f"{file} is damaged") from None

    @classmethod
    def missing(cls) -> "Statement":
        return cls("record", 0, 0.0, void=("the model came with no privacy statement",))

    def brief(self) -> str:
        if (epsilon := self.epsilon) is None:
            return "NOT PRIVATE"
        return f"epsilon {_up(epsilon)}, delta {self.delta:.3g}, for each {self.unit}"

    def sentence(self) -> str:
        if (epsilon := self.epsilon) is None:
            return f"NOT PRIVATE: {'; '.join(self.void)}."
        text = f"Differentially private for each {self.unit},"
        text += f" with epsilon {_up(epsilon)} and delta {self.delta:.3g}."
        if self.cumulative_epsilon is None:
            return f"{text} The data was declared public, so no ledger counts other runs on it."
        text += f" With earlier runs on this data, epsilon is {_up(self.cumulative_epsilon)}"
        uses = self.unprotected_uses
        return text + (f", not counting {uses} stage(s) that had no guarantee." if uses else ".")

    def _mechanisms(self) -> list[accounting.Mechanism]:
        return [accounting.from_json(mechanism) for mechanism in self.mechanisms]


def _up(epsilon: float) -> str:
    return f"{math.ceil(100 * epsilon) / 100:g}"
