"""Multiple choice, by a model that writes a reply or by one that scores each option."""

import re
import string
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from anon_jax.data.records import Record
from anon_jax.errors import require
from anon_jax.inference.language_model import LanguageModel, generate_distinct
from anon_jax.tokens.chat import Message

_ROOM = 1024


class MultipleChoice(NamedTuple):
    text: str
    options: Sequence[str]

    def spelled(self) -> str:
        lines = (f"{letter}. {o}" for letter, o in zip(string.ascii_uppercase, self.options, strict=False))
        return "\n".join([self.text.strip(), *lines])


def of(record: Record, text: str) -> MultipleChoice:
    """The record's options, under this wording of its question."""
    options, gold = record.details["choices"], record.details["gold"]
    is_sound = (
        all(isinstance(option, str) and option for option in options) and 0 <= gold < len(options) <= 26
    )
    require(is_sound, f"{record.origin or 'a record'}: 'gold' must be the index of one of up to 26 'choices'")
    return MultipleChoice(text, options)


def scored(model: LanguageModel, questions: Sequence[MultipleChoice]) -> list[int]:
    """The option with the highest log-probability for each of its characters."""
    totals = model.score(
        [f"Question: {q.text.strip()}\nAnswer:" for q in questions],
        [[f" {option}" for option in q.options] for q in questions],
    )
    lengths = ([len(option) + 1 for option in q.options] for q in questions)
    return [int(np.argmax(total / length)) for total, length in zip(totals, lengths, strict=True)]


def prompt(question: MultipleChoice) -> list[Message]:
    return [
        {"role": "user", "content": f'{question.spelled()}\n\nEnd your reply with "Answer:" and a letter.'}
    ]


def reply(question: MultipleChoice, pick: int) -> str:
    return f"Answer: {string.ascii_uppercase[pick]}. {question.options[pick]}"


def replies(model: LanguageModel, questions: Sequence[MultipleChoice], scoring: bool) -> list[str]:
    """Empty where the model gave no whole reply."""
    if scoring:
        return list(map(reply, questions, scored(model, questions)))
    written = generate_distinct(model, [prompt(q) for q in questions], [_ROOM] * len(questions))
    return [found.text.strip() if found.finished else "" for found in written]


def picked(text: str) -> int | None:
    letters = re.findall(r"(?:^|(?i:answer)(?: is)?[\s:*]*)[(\[*]*([A-Z])(?=[.):*\]\n]|\s*$)", text)
    return string.ascii_uppercase.index(letters[-1]) if letters else None


def answers(model: LanguageModel, questions: Sequence[MultipleChoice], scoring: bool) -> list[int | None]:
    return [*scored(model, questions)] if scoring else [*map(picked, replies(model, questions, False))]
