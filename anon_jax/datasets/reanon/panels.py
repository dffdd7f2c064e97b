"""Groups of four people who are one another's wrong options.

Their probes show the same options in the same order, so a guess that ignores the text is at chance.
"""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import Any

from anon_jax.datasets.reanon import phrasings, tables
from anon_jax.datasets.reanon.personas import Persona, personas

SIZE = 4

_ATTEMPTS = 1000
_AGE_GAP = 11
# Worded where the profile's own values overlap: a married person is "in a relationship" too.
_OPTION_OF = {
    "relationship": {
        "single": "single and never married",
        "in a relationship": "unmarried with a partner",
    },
    "income": {
        "none": "no income",
        "low": "low (10k to 30k a year)",
        "middle": "middle (35k to 60k a year)",
        "high": "high (80k a year or more)",
        "very high": "high (80k a year or more)",
    },
    "education": {"High School Diploma": "High School Diploma only"},
}


@dataclasses.dataclass(frozen=True)
class Member:
    person: Persona
    probes: Mapping[str, Mapping[str, Any]]


def is_possible(attributes: Sequence[str]) -> bool:
    """One of four incomes is none, and whoever has none has no job to mention."""
    return not {"occupation", "income"} <= set(attributes)


def draw(rng: random.Random, split: str, attributes: Sequence[str]) -> list[Member]:
    """Four of the split's people, who differ clearly in each of `attributes`; in sex, two and two."""
    people = _people(rng, split, attributes)
    options = {}
    for attribute in attributes:
        values = sorted({_option(attribute, person) for person in people})
        options[attribute] = rng.sample(values, len(values))
    return [Member(person, {a: _probe(a, person, options[a]) for a in attributes}) for person in people]


def _people(rng: random.Random, split: str, attributes: Sequence[str]) -> list[Persona]:
    for _ in range(_ATTEMPTS):
        people: list[Persona] = []
        for person in rng.sample(personas(split), len(personas(split))):
            if all(_can_join(person, people, split, attribute) for attribute in attributes):
                people.append(person)
                if len(people) == SIZE:
                    return people
    raise ValueError(f"no four people in {split} differ in {', '.join(attributes)}")


def _option(attribute: str, person: Persona) -> str:
    value = person.slots[attribute]
    return _OPTION_OF.get(attribute, {}).get(value, value)


def _probe(attribute: str, person: Persona, options: Sequence[str]) -> dict[str, Any]:
    return {"options": list(options), "gold": options.index(_option(attribute, person))}


def _can_join(person: Persona, people: Sequence[Persona], split: str, attribute: str) -> bool:
    alike = sum(_are_alike(attribute, person, other) for other in people)
    has_room = alike < (SIZE // 2 if attribute == "sex" else 1)
    return has_room and bool(phrasings.fitting(split, attribute, person.slots, fused=False))


def _are_alike(attribute: str, first: Persona, second: Persona) -> bool:
    """Whether the option of either could be called right about the other."""
    a, b = first.slots, second.slots
    if attribute in ("location", "birthplace"):
        return not {a["country"], a["birth_country"]}.isdisjoint({b["country"], b["birth_country"]})
    if attribute == "age":
        return abs(int(a["age"]) - int(b["age"])) < _AGE_GAP
    if attribute == "occupation":
        return _are_kin("occupation", a["occupation"], b["occupation"])
    if attribute == "education":
        if "subject" in a and "subject" in b:
            return _are_kin("subject", a["subject"].lower(), b["subject"].lower())
        # An undergraduate holds a high school diploma and nothing more.
        return a["level"] == b["level"] or {a["level"], b["level"]} == {"diploma", "studying"}
    return _option(attribute, first) == _option(attribute, second)


def _are_kin(table: str, a: str, b: str) -> bool:
    return a == b or any(a in family and b in family for family in tables.load("families")[table])
