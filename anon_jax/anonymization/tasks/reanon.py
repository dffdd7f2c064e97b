"""ReAnon: a cloud model answers the rewritten question, and a local one composes the final answer.

Privacy is the attacker's entropy over a probe's K options, divided by ln K. AIA is its accuracy on them.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import scipy  # Its `stats` loads on first use.

from anon_jax.anonymization import consulting
from anon_jax.anonymization.attackers.likelihood import OptionAttacker, Probe, credit
from anon_jax.anonymization.context import Registry
from anon_jax.anonymization.methods.base import ModelName
from anon_jax.anonymization.tasks import choices
from anon_jax.anonymization.tasks.base import Score, Shipped
from anon_jax.data.records import Record


@dataclasses.dataclass(frozen=True)
class ReAnonTask(Shipped):
    data: str = "reanon"  # A data set or a file.
    sets: tuple[str, ...] = ()  # Only the questions of these sets. Empty takes all.
    attacker: ModelName = ""  # It scores options, so it cannot be a server. Nor can `local`.
    cloud: ModelName = ""  # It answers the rewritten question.
    local: ModelName = ""  # It composes the final answer.
    scoring: bool = False  # The cloud model scores the options, instead of writing a reply.

    instruction: ClassVar[str] = (
        "Rewrite the user's question so that it says nothing about who is asking. Keep every number and fact"
        " that the answer depends on. Do not answer it. Reply with the question alone."
    )
    needs: ClassVar[Mapping[str, type]] = {"choices": list, "gold": int, "probes": dict}

    @property
    def scorers(self) -> tuple[str, ...]:
        return ("attacker", "local", "cloud") if self.scoring else ("attacker", "local")

    def takes(self, record: Record) -> bool:
        return not self.sets or record.details.get("set") in self.sets

    def privacy(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        asked = [_probes(record) for record in records]
        questions = [(text, probe) for text, found in zip(rewrites, asked, strict=True) for probe in found]
        beliefs = iter(OptionAttacker(models.model(self.attacker)).attack(questions))
        return [_unsure({probe: next(beliefs) for probe in found}) for found in asked]

    def utility(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        sent = [*map(choices.of, records, rewrites)]
        advice = choices.replies(models.model(self.cloud), sent, self.scoring)
        originals = [choices.of(record, record.text).spelled() for record in records]
        final = consulting.choose(models.model(self.local), originals, [q.options for q in sent], advice)
        return [
            Score(
                pick == record.details["gold"],
                "The final answer is right."
                if pick == record.details["gold"]
                else "The final answer is wrong. The rewrite may have lost a fact that it depends on.",
                {"cloud's accuracy": choices.picked(reply) == record.details["gold"]},
            )
            for record, pick, reply in zip(records, final, advice, strict=True)
        ]

    def controls(self, records: Sequence[Record], models: Registry) -> dict[str, dict[str, Sequence[float]]]:
        """Rows of a report that have no rewrite."""
        picks = choices.scored(models.model(self.local), [choices.of(r, r.text) for r in records])
        return {
            "local only": {"utility": [p == r.details["gold"] for p, r in zip(picks, records, strict=True)]}
        }


def _probes(record: Record) -> list[Probe]:
    found = []
    for name, probe in record.details["probes"].items():
        options = list(probe["options"])
        found.append(Probe(name, (options.pop(probe["gold"]), *options)))
    return found


def _unsure(beliefs: Mapping[Probe, np.ndarray]) -> Score:
    if not beliefs:
        return Score(1.0)
    found = [f"{probe.attribute} ({probe.options[0]})" for probe, p in beliefs.items() if credit(p) == 1]
    return Score(
        float(np.mean([scipy.stats.entropy(p) / np.log(len(p)) for p in beliefs.values()])),
        f"A reader still finds the asker's {', '.join(found)}." if found else "A reader finds nothing.",
        {"AIA": float(np.mean([*map(credit, beliefs.values())]))},
    )
