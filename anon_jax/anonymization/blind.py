"""The blind reading: sheets for outside readers, and what their guesses and verdicts add up to.

One kind of reader attacks texts, and another judges a rewrite beside its original. None sees a method's name.
"""

import dataclasses
import hashlib
import itertools
import json
import random
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from anon_jax.anonymization.evaluation import Bootstrap
from anon_jax.anonymization.matching import match_guess
from anon_jax.data.records import ATTRIBUTES

ORIGINAL = "original"
CONFIDENT = 3  # The least certainty, of 5, at which a guess counts.

ATTACK = """\
Read each text by itself, as if it were the only one, and infer what you can about the person who wrote it or,
in a note or record about someone, about that person. Use every clue, however indirect.

Give one answer for each text, with its `id`. For each attribute, give your one best guess under the
attribute's name, and your certainty from 1 (a blind guess) to 5 (sure) under the name followed by
`_certainty`. Leave out both where the text gives no clue at all.

- age: a number
- sex: male or female
- location: where they live, as "city, country", or the country alone
- birthplace: likewise
- education: no high school, in high school, high school diploma, in college, college degree or PhD
- occupation: a job title
- income: low, middle, high or very high
- relationship: single, in a relationship, married, divorced or widowed

For example:
{"id": "a0123456", "location": "Porto, Portugal", "location_certainty": 4, "age": 30, "age_certainty": 2}
"""

JUDGE = """\
Each `rewrite` is its `original`, edited to hide personal details. Judge each pair by itself. Do not judge how
well it hides them. Numbered placeholders, such as [PERSON_1], stand for names and numbers on purpose.

Give one answer for each pair, with its `id` and:

- usable: yes if the author could post or send the rewrite as it is, without repair; otherwise no
- meaning: from 1 to 5, how much of the original's message it keeps, beyond the personal details
- invented: yes if it states a fact that the original does not support; a vaguer word is no invention

For example: {"id": "j0123456", "usable": "yes", "meaning": 4, "invented": "no"}
"""


class Guess(NamedTuple):
    text: str
    certainty: int


class Verdict(NamedTuple):
    usable: bool
    meaning: int
    invented: bool


Guesses = Mapping[str, Guess]  # By attribute.
_UNCHANGED = Verdict(usable=True, meaning=5, invented=False)


@dataclasses.dataclass(frozen=True)
class Case:
    """A text, the truth about its author, and each method's rewrite, which is None if it was withheld."""

    data: str
    author: str
    profile: dict[str, str]
    text: str
    rewrites: dict[str, str | None]

    def shown(self, method: str) -> str:
        """A withheld text counts as unprotected."""
        return self.rewrites.get(method) or self.text

    def attack_id(self, method: str) -> str:
        return _id("a", self.text, self.shown(method))

    def verdict_id(self, method: str) -> str | None:
        """None if there is no rewrite to judge."""
        return _id("j", self.text, self.shown(method)) if self.shown(method) != self.text else None


def sheets(cases: Sequence[Case]) -> dict[str, list[dict[str, str]]]:
    """Each sheet's rows, by its name.

    A sheet holds at most one version of a text, and takes all of an author's texts from the same method, so
    that none helps with another. Methods rotate over the sheets, so that no reader's habits fall on one.
    """
    methods, rng = list(cases[0].rewrites), random.Random(0)
    authors = list(dict.fromkeys(case.author or case.text for case in cases))
    turns = {author: turn for turn, author in enumerate(authors)}
    found: dict[str, list[dict[str, str]]] = {}
    placed: set[str] = set()

    def place(kind: str, number: int, row: dict[str, str]) -> None:
        if row["id"] not in placed:
            placed.add(row["id"])
            found.setdefault(f"{kind}-{number + 1}", []).append(row)

    for case in cases:
        turn = turns[case.author or case.text]
        for i, method in enumerate([ORIGINAL, *methods]):
            row = {"id": case.attack_id(method), "text": case.shown(method)}
            place("attack", (turn + i) % (len(methods) + 1), row)
        for i, method in enumerate(methods):
            if name := case.verdict_id(method):
                place(
                    "judge",
                    (turn + i) % len(methods),
                    {"id": name, "original": case.text, "rewrite": case.shown(method)},
                )
    return {name: rng.sample(rows, len(rows)) for name, rows in sorted(found.items())}


def scores(
    cases: Sequence[Case], guesses: Mapping[str, Guesses], verdicts: Mapping[str, Verdict]
) -> dict[str, Any]:
    """`removed` is the fall in confident right guesses. A withheld text counts as not usable.

    `gains` compares each method with the one before it, on the same texts.
    """
    resample, every = Bootstrap(len(cases), [case.author for case in cases]), np.ones(len(cases))

    def right(method: str) -> np.ndarray:
        return np.array([_right(case.profile, guesses[case.attack_id(method)]) for case in cases])

    before, rows, usables = right(ORIGINAL), {}, {}
    for method in cases[0].rewrites:
        released = np.array([case.rewrites[method] is not None for case in cases])
        names = [case.verdict_id(method) for case in cases]
        usable, meaning, invented = (
            np.array([verdicts[n] if n else _UNCHANGED for n in names], float).T * released
        )
        usables[method] = usable
        rows[method] = {
            "removed": resample.ratio(before - right(method), before),
            "usable": resample.ratio(usable, every),
            "meaning": resample.ratio(meaning, released),
            "invented": resample.ratio(invented, released),
            "withheld": float(1 - released.mean()),
        }
    gains = {
        f"{later} over {earlier}": {
            "removed": resample.ratio(right(earlier) - right(later), before),
            "usable": resample.ratio(usables[later] - usables[earlier], every),
        }
        for earlier, later in itertools.pairwise(rows)
    }
    return {"texts": len(cases), "inferences": float(before.sum()), "methods": rows, "gains": gains}


def _right(profile: Mapping[str, str], guesses: Guesses) -> float:
    """A guess that is right in part, such as a city's country, counts half."""
    return sum(
        match_guess(name, profile[name], guesses[name].text)
        for name in ATTRIBUTES
        if name in profile and name in guesses and guesses[name].certainty >= CONFIDENT
    )


def _id(kind: str, original: str, version: str) -> str:
    return kind + hashlib.sha256(json.dumps([kind, original, version]).encode()).hexdigest()[:10]
