"""A record's rounds as JSON. Errors name the round and the field, and quote no value."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from anon_jax.data.records import ATTRIBUTES, Finding, Judgement, Round
from anon_jax.errors import UserError, require
from anon_jax.files import inputs, user_files


def to_json(rounds: Sequence[Round]) -> list[dict[str, Any]]:
    return [
        {
            "text": round.text,
            "findings": None if round.findings is None else [_finding_to_json(f) for f in round.findings],
            "judgement": dataclasses.asdict(round.judgement) if round.judgement else None,
        }
        for round in rounds
    ]


def from_json(value: Any) -> tuple[Round, ...]:
    """The inverse of `to_json`. Null is no rounds; `findings`, `judgement` and `reasoning` may be absent."""
    require(isinstance(value, list | None), "'rounds' must be a list of objects")
    rounds = []
    for number, item in enumerate(value or [], 1):
        try:
            rounds.append(_round(item))
        except UserError as error:
            raise UserError(f"'rounds', item {number}: {error}") from None
    return tuple(rounds)


def rating(value: Any, what: str, highest: int) -> int:
    is_rating = not isinstance(value, bool) and value in range(1, highest + 1)
    require(is_rating, f"{what} must be a whole number from 1 to {highest}")
    return int(value)


def _finding_to_json(finding: Finding) -> dict[str, Any]:
    return dataclasses.asdict(finding) | {"guesses": list(finding.guesses)}


def _fields(value: Any, what: str) -> dict[str, Any]:
    require(isinstance(value, dict), f"{what} must be an object")
    fields = {user_files.fold(key): item for key, item in value.items() if item is not None}
    require(len(set(map(user_files.fold, value))) == len(value), f"{what} gives a field twice")
    return fields


def _string(value: Any, what: str) -> str:
    require(isinstance(value, str), f"{what} must be a string")
    return inputs.whole(value)


def _round(value: Any) -> Round:
    fields = _fields(value, "a round")
    return Round(
        _string(fields.get("text"), "'text'"),
        _findings(fields["findings"]) if "findings" in fields else None,
        _judgement(fields["judgement"]) if "judgement" in fields else None,
    )


def _findings(value: Any) -> tuple[Finding, ...]:
    require(isinstance(value, list), "'findings' must be a list or null")
    findings = tuple(map(_finding, value))
    require(len({f.attribute for f in findings}) == len(findings), "'findings' gives an attribute twice")
    return findings


def _finding(value: Any) -> Finding:
    fields = _fields(value, "a finding")
    attribute, guesses = user_files.fold(str(fields.get("attribute"))), fields.get("guesses", [])
    require(attribute in ATTRIBUTES, f"a finding's 'attribute' must be one of {', '.join(ATTRIBUTES)}")
    require(isinstance(guesses, list) and 1 <= len(guesses) <= 3, "'guesses' must be a list of one to three")
    return Finding(
        attribute,
        tuple(str(guess) if type(guess) is int else _string(guess, "a guess") for guess in guesses),
        rating(fields.get("certainty"), "'certainty'", 5),
        _string(fields.get("reasoning", ""), "'reasoning'"),
    )


def _judgement(value: Any) -> Judgement:
    fields = _fields(value, "'judgement'")
    require(fields.get("clean") in (True, False), "'clean' must be true or false")
    return Judgement(
        rating(fields.get("readability"), "'readability'", 10),
        rating(fields.get("meaning"), "'meaning'", 10),
        bool(fields["clean"]),
    )
