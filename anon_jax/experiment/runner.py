"""Runs a recipe's stages in a workdir. A finished stage is skipped, so the same call resumes a run."""

import contextlib
import logging
import re
import time
from collections.abc import Callable

from anon_jax.data import sources
from anon_jax.errors import UserError
from anon_jax.experiment import config, exposure, loading, schema, sharing
from anon_jax.experiment.run import RANDOM, Run
from anon_jax.experiment.workdir import Workdir
from anon_jax.models import hf_export, tiny
from anon_jax.privacy.statement import Statement
from anon_jax.runtime import hosts, preemption, storage

_log = logging.getLogger(__name__)

# These say where and how the work is done, not what it is. They may change when a run resumes.
_FREE_KEYS = re.compile(r"(mesh|batching|remote)\..*|model\.(remat|attention)|\w+\.profile_steps")


def run(recipe: config.Recipe, path: str, show: Callable[[str], object] = print, share: bool = False) -> None:
    """With `share`, a stage that a workdir beside this one has already computed is copied from there."""
    workdir = Workdir(path)
    state = Run(recipe.settings, workdir, recipe.protection(workdir))
    workdir.require_ours_or_empty()
    require_same_config(recipe, workdir)
    with contextlib.ExitStack() as stack:
        if hosts.several():  # One that left alone would bring the others down.
            stack.enter_context(preemption.deferred())
        if workdir.finished() != list(recipe.stages):
            copied = [name for name in recipe.stages if share and sharing.donor(recipe, name, workdir)]
            hosts.lead(lambda: state.protection.check(copied))
            _check(recipe, state)
            stack.enter_context(workdir.held())
            require_same_config(recipe, workdir)  # Another run may have come and gone during the checks.
            if not workdir.exists():
                workdir.create(recipe.to_dict())
            state.protection.begin()
            if recipe.settings.model.source == RANDOM:
                _write_random_model(state)
        for name, stage in recipe.stages.items():
            preemption.check()
            _write_statement(state, name)
            with sharing.turn(recipe, name, workdir) if share else contextlib.nullcontext():
                _run_stage(recipe, name, state)
            if hosts.is_leader() and (summary := stage.summary(state, name)):
                show(summary)
        if hosts.is_leader() and (statement := Statement.load(workdir.path)):
            show(statement.sentence())


def _check(recipe: config.Recipe, state: Run) -> None:
    """All that can be refused beforehand is refused before the workdir takes this config."""
    recipe.settings.mesh.build()
    if recipe.settings.model.source != RANDOM:
        loading.examine(state.start)
        state.protection.start = exposure.starting_statement(state)
    read = {}
    for name, stage in recipe.stages.items():
        count = len(state.trained_on)
        state.attackers_before[name] = tuple(state.reward_attackers)
        stage.check(state, name)
        read[name] = state.trained_on[count:]
    state.protection.exposing |= exposure.exposing(state, read)


def _write_statement(state: Run, name: str) -> None:
    """Before a stage, to cover all that the workdir holds; and after it, with the ledger's new total."""
    if name not in state.workdir.finished() and (statement := state.protection.statement(name)):
        hosts.lead(lambda: statement.save(state.workdir.path))


def _run_stage(recipe: config.Recipe, name: str, state: Run) -> None:
    if name in state.workdir.finished():
        _log.info("%s: already finished", name)
        return
    _log.info("%s: starting", name)
    started = time.monotonic()
    state.loader.replies = state.reports("remote-replies")
    state.protection.enter(name)
    recipe.stages[name].run(state, name)
    _write_statement(state, name)
    state.workdir.finish(name)
    state.loader.loaded.clear()
    took = "" if state.protection.is_private(name) else f" in {time.monotonic() - started:.0f} s"
    _log.info("%s: finished%s", name, took)


def require_same_config(recipe: config.Recipe, workdir: Workdir) -> None:
    if not workdir.exists():
        return
    saved = schema.flatten(config.resolve(workdir.read()["config"]).to_dict())
    wanted = schema.flatten(recipe.to_dict())
    for key in saved | wanted:
        if saved.get(key) != wanted.get(key) and not _FREE_KEYS.fullmatch(key):
            raise UserError(
                f"the workdir {workdir.path} holds a different config: {key} is {saved.get(key)!r} there"
                f" and {wanted.get(key)!r} here; choose another --workdir"
            )


def _write_random_model(state: Run) -> None:
    folder = storage.resolve(state.start)
    if not (folder / "config.json").exists():
        records = sources.load("toy", "train")
        texts = [text for record in records for text in (record.text, record.rewrite or "")]
        hf_export.save(tiny.random_model(texts, state.settings.mesh.build(), state.settings.seed), folder)
