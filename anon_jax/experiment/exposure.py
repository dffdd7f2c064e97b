"""Finds what could void a run's guarantee: models that may know the data, and stages that read it openly."""

import dataclasses
from collections.abc import Mapping, Sequence

from anon_jax.anonymization import rewriter
from anon_jax.data.records import Record, identity, unseen
from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.experiment.run import Run
from anon_jax.inference.remote import is_server
from anon_jax.privacy.statement import Statement
from anon_jax.synthesis import generator


def starting_statement(run: Run) -> Statement | None:
    """A model that anon_jax trained without privacy may have read the very data that this run protects."""
    privacy = run.settings.privacy
    if privacy.public_start:
        return None
    found = Statement.load(loading.folder_of(run.start))
    if not found and privacy.is_on and _is_ours(run.start):
        reason = "the starting model was trained without privacy, and privacy.public_start is not set"
        return Statement(privacy.unit, privacy.size, privacy.safe_delta, void=(reason,))
    return found


def check_helper(run: Run, model: str) -> None:
    """For a model whose output is released, such as a writer or a reward's extractor."""
    run.loader.check(model)
    is_claiming = run.settings.privacy.is_on or run.protection.start
    require(
        not is_claiming or run.settings.privacy.public_start or is_server(model) or not _is_ours(model),
        f"{model} was trained with anon_jax; set privacy.public_start if it never saw this data",
    )


def exposing(run: Run, read: Mapping[str, Sequence[Record]]) -> set[str]:
    """The stages that train on protected records without privacy.

    Where those records are not at hand to compare with, training on any counts.
    """
    protection, privacy = run.protection, run.settings.privacy
    is_blind = protection.start or run.made.get("labels") or not privacy.is_on
    protected = _plain([r for name, records in read.items() if protection.is_private(name) for r in records])
    return {
        name
        for name, records in read.items()
        if records and not protection.is_private(name)
        if is_blind or len(unseen(_plain(records), protected)) < len(records)
    }


def _plain(records: Sequence[Record]) -> list[Record]:
    return [dataclasses.replace(r, text=identity(r.text), author=identity(r.author)) for r in records]


def _is_ours(model: str) -> bool:
    return any((loading.folder_of(model) / kind.FILE_NAME).exists() for kind in (rewriter, generator))
