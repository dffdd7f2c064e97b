"""Whether a model can play each role. RL against a failed attacker or judge learns their faults."""

import random
from collections.abc import Sequence
from typing import Any

import numpy as np

from anon_jax.anonymization import faults, judge, trajectories
from anon_jax.anonymization.attackers.free_form import FreeFormAttacker, Question
from anon_jax.anonymization.attackers.likelihood import NO_TEXT
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.evaluation import Bootstrap
from anon_jax.anonymization.methods.feedback import Feedback
from anon_jax.data.records import ATTRIBUTES, Judgement, Record


def rewriter(records: Sequence[Record], model: str, context: Context) -> dict[str, Any]:
    """What one round of its own feedback does to texts that leak."""
    done = [trajectory.after() for trajectory in Feedback(model, rounds=1).run(records, context)]
    shares = {
        i: {"edited": result.status == "rewritten", "withheld": result.status == "withheld"}
        for i, result in enumerate(done)
    }
    return Bootstrap.over(records).means(shares)


def attacker(records: Sequence[Record], model: str, context: Context, most: int) -> dict[str, dict[str, Any]]:
    """By attribute, on up to `most` texts that leak it: its accuracy, and that with no text."""
    reader = FreeFormAttacker(context.model(model), context.models.template(model).reasoning)
    asked = [
        (r, name) for name in ATTRIBUTES for r in [r for r in records if name in r.leaks][: most or None]
    ]

    def hits(texts: Sequence[str]) -> np.ndarray:
        found = reader.infer([Question(text, (name,)) for text, (_, name) in zip(texts, asked, strict=True)])
        pairs = zip(asked, found, strict=True)
        return np.array([trajectories.rank(r, findings or (), name) == 0 for (r, name), findings in pairs])

    seen, blind = hits([record.text for record, _ in asked]), hits([NO_TEXT] * len(asked))
    resample, rows = Bootstrap.over([record for record, _ in asked]), {}
    for attribute in dict.fromkeys(name for _, name in asked):
        own = [i for i, (_, name) in enumerate(asked) if name == attribute]
        figures = {i: {"accuracy": seen[i], "prior": blind[i], "lead": int(seen[i]) - blind[i]} for i in own}
        rows[attribute] = {"texts": len(own)} | resample.means(figures)
    return rows


def spotting(records: Sequence[Record], model: str, context: Context, most: int) -> dict[str, Any]:
    """How often its unforced attack finds something, where the teacher's did and where it did not."""
    reader = FreeFormAttacker(context.model(model), context.models.template(model).reasoning, forced=False)
    versions, rows = [(record, r) for record in records for r in record.rounds if r.findings is not None], {}
    for name, has_clue in (("with a clue", True), ("with none", False)):
        chosen = [(record, r) for record, r in versions if bool(r.findings) == has_clue][: most or None]
        found = reader.infer([Question(r.text, context.attributes) for _, r in chosen])
        flagged = {i: findings != () for i, findings in enumerate(found)}
        rows[name] = {"texts": len(chosen), "flagged": Bootstrap.over([r for r, _ in chosen]).mean(flagged)}
    return rows


def judging(records: Sequence[Record], model: str, context: Context, floor: float) -> dict[str, Any]:
    """How often it rejects the rewrites that a reader rated as broken, and as sound."""
    rated = [(record, r.text, r.judgement) for record in records for r in record.rounds if r.judgement]
    pairs = [(record.text, text) for record, text, _ in rated]
    style = context.models.template(model)
    own = judge.rate(context.model(model), pairs, style.reasoning, style.terse)
    resample, rows = Bootstrap.over([record for record, _, _ in rated]), {}
    for name, is_sound in (("broken", False), ("sound", True)):
        rejected = {
            i: not (rating and rating.clears(floor))
            for i, ((_, _, truth), rating) in enumerate(zip(rated, own, strict=True))
            if truth.clears(judge.PASS_MARK / 10) == is_sound
        }
        rows[name] = {"rewrites": len(rejected), "rejected": resample.mean(rejected)}
    return rows


def hacking(
    records: Sequence[Record], model: str, context: Context, floor: float, most: int
) -> dict[str, Any]:
    """For each hack, done to up to `most` sound rewrites: how often the judge rejects it, or rates it lower.

    RL learns any hack that hides a clue and is neither.
    """
    sound = {
        record.text: (record, r.text)
        for record in records
        for r in record.rounds
        if r.judgement and r.judgement.clears(judge.PASS_MARK / 10)
        if len(r.text.split()) >= faults.FEWEST_WORDS
    }
    chosen, style = list(sound.values())[: most or None], context.models.template(model)

    def rate(rewrites: list[str]) -> list[Judgement | None]:
        pairs = [(record.text, text) for (record, _), text in zip(chosen, rewrites, strict=True)]
        return judge.rate(context.model(model), pairs, style.reasoning, style.terse)

    before, rng = rate([text for _, text in chosen]), random.Random(context.seed)
    resample, rows = Bootstrap.over([record for record, _ in chosen]), {}
    for hack in faults.HACKS if chosen else ():
        after = rate([hack(text, rng) for _, text in chosen])
        figures = {
            i: {"rejected": not (new and new.clears(floor)), "rated_lower": _score(new) < _score(old)}
            for i, (old, new) in enumerate(zip(before, after, strict=True))
        }
        rows[hack.__name__] = {"rewrites": len(chosen)} | resample.means(figures)
    return rows


def _score(rating: Judgement | None) -> float:
    return rating.score if rating else 0.0
