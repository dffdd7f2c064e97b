"""Runs a recipe's stages in a workdir. A stage whose identity is unchanged is reused or resumed."""

import contextlib
import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Mapping, Sequence

from anon_jax.datasets import sources
from anon_jax.errors import Busy, UserError, require
from anon_jax.experiment import config, graph, identity, loading, reuse
from anon_jax.experiment.dp import exposure
from anon_jax.experiment.graph import RANDOM, Kind, Load, Role
from anon_jax.experiment.identity import Identity
from anon_jax.experiment.run import Run
from anon_jax.experiment.workdir import StageResult, Workdir
from anon_jax.inference.remote import is_server
from anon_jax.models import hf_export, hf_files, tiny, token_classifier
from anon_jax.privacy.statement import Statement
from anon_jax.runtime import hosts, locks, preemption, storage

_log = logging.getLogger(__name__)


def run(recipe: config.Recipe, path: str, show: Callable[[str], object] = print, share: bool = False) -> None:
    """With `share`, a stage that a workdir beside this one has finished is used where it lies."""
    workdir, folded = Workdir(path), graph.fold(recipe.settings, recipe.stages)
    workdir.require_ours_or_empty()
    if hosts.lead(lambda: workdir.read()["moves"]):
        with workdir.held():
            _log.info("finished setting results aside")
    seen, digest = hosts.lead(workdir.read), functools.cache(identity.content_digest)
    identities = hosts.lead(lambda: identity.identities(recipe, folded, workdir, digest))
    hosts.lead(lambda: reuse.require_same_terms(recipe, identities, workdir))
    state = Run.of(folded, recipe.stages, workdir, recipe.protection(workdir))
    known = _choose(state, identities, digest, share)
    with contextlib.ExitStack() as stack:
        if hosts.several():  # One that left alone would bring the others down.
            stack.enter_context(preemption.deferred())
        if not hosts.lead(lambda: reuse.is_settled(state.results, known, workdir)):
            if seen["format"] == 1:
                _judge_saved_config(recipe, workdir, known)
            if recipe.settings.privacy.is_on:
                unpaid = hosts.lead(lambda: list(state.protection.unpaid(state.results)))
                reuse.require_no_unasked_charge(identities, state.results, known, unpaid)
            is_public = exposure.protects_only_public_data(state)
            hosts.lead(lambda: state.protection.check(is_public, state.results, known))
            _check(state, known)
            stack.enter_context(workdir.held())
            if hosts.lead(workdir.read) != seen:
                raise Busy(f"another run changed {workdir.path} during the checks; start this one again")
            _explain(state, identities, known)
            _arrange(recipe, state, known)
            state.protection.warn()
        elif seen["format"] == 1:
            _judge_again(recipe, state, known)
        for name, stage in recipe.stages.items():
            preemption.check()
            with contextlib.ExitStack() as turn:
                if share and not state.is_finished(name):  # Runs that want the same stage wait for the first.
                    lock = workdir.path.parent / "stages" / f"{name}-{identities[name].key}.lock"
                    turn.enter_context(locks.hold(lock, wait=True))
                    _arrange(recipe, state, _choose(state, identities, digest, share))
                if state.is_finished(name):
                    lender = state.results[name].lender
                    _log.info("%s: already finished%s", name, f" in {lender}" if lender else "")
                else:
                    _run_stage(state, name)
            if hosts.is_leader() and (summary := stage.summary(state.at(name), name)):
                show(summary)
        if hosts.is_leader() and (statement := Statement.load(workdir.path)):
            show(statement.sentence())


def _choose(
    state: Run, identities: Mapping[str, Identity], digest: Callable[[str], str], share: bool
) -> list[StageResult]:
    """Fills `state.results`, and returns all the results that the workdir has."""

    def work() -> tuple[list[StageResult], dict[str, StageResult]]:
        workdir = state.workdir
        own = reuse.with_mechanisms(reuse.own_results(workdir, digest), workdir)
        offered = reuse.offered(workdir.path.parent, state.settings.privacy.public) if share else []
        return own, reuse.choose(identities, reuse.usable(own, workdir) + offered)

    known, chosen = hosts.lead(work)
    state.results.update(chosen)
    return known


def _check(state: Run, known: Sequence[StageResult]) -> None:
    """All that can be refused beforehand is refused before the workdir takes this config."""
    state.settings.batching.check(state.settings.mesh.build())
    pending = [name for name in state.stages if not state.is_finished(name)]
    for name in pending:
        _require_inputs_stay(state, name, known)
    state.protection.start = exposure.starting_statement(state)
    is_empty = not any(state.workdir.locate(result).exists() for result in known)
    require(
        is_empty or not state.protection.start or Statement.load(state.workdir.path),
        f"the starting model's privacy statement would not cover what {state.workdir.path} already holds;"
        " choose another --workdir",
    )
    for name in pending:
        state.stages[name].check(state.at(name), name)
    for name in pending:
        for load in state.graph[name].loads:
            _check_load(state.at(name), load)
    state.protection.leaks = exposure.leaks(state)


def _require_inputs_stay(state: Run, name: str, known: Sequence[StageResult]) -> None:
    """A stage cannot read, by its path, a result that is about to be set aside or taken back."""
    workdir, chosen = state.workdir, {result.token for result in state.results.values()}
    present = {result.token for result in reuse.present(known, workdir).values()}
    moving = [workdir.locate(r).name for r in known if not r.lender and r.token in chosen ^ present]
    remade = dict(state.graph.before(name).nodes)  # Such a path means the earlier stage's new result.
    folders = [workdir.path / folder for folder in moving if folder not in remade]
    folders += [workdir.private / folder for folder in moving]
    for _, source in identity.labelled_files(state.graph, state.graph[name]):
        place = storage.resolve(source)
        is_inside = f"{place}/".startswith(tuple(f"{folder}/" for folder in folders))
        require(
            not (is_inside or (moving and place == workdir.path)),
            f"the stage {name} reads {source}, which this run would move; choose another --workdir",
        )


def _check_load(state: Run, load: Load) -> None:
    """Refuses a model that cannot play its role. Its weights are fetched only when its stage begins."""
    if load.is_stage or load.kind is Kind.PLUGIN or (state.graph.is_start(load) and load.name == RANDOM):
        return
    if load.kind is Kind.ENCODER:
        loading.encoder_shape(load.name)
    elif load.kind is Kind.CLASSIFIER:
        token_classifier.base_of(hf_files.locate(load.name))
    elif Role.NEEDS_WEIGHTS in load.role or state.graph.is_start(load):
        loading.check(load.name)
    else:
        state.models.check(load.name)
    if Role.MUST_BE_PUBLIC in load.role and state.protection.is_claiming:
        exposure.require_public_model(state, load.name)


def _explain(state: Run, identities: Mapping[str, Identity], known: Sequence[StageResult]) -> None:
    present = reuse.present(known, state.workdir)
    for stage, old in present.items():
        if stage not in identities:
            reasons = ["it is no longer among the stages"]
        elif old.is_finished and not old.lender and not state.workdir.holds(old):
            _log.info("%s: its result was deleted", stage)
            continue
        elif old.token != state.results[stage].token:
            reasons = list(identities[stage].changes(old, state.results)) or [
                "another result takes its place"
            ]
        else:
            continue
        kept = "" if old.lender else f"; its earlier result is kept as {old.aside}"
        _log.info("%s: %s%s", stage, ", and ".join(reasons), kept)
    for result in known:
        is_chosen = result.stage in identities and result.token == state.results[result.stage].token
        if is_chosen and result != present.get(result.stage):
            _log.info("%s: taking back %s", result.stage, result.aside)


def _arrange(recipe: config.Recipe, state: Run, known: Sequence[StageResult]) -> None:
    """Call it while holding the workdir, once the leaks are known."""
    protection, tokens = state.protection, {result.token for result in known}
    wanted = [
        dataclasses.replace(result, mechanism=protection.mechanism(result.stage)) if result.lender else result
        for result in state.results.values()
        if result.lender or result.token in tokens
    ]
    if not state.workdir.exists():  # So that a kill cannot leave files in a folder that is not yet a workdir.
        state.workdir.arrange(recipe.to_dict(), [], [])
    protection.begin()
    state.workdir.arrange(recipe.to_dict(), known, wanted)
    for stage in (finished := state.workdir.finished()):
        hosts.lead(functools.partial(protection.retract, stage))
    if finished:
        _write_statement(state, finished[-1])
    if recipe.settings.model.source == RANDOM:
        _write_random_model(state)


def _judge_again(recipe: config.Recipe, state: Run, known: Sequence[StageResult]) -> None:
    """A finished workdir of format 1 may hold a claim that its graph does not bear out."""
    claim = Statement.load(state.workdir.path)
    if not claim or claim.void:
        return
    try:
        state.protection.start = exposure.starting_statement(state)
        state.protection.leaks = exposure.leaks(state)
    except UserError as error:
        _log.warning("the claim that this workdir holds could not be checked: %s", error)
        return
    start = state.protection.start
    if state.protection.leaks or (start and start.void) or recipe.settings.privacy.public:
        with state.workdir.held():
            _arrange(recipe, state, known)
            state.protection.warn()


def _judge_saved_config(recipe: config.Recipe, workdir: Workdir, known: Sequence[StageResult]) -> None:
    """What a workdir of format 1 holds was made by its saved config, whatever the `recipe` keeps of that."""
    claim = Statement.load(workdir.path)
    if not claim or claim.void:
        return
    declared = {"privacy.public": recipe.settings.privacy.public}
    saved = config.resolve(config.overridden(workdir.read()["config"], declared))
    state = Run.of(graph.fold(saved.settings, saved.stages), saved.stages, workdir, saved.protection(workdir))
    state.results.update({result.stage: result for result in known})
    begun = [result.stage for result in known if result.is_finished or workdir.holds(result)]
    try:
        state.protection.start = exposure.starting_statement(state)
        state.protection.leaks = [leak for leak in exposure.leaks(state) if leak.stage in begun]
    except UserError as error:
        raise UserError(
            f"cannot check this workdir's claim ({error}); mend that, or choose another --workdir"
        ) from error
    with workdir.held():
        hosts.lead(lambda: state.protection.retract_all(begun))
    state.protection.warn()


def _write_statement(state: Run, name: str) -> None:
    if statement := state.protection.workdir_statement(name):
        hosts.lead(lambda: statement.save(state.workdir.path))


def _fetch(state: Run, name: str) -> None:
    """Its language models, at the start, so that a download that fails costs no work or privacy budget."""
    for load in state.graph[name].loads:
        if load.kind is Kind.LANGUAGE_MODEL and not load.is_stage and not is_server(load.name):
            loading.examine(state.locate(load))


def _run_stage(state: Run, name: str) -> None:
    _log.info("%s: starting", name)
    _fetch(state, name)
    started, result = time.monotonic(), state.results[name]
    _write_statement(state, name)  # It covers the stage before that writes anything.
    state.workdir.begin(dataclasses.replace(result, commit=reuse.commit()))
    state.protection.enter(name)
    state.stages[name].run(_held_to_declaration(state, name), name)
    _write_statement(state, name)  # With the ledger's new total.
    hosts.lead(lambda: state.protection.retract(name))  # An export copies its model's claim.
    state.workdir.finish(name)
    state.results[name] = dataclasses.replace(result, is_finished=True)
    state.models.clear()
    took = "" if state.protection.is_private(name) else f" in {time.monotonic() - started:.0f} s"
    _log.info("%s: finished%s", name, took)


def _held_to_declaration(state: Run, name: str) -> Run:
    """While the claim stands, a stage gets only the records that it declared, and no doubtful model."""
    claim, held = Statement.load(state.workdir.path), state.at(name)
    models = dataclasses.replace(held.models, replies=state.reports("remote-replies"))
    if claim and not claim.void:
        readable = {(read.source, split) for read in state.graph[name].reads for split in read.splits}
        held = dataclasses.replace(held, readable=readable)
        admit = functools.cache(functools.partial(exposure.require_public_model, held))
        models = dataclasses.replace(models, admit=admit)
    return dataclasses.replace(held, models=models)


def _write_random_model(state: Run) -> None:
    folder = storage.resolve(state.start)
    if not (folder / "config.json").exists():
        records = sources.load("toy", "train")
        texts = [text for record in records for text in (record.text, record.rewrite or "")]
        hf_export.save(tiny.random_model(texts, state.settings.mesh.build(), state.settings.seed), folder)
