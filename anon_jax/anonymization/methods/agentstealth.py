"""AgentStealth's workflow: adversarial feedback with contrastive insights and utility-aware control."""

import dataclasses
import itertools
import re
from collections.abc import Sequence

from anon_jax.anonymization import trajectories, utility
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import Trajectory
from anon_jax.anonymization.methods.feedback import Feedback, Path
from anon_jax.data.records import Record, Round
from anon_jax.errors import require
from anon_jax.inference.language_model import among

Rule = tuple[str, int]  # Its text and its score.

_REFLECT = (
    "You keep a short list of rules for rewriting a text so that a reader cannot infer its author's {}."
    " You are shown the list, and rewrites that failed or succeeded. Work out what made the difference, then"
    " change the list with up to four lines in these forms, and write nothing else:\n"
    "ADD: a new rule\nEDIT 2: better wording for rule 2\nUPVOTE 1\nDOWNVOTE 3\n"
    "A rule is one general sentence, and names no person, place or detail from these texts."
)
_OPERATION = re.compile(r"^[\W\d]*(ADD|EDIT|UPVOTE|DOWNVOTE)[* ]*(\d{0,3})[*: ]*(.*)$", re.M)


@dataclasses.dataclass(frozen=True)
class AgentStealth(Feedback):
    rounds: int = 5  # Of attack and rewriting.
    batch: int = 10  # Texts between two edits of the rules.
    rules: int = 5  # Kept for each attribute. 0 turns insights off.
    examples: int = 0  # Raw cases of failure and success to show for each attribute.
    utility_drop: float = 0.075  # A round that loses more is followed by a warning. 1 never warns.
    adaptive: bool = False  # Scale that by the attacker's certainty on the original, over 3.
    memory: str = ""  # The teach stage, or its folder, whose rules and examples to use.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.batch > 0, "batch must be positive")
        require(min(self.rules, self.examples, self.utility_drop) >= 0, "no setting may be negative")

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        if not context.is_training:
            return super().run(records, context)
        results: list[Trajectory] = []
        for start in range(0, len(records), self.batch):
            batch = records[start : start + self.batch]
            with among(range(start, len(records))):
                results += super().run(batch, context)
            self._learn(batch, results[start:], context)
        return results

    def advise(self, records: Sequence[Record], paths: Sequence[Path], context: Context) -> list[str | None]:
        notes = []
        for record, path, findings in zip(
            records, paths, super().advise(records, paths, context), strict=True
        ):
            learned = [context.memory.get(name, {}) for name in self.asked(record, context)]
            rules = [f"- {rule}" for found in learned for rule, _ in found.get("rules", [])[: self.rules]]
            cases = [case for found in learned for case in found.get("cases", [])[: self.examples]]
            parts = [
                "Rules that have worked:" if rules else "",
                *rules,
                *cases,
                findings,
                self._warning(path),
            ]
            notes.append("\n".join(filter(None, parts)))
        return list(notes)

    def _warning(self, path: Path) -> str:
        original, certainties = path[0].text, [finding.certainty for finding in path[0].findings or ()]
        allowed = self.utility_drop * (max(certainties, default=3) / 3 if self.adaptive else 1)
        before, after = (utility.overlap(original, r.text) for r in (path[max(0, len(path) - 2)], path[-1]))
        if before - after <= allowed:
            return ""
        scores = ", ".join(f"{name} {f(original, path[-1].text):.2f}" for name, f in utility.METRICS.items())
        return f"The last edit lost too much ({scores}). Edit lightly, close to the original:\n{original}"

    def _learn(self, records: Sequence[Record], results: Sequence[Trajectory], context: Context) -> None:
        for name in context.attributes:
            cases = [c for r, t in zip(records, results, strict=True) for c in contrasts(r, t.rounds, name)]
            if not cases:
                continue
            learned = context.memory.setdefault(name, {"rules": [], "cases": []})
            learned["cases"] = [*cases, *learned["cases"]][: self.examples]
            if self.rules:
                listed = [f"{i}. {rule}" for i, (rule, _) in enumerate(learned["rules"], 1)] or ["(none yet)"]
                shown = "\n\n".join(["Rules:\n" + "\n".join(listed), *cases[: self.batch]])
                asked = [
                    {"role": "system", "content": _REFLECT.format(name)},
                    {"role": "user", "content": shown},
                ]
                (reply,) = context.model(self.model).generate([asked], max_new_tokens=300)
                learned["rules"] = edited(learned["rules"], reply.text if reply.finished else "", self.rules)


def contrasts(record: Record, rounds: Sequence[Round], name: str) -> list[str]:
    """If the original gave `name` away: each failed round beside the first success, or that success alone."""
    attacked = [r for r in rounds if r.findings is not None and name in record.leaks]
    failed = list(
        itertools.takewhile(lambda r: trajectories.rank(record, r.findings or (), name) == 0, attacked)
    )
    if not failed or failed[0] is not rounds[0] or len(failed) == len(attacked):
        return []
    success = f"Succeeded: {attacked[len(failed)].text}"
    return [f"Failed: {r.text}\n{success}" for r in failed[1:]] or [f"Original: {record.text}\n{success}"]


def edited(rules: Sequence[Rule], reply: str, most: int) -> list[Rule]:
    """A new rule scores 2. An edit or an upvote adds 1, and a downvote takes 1. A rule at 0 is dropped."""
    numbered = {i: (text, score) for i, (text, score) in enumerate(rules, 1)}
    added: dict[str, int] = {}
    for operation, number, text in _OPERATION.findall(reply):
        if operation == "ADD":
            if text.strip() and all(text.strip() != old for old, _ in numbered.values()):
                added[text.strip()] = 2
        elif (index := int(number or 0)) in numbered:
            old, score = numbered[index]
            wording = text.strip() if operation == "EDIT" else ""
            numbered[index] = (wording or old, score + (-1 if operation == "DOWNVOTE" else 1))
    kept = [(text, score) for text, score in [*numbered.values(), *added.items()] if score > 0]
    return sorted(kept, key=lambda rule: -rule[1])[:most]
