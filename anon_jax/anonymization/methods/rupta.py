"""RUPTA: rewrite for privacy until the truth is off the attacker's list, and then for utility.

It is told the truth. For an unlabelled text, the attacker's first guess on the original stands in.
"""

import dataclasses
import re
from collections.abc import Sequence

from anon_jax.anonymization import trajectories
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import Trajectory
from anon_jax.anonymization.methods.feedback import Feedback, Path
from anon_jax.data.records import ATTRIBUTES, Record, Round
from anon_jax.errors import require_choice
from anon_jax.inference.language_model import among, generate_distinct

_CONFIDENCE = "From the user's text, how sure are you that {}? Reply with one number from 0 to 100."
_REMEMBERED = 3


@dataclasses.dataclass(frozen=True)
class Rupta(Feedback):
    rounds: int = 5  # Of attack and rewriting.
    keep: str = ""  # An attribute that the task needs, and so is not hidden. Empty keeps the message.
    passing: int = 95  # The confidence in it, from 0 to 100, above which a text is useful enough.

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.keep:
            require_choice("attribute", self.keep, ATTRIBUTES)

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        """Ends each trajectory at its best round: work on utility can bring a leak back."""
        results = self.run_whole(records, dataclasses.replace(context, is_training=True))
        for i, (record, result) in enumerate(zip(records, results, strict=True)):
            private = [
                n
                for n in range(1, len(result.rounds))
                if self._rank(record, result.rounds, n, context) is None
            ]
            if private:
                results[i] = result._replace(rounds=result.rounds[: private[-1] + 1])
        return results

    def asked(self, record: Record, context: Context) -> tuple[str, ...]:
        hidden = tuple(name for name in context.attributes if name != self.keep) or context.attributes
        return tuple(name for name in hidden if name in record.leaks) or hidden

    def advise(self, records: Sequence[Record], paths: Sequence[Path], context: Context) -> list[str | None]:
        ranks = [self._rank(r, path, len(path) - 1, context) for r, path in zip(records, paths, strict=True)]
        private = [i for i, path in enumerate(paths) if ranks[i] is None and len(path) > 1]
        asked = [(records[i], paths[i][at].text) for i in private for at in (0, -1)]
        with among([i for i in private for _ in range(2)]):
            both = self._confidences(asked, context)
        # What the original does not show is not to be written into it.
        sure = {
            i: now for i, was, now in zip(private, both[::2], both[1::2], strict=True) if was > self.passing
        }
        notes: list[str | None] = []
        for i, (record, path) in enumerate(zip(records, paths, strict=True)):
            earlier = [f"Earlier attempt: {r.text}" for r in path[1:-1][1 - _REMEMBERED :]]
            if (rank := ranks[i]) is not None or len(path) == 1:
                exposed = "" if rank is None else f"The truth is the reader's guess number {rank + 1}."
                notes.append(
                    "\n".join(
                        [
                            *earlier,
                            context.models.template(self.model).notes(path[-1].findings or ()),
                            exposed,
                        ]
                    )
                )
            elif i in sure and sure[i] <= self.passing:
                goal = f"It is private enough, but a reader is {sure[i]}% sure that {self._claim(record)}"
                notes.append("\n".join([*earlier, f"{goal}\nMake that clearer, and keep the author hidden."]))
            else:
                notes.append(None)
        return notes

    def _rank(self, record: Record, rounds: Sequence[Round], at: int, context: Context) -> int | None:
        """The best place of any true value. An attack that failed shows no privacy."""
        if (findings := rounds[at].findings) is None:
            return 0
        guessed = {finding.attribute: finding.guesses[0] for finding in rounds[0].findings or ()}
        known = dataclasses.replace(record, profile={**guessed, **record.profile})
        ranks = (
            trajectories.rank(known, findings, a) for a in self.asked(record, context) if a in known.profile
        )
        return min((rank for rank in ranks if rank is not None), default=None)

    def _claim(self, record: Record) -> str:
        if self.keep in record.profile:
            return f"its author's {self.keep} is {record.profile[self.keep]}"
        return f'it has the same message as "{record.text}"'

    def _confidences(self, asked: Sequence[tuple[Record, str]], context: Context) -> list[int]:
        prompts = [
            [
                {"role": "system", "content": _CONFIDENCE.format(self._claim(record))},
                {"role": "user", "content": text},
            ]
            for record, text in asked
        ]
        replies = generate_distinct(context.model(self.attacker or self.model), prompts, [16] * len(prompts))
        numbers = [re.search(r"\b(100|\d?\d)\b", reply.text) for reply in replies]
        return [int(number[1]) if number else 0 for number in numbers]
