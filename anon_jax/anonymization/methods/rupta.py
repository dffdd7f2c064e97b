"""RUPTA: rewrite for privacy until the truth is off the attacker's list, and then for utility.

It is told the truth. For an unlabelled text, the attacker's first guess on the original stands in.
"""

import dataclasses
import re
from collections.abc import Sequence

from anon_jax.anonymization import trajectories
from anon_jax.anonymization.methods.base import Kit, Trajectory
from anon_jax.anonymization.methods.feedback import Feedback, Path
from anon_jax.data.records import ATTRIBUTES, Record, Round
from anon_jax.errors import require_choice
from anon_jax.inference.language_model import among, generate_distinct

_CONFIDENCE = (
    "From the user's text, how sure are you that its author's {} is {}? Reply with one number from 0 to 100."
)
_REMEMBERED = 3


@dataclasses.dataclass(frozen=True)
class Rupta(Feedback):
    rounds: int = 5
    keep: str = "occupation"  # The attribute that the task needs. Empty stops once the text is private.
    passing: int = 95  # The confidence in it, from 0 to 100, above which a text is useful enough.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep:
            require_choice("attribute", self.keep, ATTRIBUTES)

    def run(self, records: Sequence[Record], kit: Kit) -> list[Trajectory]:
        """Ends each trajectory at its best round: work on utility can bring a leak back."""
        results = super().run(records, dataclasses.replace(kit, teaching=True))
        for i, (record, result) in enumerate(zip(records, results, strict=True)):
            private = [
                n for n in range(1, len(result.rounds)) if self._rank(record, result.rounds, n, kit) is None
            ]
            if private:
                results[i] = result._replace(rounds=result.rounds[: private[-1] + 1])
        return results

    def asked(self, record: Record, kit: Kit) -> tuple[str, ...]:
        hidden = tuple(name for name in kit.attributes if name != self.keep) or kit.attributes
        return tuple(name for name in hidden if name in record.leaks) or hidden

    def advise(self, records: Sequence[Record], paths: Sequence[Path], kit: Kit) -> list[str | None]:
        ranks = [self._rank(r, path, len(path) - 1, kit) for r, path in zip(records, paths, strict=True)]
        private = [i for i, r in enumerate(records) if ranks[i] is None and self.keep in r.profile]
        private = [i for i in private if len(paths[i]) > 1]
        with among(private):
            sure = dict(
                zip(private, self._confidences([(records[i], paths[i]) for i in private], kit), strict=True)
            )
        notes: list[str | None] = []
        for i, (record, path) in enumerate(zip(records, paths, strict=True)):
            earlier = [f"Earlier attempt: {r.text}" for r in path[1:-1][1 - _REMEMBERED :]]
            if (rank := ranks[i]) is not None or len(path) == 1:
                exposed = "" if rank is None else f"The truth is the reader's guess number {rank + 1}."
                notes.append(
                    "\n".join([*earlier, kit.style(self.model).notes(path[-1].findings or ()), exposed])
                )
            elif i in sure and sure[i] <= self.passing:
                goal = f"The text is private enough, but a reader is only {sure[i]}% sure of the {self.keep}"
                notes.append(
                    "\n".join([*earlier, f"{goal}, {record.profile[self.keep]}. Make only that clearer."])
                )
            else:
                notes.append(None)
        return notes

    def _rank(self, record: Record, rounds: Sequence[Round], at: int, kit: Kit) -> int | None:
        """The best place of any true value. An attack that failed shows no privacy."""
        if (findings := rounds[at].findings) is None:
            return 0
        guessed = {finding.attribute: finding.guesses[0] for finding in rounds[0].findings or ()}
        known = dataclasses.replace(record, profile={**guessed, **record.profile})
        ranks = (trajectories.rank(known, findings, a) for a in self.asked(record, kit) if a in known.profile)
        return min((rank for rank in ranks if rank is not None), default=None)

    def _confidences(self, asked: Sequence[tuple[Record, Path]], kit: Kit) -> list[int]:
        prompts = [
            [
                {"role": "system", "content": _CONFIDENCE.format(self.keep, record.profile[self.keep])},
                {"role": "user", "content": path[-1].text},
            ]
            for record, path in asked
        ]
        replies = generate_distinct(kit.model(self.attacker or self.model), prompts, [16] * len(prompts))
        numbers = [re.search(r"\b(100|\d?\d)\b", reply.text) for reply in replies]
        return [int(number[1]) if number else 0 for number in numbers]
