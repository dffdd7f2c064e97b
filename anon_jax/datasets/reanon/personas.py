"""Invented people whose attributes fit together."""

import dataclasses
import functools
import random
from collections.abc import Mapping

from anon_jax.data.records import ATTRIBUTES
from anon_jax.datasets.reanon import tables

_COUNTS = {"train": 700, "validation": 120, "test": 150}
_PRESENT_YEAR = 2025
_YOUNGEST = {"dropout": 18, "diploma": 18, "studying": 18, "bachelors": 22, "masters": 25, "phd": 29}
_DEGREES = {
    "bachelors": ("Bachelors", "bachelor's"),
    "masters": ("Masters", "master's"),
    "phd": ("PhD", "PhD"),
}
_SALARIES = {"low": (14, 28), "middle": (36, 58), "high": (80, 140), "very high": (200, 450)}
_DECADES = {2: "twenties", 3: "thirties", 4: "forties", 5: "fifties", 6: "sixties", 7: "seventies"}
# The education levels found in a job, keyed by the least that it asks for. Repeats are weights.
_LEVELS = {
    "none": ("dropout", "dropout", "diploma", "diploma", "studying"),
    "diploma": ("diploma",),
    "studying": ("studying",),
    "bachelors": ("bachelors", "bachelors", "masters"),
    "masters": ("masters", "masters", "phd"),
    "phd": ("phd",),
    "any": ("dropout", "diploma", "bachelors", "masters"),
}


@dataclasses.dataclass(frozen=True)
class Persona:
    """An author. `slots` holds the eight attributes and every other fact that a phrasing can mention."""

    author: str
    slots: Mapping[str, str]

    @property
    def profile(self) -> dict[str, str]:
        return {attribute: self.slots[attribute] for attribute in ATTRIBUTES}


@functools.cache
def personas(split: str) -> tuple[Persona, ...]:
    rng = random.Random(f"personas-{split}")
    return tuple(Persona(f"builtin-{split}-{i}", _draw(rng)) for i in range(_COUNTS[split]))


def _draw(rng: random.Random) -> dict[str, str]:
    jobs = tables.rows("jobs")
    job = rng.choices(jobs, [int(job.get("weight", 1)) for job in jobs])[0]
    level = rng.choice(_LEVELS[job["requires"]])
    if job["occupation"] == "retired":
        age = rng.randint(63, 78)
    elif level == "studying":
        age = rng.randint(18, 25)
    else:
        age = int(rng.triangular(max(_YOUNGEST[level], 30 if job["pay"] == "very high" else 0), 66, 31))
    return {
        **_work(rng, job, age),
        **_education(rng, level, job),
        **_age(age),
        **_places(rng),
        **rng.choice(tables.rows("sexes")),
        "relationship": _relationship(rng, age),
    }


def _work(rng: random.Random, job: Mapping[str, str], age: int) -> dict[str, str]:
    slots = dict(job, income="middle" if job["pay"] == "high" and age < 27 else job["pay"])
    if "workplace" in job:
        slots["job"] = job["occupation"]
        slots["salary"] = f"{rng.randint(*_SALARIES[slots['income']])}k"
    return slots


def _education(rng: random.Random, level: str, job: Mapping[str, str]) -> dict[str, str]:
    if level in ("dropout", "diploma"):
        return {
            "level": level,
            "education": "High School Diploma" if level == "diploma" else "no high school diploma",
        }
    courses = tables.load("subjects")["courses"]
    subject = job.get("field") or rng.choice(list(courses))
    title, spoken = _DEGREES["bachelors" if level == "studying" else level]
    prefix = "studying towards a " if level == "studying" else ""
    return {
        "level": level,
        "education": f"{prefix}{title} in {subject.title()}",
        "degree": spoken,
        "subject": rng.choice((subject, subject, subject.title())),
        "course": courses[subject],
    }


def _age(age: int) -> dict[str, str]:
    slots = {
        "age": str(age),
        "next_age": str(age + 1),
        "birth_year": str(_PRESENT_YEAR - age),
        "teen_year": str(_PRESENT_YEAR - age + 15),
    }
    if age >= 20:
        part = "early" if age % 10 < 4 else "mid" if age % 10 < 7 else "late"
        slots["decade"] = f"{part} {_DECADES[age // 10]}"
    return slots


def _places(rng: random.Random) -> dict[str, str]:
    """The home city's slots, and the birth city's with the prefix `birth_`."""
    places = tables.rows("places")
    home = rng.choice(places)
    native = rng.random() < 0.35
    birth = home if native else rng.choice([place for place in places if place["country"] != home["country"]])
    return {
        **home,
        **{f"birth_{column}": cell for column, cell in birth.items()},
        "location": _place_name(home),
        "birthplace": _place_name(birth),
    }


def _place_name(place: Mapping[str, str]) -> str:
    return f"{place['city']}, {place['country'].removeprefix('the ')}"


def _relationship(rng: random.Random, age: int) -> str:
    weights = (1, 1, 0, 0) if age < 24 else (3, 3, 3, 1) if age < 35 else (2, 2, 4, 3)
    return rng.choices(("single", "in a relationship", "married", "divorced"), weights)[0]
