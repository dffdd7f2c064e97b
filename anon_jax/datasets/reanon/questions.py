"""Cuts a question into sentences, and finds the part of it without which it cannot be answered."""

import collections
import dataclasses
import re
from collections.abc import Callable, Sequence

from anon_jax.data.records import Record

_TITLES = ("Mr", "Mrs", "Ms", "Dr", "St", "Mt", "Jr", "vs", "No", "[A-Z]")
_BOUNDARY = re.compile("".join(rf"(?<!\b{title}\.)" for title in _TITLES) + r"(?<=[.?!])\s+(?=[A-Z])")
_FIRST_PERSON = re.compile(r"\b(I|me|[Mm]y|[Ww]e|[Oo]ur)\b")
_NAMES_A_POSITION = re.compile(r"^[A-E]$|^(Both )?[A-E],? (and|or|&) [A-E]\b|(?i:of the above)")
_NOT_AFTER_THAT = re.compile(
    r"(And|But|So|Then|However|Also|Additionally|Finally|Meanwhile|Now|Next|Suppose|Assume|Calculate|Find)\b"
)
_POINTS_BACK = re.compile(r"\b(this|these|his|her|the patient|diagnosis|next (best )?step)\b", re.IGNORECASE)
NUMBER = re.compile(r"\d+(?:[.,/]\d+)*")
_PATIENT = re.compile(r"\b(old|patient|man|woman|boy|girl|infant|newborn)\b")
_MAX_CASE_WORDS = 100


@dataclasses.dataclass(frozen=True)
class Fact:
    """A question's sentences from `start` up to `end`, as the `text` that a cue sentence carries."""

    start: int
    end: int
    text: str
    form: str  # "statement", "question", or "stem" for a sentence that a choice completes.


def is_usable(question: Record) -> bool:
    """Whether no cue can contradict the question, and its choices can be put in any order."""
    return not _FIRST_PERSON.search(question.text) and not any(
        _NAMES_A_POSITION.search(choice) for choice in question.details["choices"]
    )


def sentences(text: str) -> list[str]:
    """The text in pieces that join back into it, each with the space that follows it."""
    starts = [0, *(boundary.end() for boundary in _BOUNDARY.finditer(text))]
    return [text[start:end] for start, end in zip(starts, [*starts[1:], len(text)], strict=True)]


def is_finished(sentence: str) -> bool:
    return sentence.rstrip('"” \n').endswith((".", "?", "!"))


def last_sentence(text: str) -> Fact:
    """The sentence that asks, which every question needs."""
    parts = sentences(text)
    form = "question" if is_finished(parts[-1]) else "stem"
    return Fact(len(parts) - 1, len(parts), parts[-1].rstrip(":,"), form)


def facts(name: str, texts: Sequence[str]) -> list[Fact | None]:
    """What each question of the set `name` cannot do without, where its shape makes that plain."""
    find = {"gsm8k": _quantity, "medqa": _case}.get(name, _only_sentence)
    clause = _clause_maker(texts)
    return [find(text, clause) for text in texts]


def _quantity(text: str, clause: Callable[[str, str], str]) -> Fact | None:
    """The statement with the most numbers that appear nowhere else."""
    parts = sentences(text)
    numbers = [set(NUMBER.findall(part)) for part in parts]
    counts = collections.Counter(number for found in numbers for number in found)
    own = {
        i: sum(counts[number] == 1 for number in numbers[i])
        for i, part in enumerate(parts[:-1])
        if part.rstrip().endswith(".") and not _NOT_AFTER_THAT.match(part)
    }
    if not any(own.values()):
        return None
    best = max(own, key=own.__getitem__)
    return Fact(best, best + 1, clause(parts[best], text), "statement")


def _case(text: str, clause: Callable[[str, str], str]) -> Fact | None:
    """All of a short case history, since any one of its findings can usually be spared."""
    *findings, asking = sentences(text)
    is_plain = "\n" not in text and all(part.rstrip().endswith(".") for part in findings)
    is_case = findings and _PATIENT.search(findings[0]) and _POINTS_BACK.search(asking)
    if not (is_case and is_plain and len(text.split()) <= _MAX_CASE_WORDS):
        return None
    return Fact(0, len(findings), "; ".join(clause(part, text) for part in findings), "statement")


def _only_sentence(text: str, clause: Callable[[str, str], str]) -> Fact | None:
    """A question of one sentence. In a longer one, the opening is often mere background."""
    return last_sentence(text) if len(sentences(text)) == 1 and '"' not in text else None


def _clause_maker(texts: Sequence[str]) -> Callable[[str, str], str]:
    """Turns a question's sentence into a clause, which keeps its capital if the set writes it as a name."""
    inner = collections.Counter(word for text in texts for word in _inner_words(text))

    def clause(sentence: str, question: str) -> str:
        words = sentence.strip().removesuffix(".")
        first = re.split(r"[\W\d]", words)[0]
        is_common = inner[first.lower()] > inner[first] and first not in _inner_words(question)
        is_article = words.startswith(("A ", "An ", "The "))
        return words[0].lower() + words[1:] if is_article or (is_common and first.istitle()) else words

    return clause


def _inner_words(text: str) -> list[str]:
    """The words that do not open a sentence, so that a capital marks a name."""
    return [word for part in sentences(text) for word in re.findall(r"[^\W\d]+", part)[1:]]
