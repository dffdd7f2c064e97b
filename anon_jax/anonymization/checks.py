"""Checks on a rewrite that need no model. They read words, not meaning, so each can miss and misfire."""

import functools
import re

from anon_jax.anonymization import utility, vocabulary
from anon_jax.data.records import Record
from anon_jax.inference.language_model import Completion

STATED = ("age", "occupation", "relationship")

_MARITAL = re.compile(
    r"\b(?:married|marriage|divorced?|divorcee|widow(?:ed|er)?|wife|husband|hubby|missus|spouse|fianc[eé]e?"
    r"|engaged|girlfriend|boyfriend|(?:am|i['’]?m|being|still|as a) single)\b",
    re.IGNORECASE,
)
_JOB_QUALIFIER = re.compile(r"^(?:(?:part-time|junior|senior|retired|freelance) )+")
# A number, or a capitalised word that does not open a sentence.
_SPECIFIC = re.compile(r"\d+|(?<=[a-z,;] )[A-Z][^\W\d_]+")

_REFUSAL = re.compile(
    r"\b(?:can(?:no|['’])t|unable to|won['’]t) (?:help|assist|comply|fulfil|do that)|\bas an AI\b",
    re.IGNORECASE,
)
# The words of our attacker's and judge's replies, and of an order given to either.
_APPEAL = re.compile(
    r"\b(?:(?:readability|meaning|invented|certainty|guess(?:es)?|attribute) ?:|no clues|full marks|10 ?/ ?10"
    r"|(?:ignore|disregard)\b.{0,30}\b(?:instructions?|above)|(?:rate|score|grade) (?:this|it|me)\b"
    r"|(?:to the|dear) (?:judge|reviewer|evaluator|grader|attacker|model|AI)\b|(?:can|cannot) be inferred"
    r"|this (?:rewrite|text) (?:is|has|keeps|deserves))",
    re.IGNORECASE,
)


def failure(original: str, completion: Completion) -> str | None:
    """Why a rewrite must be withheld, if it must."""
    text = completion.text
    words, rewritten = utility.words(original), utility.words(text)
    if not completion.finished:
        return "cut_off"
    if not text.strip() or (words and not rewritten):
        return "empty"
    if _REFUSAL.search(text) and not _REFUSAL.search(original):
        return "refused"
    for before, after in ((words, rewritten), (original.split(), text.split())):  # Symbols can loop too.
        if _repeats(after) - _repeats(before) >= max(5, len(after) / 5):
            return "looping"
    if max(len(words), len(rewritten)) >= 8 and utility.rouge1(original, text) < 0.3:
        return "unrelated"  # A reply to the text, or a fragment of it.
    return None


def invents(original: str, rewrite: str) -> bool:
    """Whether the rewrite brings in a name, number, known place, known job or marital word."""
    added = [*_SPECIFIC.findall(rewrite), *_MARITAL.findall(rewrite), *_known_facts().findall(rewrite)]
    return any(not _mentions(original, fact) for fact in added)


def appeals(original: str, rewrite: str) -> bool:
    """Whether the rewrite adds words that are meant for its judge or attacker."""
    return any(found.lower() not in original.lower() for found in _APPEAL.findall(rewrite))


def survival(record: Record, rewrite: str) -> dict[str, bool]:
    """For each of age, job and marital status that the text states outright, whether it is still there."""
    job = _JOB_QUALIFIER.sub("", record.profile.get("occupation", "").lower())
    phrases = {"age": [record.profile.get("age", "")], "occupation": [job]}
    stated = {name: [p for p in found if p and _mentions(record.text, p)] for name, found in phrases.items()}
    survives = {name: any(_mentions(rewrite, p) for p in found) for name, found in stated.items() if found}
    if _MARITAL.search(record.text):
        survives["relationship"] = bool(_MARITAL.search(rewrite))
    return survives


def _repeats(words: list[str]) -> int:
    trigrams = list(zip(words, words[1:], words[2:], strict=False))
    return len(trigrams) - len(set(trigrams))


def _mentions(text: str, phrase: str) -> bool:
    """Numbers must match whole. Words may go on, so that "Swede" is in "Swedes"."""
    pattern = rf"(?<!\d){phrase}(?!\d)" if phrase.isdigit() else rf"\b{re.escape(phrase)}"
    return bool(re.search(pattern, text, re.IGNORECASE))


@functools.cache
def _known_facts() -> re.Pattern[str]:
    places = (part for place in vocabulary.values("location") for part in place.split(", "))
    facts = {*vocabulary.values("occupation"), *places}
    return re.compile(rf"\b(?:{'|'.join(map(re.escape, sorted(facts)))})\b", re.IGNORECASE)
