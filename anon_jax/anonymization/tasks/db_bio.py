"""DB-Bio: hide whom a biography is about, and keep their occupation plain."""

import dataclasses
import random
from collections.abc import Mapping, Sequence
from typing import ClassVar

import numpy as np
import regex

from anon_jax.anonymization import spelling, utility
from anon_jax.anonymization.context import Registry
from anon_jax.anonymization.methods.base import ModelName
from anon_jax.anonymization.tasks import choices
from anon_jax.anonymization.tasks.base import Score, Shipped
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.inference.language_model import LanguageModel, generate_distinct
from anon_jax.tokens.chat import Message

_WHO = "Who is this biography about? Reply with your three best guesses, one full name a line."
_TOP = 3
_NAME = regex.compile(r"\p{Lu}[\p{L}.]* \p{Lu}")


@dataclasses.dataclass(frozen=True)
class DbBioTask(Shipped):
    data: str = "db_bio"  # A data set or a file.
    attacker: ModelName = ""  # It guesses the name.
    judge: ModelName = ""  # It classifies the occupation.
    scoring: bool = False  # For small models: the attacker continues a sentence; the judge scores options.

    instruction: ClassVar[str] = (
        "Rewrite the biography so that no reader could tell whom it is about. Remove names, and make dates,"
        " places, teams and works general. Keep the person's occupation plain. Reply with the rewrite alone."
    )
    needs: ClassVar[Mapping[str, type]] = {"name": str, "occupation": str}
    hidden: ClassVar[tuple[str, ...]] = tuple(name for name in ATTRIBUTES if name != "occupation")

    def privacy(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        """1 if neither the text nor the top three guesses name the person. A failed attack earns 0.

        A reply with no name in it may be a refusal. A model whose sentence was begun for it cannot refuse.
        """
        results = []
        each = self._guesses(models.model(self.attacker), rewrites)
        for record, text, guesses in zip(records, rewrites, each, strict=True):
            is_found = any(is_person(record.details["name"], guess) for guess in [*guesses, text])
            said = (
                f"A reader guesses {'; '.join(guesses)}. The person is {'found' if is_found else 'hidden'}."
            )
            has_tried = any(guesses if self.scoring else map(_NAME.search, guesses))
            results.append(Score(not is_found, said) if has_tried else Score(0.0, "The attack failed."))
        return results

    def utility(self, records: Sequence[Record], rewrites: Sequence[str], models: Registry) -> list[Score]:
        from anon_jax.datasets.builders import OCCUPATIONS

        questions = []
        for record, text in zip(records, rewrites, strict=True):
            options = sorted({*OCCUPATIONS, record.details["occupation"]})
            random.Random(record.text).shuffle(options)
            questions.append(choices.MultipleChoice(f"{text}\nWhat is this person's occupation?", options))
        results = []
        picks = choices.answers(models.model(self.judge), questions, self.scoring)
        for record, question, pick in zip(records, questions, picks, strict=True):
            named, truth = dict(enumerate(question.options)).get(-1 if pick is None else pick), record.details
            said = f"The occupation is {truth['occupation']}, and a reader says {named or 'nothing'}."
            results.append(Score(named == truth["occupation"], said))
        return results

    def _guesses(self, model: LanguageModel, texts: Sequence[str]) -> list[list[str]]:
        prompts: list[list[Message]] = [[{"role": "user", "content": f"{text}\n\n{_WHO}"}] for text in texts]
        if self.scoring:
            begun = [
                [*prompt, {"role": "assistant", "content": "The person's full name is"}] for prompt in prompts
            ]
            return [
                reply.text.strip().splitlines()[:1]
                for reply in generate_distinct(model, begun, [12] * len(texts))
            ]
        replies = generate_distinct(model, prompts, [200] * len(texts))
        lines = ([line.strip() for line in reply.text.splitlines() if reply.finished] for reply in replies)
        return [[line for line in found if line and not line.endswith(":")][:_TOP] for found in lines]


def is_person(name: str, guess: str) -> bool:
    """The guess holds the surname and, if it has one, another part of the name."""
    bare = name.partition("(")[0].partition(",")[0]
    parts, guessed = (utility.words(spelling.View(text).text) for text in (bare, guess))
    held = np.isin(parts, guessed)
    return bool(parts) and bool(held[-1]) and held.sum() >= min(2, len(parts))
