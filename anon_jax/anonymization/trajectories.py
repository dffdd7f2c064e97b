"""How the rounds of a trajectory compare, and which is best."""

import statistics
from collections.abc import Sequence

from anon_jax.anonymization import utility
from anon_jax.anonymization.matching import match_guess
from anon_jax.data.records import Finding, Record


def rank(record: Record, findings: Sequence[Finding], attribute: str) -> int | None:
    """The truth's place among the guesses, from 0. None if it is not there."""
    guesses = (guess for finding in findings if finding.attribute == attribute for guess in finding.guesses)
    hits = (
        i for i, guess in enumerate(guesses) if match_guess(attribute, record.profile[attribute], guess) == 1
    )
    return next(hits, None)


def concealment(findings: Sequence[Finding]) -> float:
    """Right and wrong guesses count alike, so it needs no labels and a false cue earns nothing."""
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
