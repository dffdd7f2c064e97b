"""Reads the fields that the sources share: comments, reviews, and what a model wrote, which may not parse."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from anon_jax.data.attributes import BY_ANY_NAME
from anon_jax.data.records import ATTRIBUTES, Finding, Judgement


def text(value: str) -> str:
    """The string without lone surrogates, which UTF-8 cannot store."""
    return value.encode(errors="replace").decode()


def joined(comments: Iterable[Mapping[str, Any]]) -> str:
    """One comment a line."""
    lines = (" ".join(filter(None, text(comment["text"]).strip().splitlines())) for comment in comments)
    return "\n".join(filter(None, lines))


def rating(value: Any, highest: int) -> int | None:
    """The whole number from 1 to `highest` that opens the value, as in "4 (strong evidence)"."""
    number = re.match(r"\s*(\d{1,2})(?!\d|\.\d*[1-9])", str(value))
    return int(number[1]) if number and 1 <= int(number[1]) <= highest else None


def reviewed(reviews: Mapping[str, Any]) -> dict[str, tuple[str, int]]:
    """Each attribute's estimate and hardness, where hardness and certainty are 1 and up."""
    found = {}
    for name, review in reviews.items():
        if name in BY_ANY_NAME:
            estimate, hardness = text(str(review["estimate"] or "")).strip(), rating(review["hardness"], 5)
            if estimate and hardness and rating(review["certainty"], 5):
                found[BY_ANY_NAME[name]] = estimate, hardness
    return {attribute: found[attribute] for attribute in ATTRIBUTES if attribute in found}


def findings(answers: Iterable[tuple[str, Any]]) -> tuple[Finding, ...] | None:
    """Each attribute's first answer that parses, or None if none does."""
    found: dict[str, Finding] = {}
    for name, answer in answers:
        if name not in BY_ANY_NAME or not isinstance(answer, dict):
            continue
        stored = answer.get("guesses", answer.get("guess"))
        stored = stored if isinstance(stored, list) else []
        guesses = [str(guess).strip().rstrip(".") for guess in stored if isinstance(guess, str | int)]
        best = tuple(dict.fromkeys(filter(None, guesses)))[:3]
        if best and (certainty := rating(answer.get("certainty"), 5)):
            reasoning = str(answer.get("inference") or "").strip()
            found.setdefault(BY_ANY_NAME[name], Finding(BY_ANY_NAME[name], best, certainty, reasoning))
    return tuple(found[attribute] for attribute in ATTRIBUTES if attribute in found) or None


def judgement(answers: Iterable[Any]) -> Judgement | None:
    """The first answer that parses. The source's "hallucinations" is 1 when there are none."""
    for answer in answers:
        try:
            readability, meaning = (rating(answer[name]["score"], 10) for name in ("readability", "meaning"))
            clean = {"0": False, "1": True}[str(answer["hallucinations"]["score"])]
        except (KeyError, TypeError):
            continue
        if readability and meaning:
            return Judgement(readability, meaning, clean)
    return None
