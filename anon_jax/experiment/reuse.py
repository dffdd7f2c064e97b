"""Chooses for each stage a result with its identity: the workdir's own, one set aside, or a sweep's."""

import contextlib
import dataclasses
import secrets
import shlex
import subprocess
from collections.abc import Callable, Collection, Mapping, Sequence

from etils import epath

from anon_jax.errors import UserError, require
from anon_jax.experiment import config, graph, identity, schema, shorthand
from anon_jax.experiment.dp import exposure
from anon_jax.experiment.identity import Identity
from anon_jax.experiment.workdir import FORMAT, StageResult, Workdir
from anon_jax.models import fingerprints
from anon_jax.privacy.statement import Statement
from anon_jax.runtime import storage


def choose(identities: Mapping[str, Identity], known: Sequence[StageResult]) -> dict[str, StageResult]:
    """The best of the `known` results for each stage, and of equals the first; or else a new one."""

    def preference(result: StageResult) -> tuple[bool, bool, bool]:
        """What this workdir has paid for is resumed, even if another run has since finished the stage."""
        return bool(result.mechanism and not result.lender), result.is_finished, not result.lender

    chosen: dict[str, StageResult] = {}
    for stage, wanted in identities.items():
        equal = [r for r in known if r.stage == stage and not any(wanted.changes(r, chosen))]
        token = secrets.token_hex(6)
        new = StageResult(
            stage,
            token,
            f"{stage}-{token}",
            wanted.settings,
            wanted.budget,
            wanted.after(chosen),
            wanted.files,
        )
        best = max(equal, key=preference, default=new)
        if best.is_finished and not best.files:  # An older format recorded none. They count from here on.
            best = dataclasses.replace(best, files=wanted.files)
        chosen[stage] = best
    return chosen


def own_results(workdir: Workdir, digest: Callable[[str], str] = lambda name: "") -> list[StageResult]:
    """An older format's are worked out from its config. It recorded no file, so today's stand for them."""
    content = workdir.read()
    if content["format"] == FORMAT:
        return workdir.results()
    recipe = config.resolve(content["config"])
    folded, results = graph.fold(recipe.settings, recipe.stages), dict[str, StageResult]()
    begun = list(identity.identities(recipe, folded, workdir, digest).values())
    for made in begun[: len(content["finished"]) + 1]:
        stage, after = made.stage, made.after(results)
        is_finished = stage in content["finished"]
        # The copies of one result in a sweep get one token, and two runs of a private stage get two.
        files = [e for e in storage.entries(workdir.path / stage) if e.name == "pool.json" and is_finished]
        weights = fingerprints.of_weights(workdir.model_of(stage)) if is_finished else workdir.path.name
        token = identity.hashed([made.key, after, fingerprints.of_files(files), weights])
        results[stage] = StageResult(
            stage,
            token,
            stage,
            made.settings,
            made.budget,
            after,
            made.files,
            is_finished=is_finished,
            data=content["data"].get(stage, ""),
        )
    return list(results.values())


def with_mechanisms(results: Sequence[StageResult], workdir: Workdir) -> list[StageResult]:
    """An older format did not record them, so they are planned again from its config."""
    content = workdir.read()
    if content["format"] == FORMAT:
        return list(results)
    protection = config.resolve(content["config"]).protection(workdir)
    return [
        dataclasses.replace(result, mechanism=protection.mechanism(result.stage))
        if result.is_finished or protection.is_charged(result) or (workdir.path / result.stage).exists()
        else result
        for result in results
    ]


def offered(sweep: epath.Path, public: Sequence[str]) -> list[StageResult]:
    """What the runs of a sweep have finished, but for runs that declared more than this to be `public`."""
    found = []
    for path in sorted(storage.entries(sweep), key=str):
        if not (other := Workdir(str(path))).exists():
            continue
        with contextlib.suppress(UserError):  # A broken run ends only itself.
            declared = other.read()["config"]["privacy"]["public"]
            if isinstance(declared, bool) or set(declared) <= set(public):
                finished = [
                    r for r in own_results(other) if r.is_finished and not r.lender and other.holds(r)
                ]
                found += [dataclasses.replace(result, lender=path.name) for result in finished]
    return found


def usable(results: Sequence[StageResult], workdir: Workdir) -> list[StageResult]:
    """The present ones first, and without the finished ones whose folder or run has since been removed."""

    def is_there(result: StageResult) -> bool:
        if not result.lender:
            return not result.is_finished or workdir.holds(result)
        home = workdir.home(result)
        return any(own.token == result.token and home.holds(own) for own in own_results(home))

    return list(filter(is_there, reversed(results)))


def present(results: Sequence[StageResult], workdir: Workdir) -> dict[str, StageResult]:
    """Those of a workdir's results that are not set aside, by stage."""
    aside = {row["token"] for row in workdir.read()["replaced"]}
    return {result.stage: result for result in results if result.token not in aside}


def is_settled(chosen: Mapping[str, StageResult], known: Sequence[StageResult], workdir: Workdir) -> bool:
    """The workdir holds the chosen results in their places, all finished, and no other."""
    held, wanted = (
        {(r.token, r.lender) for r in each.values()} for each in (present(known, workdir), chosen)
    )
    return workdir.finished() == list(chosen) and held == wanted


def require_same_terms(recipe: config.Recipe, identities: Mapping[str, Identity], workdir: Workdir) -> None:
    """One statement covers all that a private workdir has ever held, so what it is about cannot change."""
    claim, results = Statement.load(workdir.path), own_results(workdir)
    has_terms = claim and (claim.mechanisms or not claim.void)
    if not results or not (has_terms or recipe.settings.privacy.is_on):
        return
    saved = config.resolve(workdir.read()["config"])
    before, now = (_terms(each, workdir) for each in (saved, recipe))
    if set(saved.settings.privacy.public) <= set(recipe.settings.privacy.public):  # More may be declared.
        del now["privacy.public"]
    for key, value in now.items():
        require(
            before[key] == value,
            f"the workdir {workdir.path} holds results under other privacy terms: {key} is {before[key]!r}"
            f" there and {value!r} here; choose another --workdir",
        )
    files = [result.files for result in results] + [wanted.files for wanted in identities.values()]
    starts = {digests[identity.START] for digests in files if identity.START in digests}
    require(
        len(starts) < 2,
        f"the private workdir {workdir.path} began from another starting model; choose another --workdir",
    )


def require_no_unasked_charge(
    identities: Mapping[str, Identity],
    chosen: Mapping[str, StageResult],
    known: Sequence[StageResult],
    unpaid: Collection[str],
) -> None:
    """An unchanged line must not pay twice because a folder was deleted, or a recipe has since changed."""
    own = [result for result in known if not result.lender and result.stage in identities]
    former = [result for result in own if result.entry == result.stage]  # Begun in an older format.
    restoring = {
        f"--config.{key}={shlex.quote(shorthand.spell(result.settings[key]))}"
        for result in former
        for key, value in identities[result.stage].settings.items()
        if result.settings.get(key, value) != value
    }
    had_nothing_gone = choose(identities, known)
    for paid in own:
        if not paid.mechanism or paid.stage not in unpaid or chosen[paid.stage].token == paid.token:
            continue
        require(
            had_nothing_gone[paid.stage].token != paid.token,
            f"the stage {paid.stage} would be charged again, as its result or one that it used was deleted;"
            " restore that, or choose another --workdir",
        )
        remedy = f"add {' '.join(sorted(restoring))}" if restoring else "restore its inputs"
        require(
            paid not in former,
            f"the stage {paid.stage} was paid for under an older release, and would be charged again;"
            f" {remedy} to keep it, or choose another --workdir",
        )


def _terms(recipe: config.Recipe, workdir: Workdir) -> dict[str, object]:
    privacy, folded = recipe.settings.privacy, graph.fold(recipe.settings, recipe.stages)
    terms = schema.flatten({"privacy": vars(privacy)}) | {"model.source": recipe.settings.model.source}
    del terms["privacy.cap"]
    terms["privacy.epsilon"] = "finite" if privacy.is_on else "inf"
    return terms | {"the protected data": exposure.protected_sources(folded, recipe.protection(workdir))}


def commit() -> str:
    """That of the git repository in which the command runs, if there is one."""
    command = ["git", "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.strip()
    except OSError:
        return ""
