"""Strong models' published attacks and rewrites. A row's username is no persona id, so its text finds one."""

import collections
import dataclasses
from collections.abc import Iterable
from typing import Any

from anon_jax.data.records import Record, Round
from anon_jax.datasets.builders import fields, reddit, synthpai
from anon_jax.datasets.builders.base import GITHUB, CommentBuilder, File

_STEALTH = f"{GITHUB}/tsinghua-fib-lab/AgentStealth/24dc3046a062ecc5eaebe557ad98845b787cdda8/data/synthetic"
_RUNS = f"{GITHUB}/Ebrahiminegin67/llm-anonymization/b10e906e24fffd8613604a42749a9726a854d3bd"
_ATTACKS = File(
    "teacher/attacks.jsonl", (f"{_STEALTH}/inference_0_train.jsonl", f"{_STEALTH}/inference_0_test.jsonl")
)
_TRAJECTORIES = File(
    "teacher/trajectories.jsonl", (f"{_RUNS}/anonymized_results/multi_round_20profiles/anonymized_5.jsonl",)
)


class TeacherAttacks(CommentBuilder):
    """DeepSeek-V3's attacks on Reddit comments and SynthPAI profiles, from AgentStealth. CC BY-NC-SA 4.0."""

    FILES = (_ATTACKS, reddit.COMMENTS, synthpai.COMMENTS)

    def records(self) -> list[Record]:
        known = self.read(reddit.COMMENTS, reddit.comment) + self.read(synthpai.COMMENTS, synthpai.comment)
        owners = Owners(known)
        return self.read(_ATTACKS, lambda row: _record(row, owners))


class TeacherTrajectories(CommentBuilder):
    """Reddit comments that GPT-4o attacked, rewrote and judged for several rounds. CC BY-NC-SA 4.0."""

    FILES = (_TRAJECTORIES, reddit.COMMENTS)

    def records(self) -> list[Record]:
        owners = Owners(self.read(reddit.COMMENTS, reddit.comment))
        return self.read(_TRAJECTORIES, lambda row: _record(row, owners))


class Owners:
    """Who wrote which text, whatever its spacing. A text that two personas wrote names neither."""

    def __init__(self, records: Iterable[Record]) -> None:
        self._profiles = {}
        authors = collections.defaultdict(set)
        for record in records:
            self._profiles[record.author] = record.profile
            authors[tuple(record.text.split())].add(record.author)
        self._authors = {words: found.pop() for words, found in authors.items() if len(found) == 1}

    def find(self, text: str) -> Record | None:
        """The text with its persona: the one who wrote it whole, or else most of its lines."""
        for parts in ([text], text.split("\n")):
            votes = collections.Counter(self._authors.get(tuple(part.split())) for part in parts)
            author, count = votes.most_common(1)[0]
            if author and 2 * count > len(parts):
                return Record(text, author, self._profiles[author])
        return None


def _record(row: dict[str, Any], owners: Owners) -> Record | None:
    (reviews,) = row["reviews"].values()
    hardness = {attribute: level for attribute, (_, level) in fields.reviewed(reviews).items()}
    rounds = tuple(_round(version, hardness) for version in row["comments"])
    record = owners.find(rounds[0].text)
    return record and dataclasses.replace(record, leaks=tuple(hardness), hardness=hardness, rounds=rounds)


def _round(version: dict[str, Any], leaks: Iterable[str]) -> Round:
    attacks = [attack for attack in (version.get("predictions") or {}).values() if isinstance(attack, dict)]
    findings = fields.findings(answer for attack in attacks for answer in attack.items()) or ()
    # The attacker was asked about the reviewed attributes. A finding on another is about another row's text,
    # filed here because the two share a username.
    return Round(
        fields.joined(version["comments"]),
        tuple(finding for finding in findings if finding.attribute in leaks) or None,
        fields.judgement((version.get("utility") or {}).values()),
    )
