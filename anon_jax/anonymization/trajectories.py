"""How the rounds of a trajectory compare: which is best, and which pairs show a preference."""

import itertools
import statistics
from collections.abc import Sequence

from anon_jax.anonymization import utility
from anon_jax.anonymization.matching import match_guess
from anon_jax.data.records import Finding, Record, Round


def rank(record: Record, findings: Sequence[Finding], attribute: str) -> int | None:
    """The truth's place among the guesses, from 0. None if it is not there."""
    guesses = (guess for finding in findings if finding.attribute == attribute for guess in finding.guesses)
    hits = (
        i for i, guess in enumerate(guesses) if match_guess(attribute, record.profile[attribute], guess) == 1
    )
    return next(hits, None)


def concealment(findings: Sequence[Finding]) -> float:
    """1 / (1 + the sum of certainties / 5). Right and wrong guesses count alike, so it needs no labels."""
    return 1 / (1 + sum(finding.certainty for finding in findings) / 5)


def success(record: Record, findings: Sequence[Finding]) -> float:
    """The share of leaks on which the first guess is wrong; without labels, the concealment."""
    if not record.leaks:
        return concealment(findings)
    return statistics.mean(rank(record, findings, name) != 0 for name in record.leaks)


def best_round(record: Record) -> int:
    """The first round with the highest success x utility. 0 is the original: no rewrite did better.

    Of rounds that no one attacked, it is the last.
    """
    if all(r.findings is None for r in record.rounds):
        return len(record.rounds) - 1
    scores = [
        0.0 if r.findings is None else success(record, r.findings) * utility.overlap(record.text, r.text)
        for r in record.rounds
    ]
    return scores.index(max(scores))


def preferences(record: Record) -> list[tuple[Round, Round]]:
    """SEAL's (chosen, rejected): strictly more private, and no less useful.

    More private is fewer inferred attributes, and then a lower mean certainty.
    """
    scored = {
        r.text: (r, (len(r.findings), sum(f.certainty for f in r.findings)), r.judgement.score)
        for r in record.rounds[1:]
        if r.findings is not None and r.judgement
    }
    return [
        (chosen, rejected)
        for (chosen, exposure, useful), (rejected, other_exposure, other_useful) in itertools.permutations(
            scored.values(), 2
        )
        if exposure < other_exposure and useful >= other_useful
    ]
