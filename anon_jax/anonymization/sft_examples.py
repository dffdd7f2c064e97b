"""Turns records into what SFT imitates. Each role is a prompt, and the reply that the data holds for it."""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from anon_jax.anonymization import (
    annotations,
    checks,
    consulting,
    faults,
    judge,
    pieces,
    trajectories,
    utility,
)
from anon_jax.anonymization.attackers import free_form
from anon_jax.anonymization.attackers.free_form import Findings, Question
from anon_jax.anonymization.attributes import answer
from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.anonymization.tasks import choices
from anon_jax.data.records import Finding, Record, Round
from anon_jax.tokens.chat import Message


class SftExample(NamedTuple):
    prompt: Sequence[Message]
    reply: str
    origin: str
    is_opening: bool = False  # Only the reply's first token is learnt.


@dataclasses.dataclass(frozen=True)
class Distillation:
    template: PromptTemplate
    screen: bool = False

    def rewrite(self, record: Record) -> Iterator[SftExample]:
        """The stored rewrite, or a trajectory's best round."""
        best = trajectories.best_round(record) if len(record.rounds) > 1 else 0
        for pair in self.pairs(record, record.text, record.rounds[best].text if best else record.rewrite):
            yield SftExample(self.template.prompt(pair.text), pair.rewrite or "", record.origin)

    def generalize(self, record: Record) -> Iterator[SftExample]:
        """Each sentence with an annotated cue, marked as the finder might mark it."""
        rng = random.Random(record.text.encode(errors="replace"))
        for marked, rewrite in annotations.rewrites(record.text, annotations.of(record), rng):
            yield SftExample(self.template.prompt(marked), rewrite, record.origin)

    def refine(self, record: Record) -> Iterator[SftExample]:
        """Every step up to the best round, given what was inferred before it."""
        rounds = _rounds(record)
        steps = rounds[: trajectories.best_round(record) + 1] if len(record.rounds) > 1 else rounds
        for before, after in itertools.pairwise(steps):
            notes = self.template.notes(self._asked(before.findings or ()))
            for pair in self.pairs(record, before.text, after.text):
                yield SftExample(self.template.prompt(pair.text, notes), pair.rewrite or "", record.origin)

    def attack(self, record: Record) -> Iterator[SftExample]:
        """Asked about the attributes that the teacher guessed."""
        for version in _rounds(record):
            findings = {finding.attribute: finding for finding in self._asked(version.findings or ())}
            for question in free_form.as_asked(
                Question(version.text, tuple(findings)), self.template.reasoning, True
            ):
                yield self._inference(record, question, tuple(findings[a] for a in question.attributes), True)

    def detect(self, record: Record) -> Iterator[SftExample]:
        """Asked about every attribute, so it also teaches when there is nothing to find.

        A small model is taught one guess: more would drown the one token that says whether there is a clue.
        """
        most = None if self.template.reasoning else 1
        for version in _rounds(record):
            if version.findings is not None:
                found = (f for f in self._asked(version.findings) if f.certainty > 1)
                findings = tuple(dataclasses.replace(f, guesses=f.guesses[:most]) for f in found)
                yield self._inference(
                    record, Question(version.text, self.template.attributes), findings, False
                )

    def spot(self, record: Record) -> Iterator[SftExample]:
        """The first token of `detect`'s reply, which says whether there is a clue.

        Beside the guesses, which are far harder to predict, a small model hardly learns that token.
        """
        for sft_example in self.detect(record):
            yield sft_example._replace(is_opening=True)

    def judge(self, record: Record) -> Iterator[SftExample]:
        """A teacher's judgements, and constructed ones."""
        rated = [(record.text, r.text, r.judgement) for r in record.rounds if r.judgement]
        for pair in self.pairs(record, record.text, record.rewrite):
            made = faults.judged(pair.rewrite or "", random.Random(pair.text))
            rated += [(pair.text, *found) for found in made]
            if self.template.terse:
                rated.append((pair.text, pair.text, faults.SOUND))
        for original, rewrite, judgement in dict.fromkeys(rated):
            asked = judge.prompt(original, rewrite, self.template.reasoning, self.template.terse)
            render = judge.render_tersely if self.template.terse else judge.render
            yield SftExample(asked, render(judgement), record.origin)

    def compose(self, record: Record) -> Iterator[SftExample]:
        """The right option of a question, given an adviser who names it."""
        if {"choices", "gold"} <= record.details.keys():
            question, gold = choices.of(record, record.text), record.details["gold"]
            asked = consulting.composing(question.spelled(), choices.reply(question, gold))
            yield SftExample(
                asked, consulting.STEM + consulting.ending(question.options[gold]), record.origin
            )

    def pairs(self, record: Record, text: str, rewrite: str | None) -> list[Record]:
        whole = dataclasses.replace(record, text=text, rewrite=rewrite)
        found = pieces.split_pair(whole, self.template.piece_words) if rewrite else []
        return [pair for pair in found if not self.screen or _is_sound(pair)]

    def _asked(self, findings: Findings) -> Findings:
        return tuple(f for name in self.template.attributes for f in findings if f.attribute == name)

    def _inference(self, record: Record, question: Question, findings: Findings, forced: bool) -> SftExample:
        reasoning = self.template.reasoning
        asked = free_form.prompt(question, reasoning, forced)
        reply = (
            free_form.render_tersely(findings)
            if self.template.terse
            else free_form.render(findings, reasoning)
        )
        return SftExample(asked, reply, record.origin)


ROLES: dict[str, Callable[[Distillation, Record], Iterator[SftExample]]] = {
    name: getattr(Distillation, name)
    for name in ("rewrite", "generalize", "refine", "attack", "detect", "spot", "judge", "compose")
}


def balanced(found: list[SftExample], terse: bool = False) -> list[SftExample]:
    """Keeps no more "No clues" than other replies. Otherwise a model that is unsure always answers so.

    Terse replies keep half as many, since the others begin with eight different words, which split the vote.
    """
    empty = [i for i, sft_example in enumerate(found) if sft_example.reply == free_form.NOTHING]
    most = (len(found) - len(empty)) // (2 if terse else 1)
    surplus = set(random.Random(0).sample(empty, max(0, len(empty) - most)))
    return [sft_example for i, sft_example in enumerate(found) if i not in surplus]


def together(found: list[SftExample], role: str, template: PromptTemplate) -> list[list[SftExample]]:
    """What is drawn as one. Between versions of one text, all that they share cancels out."""
    if role == "spot":
        return [found[start : start + 4] for start in range(0, len(found), 4)]
    if role != "judge" or not template.terse:
        return [[sft_example] for sft_example in found]
    runs = itertools.groupby(found, lambda sft_example: sft_example.prompt[-1]["content"].partition("\n")[0])
    return [list(run) for _, run in runs]


def _rounds(record: Record) -> tuple[Round, ...]:
    """Where no teacher attacked, the labels stand in: the text gives away its leaks, and its rewrite none."""
    labelled = tuple(Finding(name, (answer(name, record.profile[name]),), 4) for name in record.leaks)
    rounds = record.rounds or (Round(record.text, labelled if record.profile else None),)
    is_pair = record.rewrite and len(rounds) == 1
    return (*rounds, Round(record.rewrite or "", () if record.profile else None)) if is_pair else rounds


def _is_sound(pair: Record) -> bool:
    rewrite = pair.rewrite or ""
    return (
        utility.rouge1(pair.text, rewrite) >= 0.6
        and len(rewrite.split()) <= 1.2 * len(pair.text.split()) + 2
        and not checks.invents(pair.text, rewrite)
        and not any(checks.survival(pair, rewrite).values())
    )
