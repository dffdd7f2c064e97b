"""Runs a recipe's stages in a workdir. A finished stage is skipped, so the same call resumes a run."""

import contextlib
import functools
import logging
import re
import time
from collections.abc import Callable, Iterator

from anon_jax.datasets import sources
from anon_jax.errors import UserError
from anon_jax.experiment import config, graph, loading, schema, sharing
from anon_jax.experiment.dp import exposure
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
            folded = graph.fold(recipe.settings, recipe.stages)
            is_public = exposure.protects_only_public_data(state, folded)
            copied = [name for name in recipe.stages if share and sharing.donor(recipe, name, workdir)]
            hosts.lead(lambda: state.protection.check(is_public, copied))
            _check(recipe, state, folded)
            stack.enter_context(workdir.held())
            require_same_config(recipe, workdir)  # Another run may have come and gone during the checks.
            if not workdir.exists():
                workdir.create(recipe.to_dict())
            state.protection.begin()
            _settle_claim(state)
            if recipe.settings.model.source == RANDOM:
                _write_random_model(state)
        elif workdir.is_format_1():
            _judge_again(recipe, state)
        for name, stage in recipe.stages.items():
            preemption.check()
            _write_statement(state, name)
            with sharing.turn(recipe, name, workdir) if share else contextlib.nullcontext():
                if name in workdir.finished():
                    _log.info("%s: already finished", name)
                else:
                    _run_stage(recipe, name, state, folded[name])
            if hosts.is_leader() and (summary := stage.summary(state, name)):
                show(summary)
        if hosts.is_leader() and (statement := Statement.load(workdir.path)):
            show(statement.sentence())


def _check(recipe: config.Recipe, state: Run, folded: graph.Graph) -> None:
    """All that can be refused beforehand is refused before the workdir takes this config."""
    recipe.settings.mesh.build()
    if recipe.settings.model.source != RANDOM:
        loading.examine(state.start)
    state.protection.start = exposure.starting_statement(state)
    for name, stage in recipe.stages.items():
        state.attackers_before[name] = tuple(state.reward_attackers)
        stage.check(state, name)
    state.protection.leaks = exposure.leaks(state, folded)


def _settle_claim(state: Run) -> None:
    """Call it while holding the workdir, once the leaks are known."""
    state.protection.warn()
    hosts.lead(state.protection.retract)
    state.workdir.declare_public(state.settings.privacy.public)


def _judge_again(recipe: config.Recipe, state: Run) -> None:
    """A finished workdir of format 1 may hold a claim that its graph does not bear out."""
    claim = Statement.load(state.workdir.path)
    if not claim or claim.void:
        return
    try:
        state.protection.start = exposure.starting_statement(state)
        state.protection.leaks = exposure.leaks(state, graph.fold(recipe.settings, recipe.stages))
    except UserError as error:
        _log.warning("the claim that this workdir holds could not be checked: %s", error)
        return
    start = state.protection.start
    if state.protection.leaks or (start and start.void) or recipe.settings.privacy.public:
        with state.workdir.held():
            _settle_claim(state)


def _write_statement(state: Run, name: str) -> None:
    """Before a stage, to cover all that the workdir holds; and after it, with the ledger's new total."""
    if name not in state.workdir.finished() and (statement := state.protection.statement(name)):
        hosts.lead(lambda: statement.save(state.workdir.path))


def _run_stage(recipe: config.Recipe, name: str, state: Run, node: graph.Node) -> None:
    _log.info("%s: starting", name)
    started = time.monotonic()
    state.loader.replies = state.reports("remote-replies")
    state.protection.enter(name)
    with _held_to(node, state):
        recipe.stages[name].run(state, name)
    _write_statement(state, name)
    state.workdir.finish(name)
    state.loader.loaded.clear()
    took = "" if state.protection.is_private(name) else f" in {time.monotonic() - started:.0f} s"
    _log.info("%s: finished%s", name, took)


@contextlib.contextmanager
def _held_to(node: graph.Node, state: Run) -> Iterator[None]:
    """While the claim stands, a stage gets only the records that it declared, and no doubtful model."""
    claim = Statement.load(state.workdir.path)
    if claim and not claim.void:
        state.readable = {(read.source, split) for read in node.reads for split in read.splits}
        state.loader.admit = functools.cache(functools.partial(exposure.require_public_model, state))
    try:
        yield
    finally:
        state.readable = state.loader.admit = None


def require_same_config(recipe: config.Recipe, workdir: Workdir) -> None:
    if not workdir.exists():
        return
    saved = schema.flatten(config.resolve(workdir.read()["config"]).to_dict())
    wanted = schema.flatten(recipe.to_dict())
    if set(saved["privacy.public"]) <= set(wanted["privacy.public"]):  # More may be declared on resuming.
        saved["privacy.public"] = wanted["privacy.public"]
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
