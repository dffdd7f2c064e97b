"""Computes a stage once for all the runs of a sweep that agree on everything it depends on."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator

from etils import epath

from anon_jax.experiment.config import Recipe
from anon_jax.experiment.stages import AssessStage, EvaluateStage, ExportStage, FidelityStage, Spending
from anon_jax.experiment.workdir import Workdir
from anon_jax.runtime import hosts, locks, storage

_log = logging.getLogger(__name__)
_READ_BY_NONE = (AssessStage, EvaluateStage, ExportStage, FidelityStage)


def identity(recipe: Recipe, name: str) -> str:
    """A stage depends on the top-level settings, its section, and the stages before it that others read.

    In a private run, each stage's noise also depends on every other's part of the budget.
    """
    earlier = list(recipe.stages)[: list(recipe.stages).index(name)]
    needed = [*(other for other in earlier if not isinstance(recipe.stages[other], _READ_BY_NONE)), name]
    if recipe.settings.privacy.is_on:
        needed += [other for other, stage in recipe.stages.items() if isinstance(stage, Spending)]
    values = {k: v for k, v in recipe.to_dict().items() if k in needed or k not in recipe.stages}
    return hashlib.sha256(json.dumps(values | {"stages": needed}, sort_keys=True).encode()).hexdigest()[:16]


def donor(recipe: Recipe, name: str, workdir: Workdir) -> Workdir | None:
    """A run beside this one that has finished the stage."""
    claim = _claim(recipe, name, workdir)
    found = Workdir(str(workdir.path.parent / claim.read_text())) if claim.exists() else workdir
    return found if name in found.finished() else None


def offer(recipe: Recipe, workdir: Workdir) -> None:
    """A workdir of format 1 left its claims under other identities. Its stages must not be paid for twice."""
    for name in workdir.finished():
        if not (claim := _claim(recipe, name, workdir)).exists():
            storage.write(claim, workdir.path.name.encode())


def _claim(recipe: Recipe, name: str, workdir: Workdir) -> epath.Path:
    return workdir.path.parent / "stages" / f"{name}-{identity(recipe, name)}"


@contextlib.contextmanager
def turn(recipe: Recipe, name: str, workdir: Workdir) -> Iterator[None]:
    """Copies the stage from a run that has it. Otherwise those that want it wait until this block ends."""
    claim = _claim(recipe, name, workdir)

    def adopt() -> bool:
        if not (other := donor(recipe, name, workdir)):
            storage.write(claim, workdir.path.name.encode())
            return False
        _log.info("%s: copying from %s", name, other.path.name)
        for source, target in ((other.path, workdir.path), (other.private, workdir.private)):
            if (source / name).exists():
                storage.remove(target / name)
                storage.copy_folder(source / name, target / name, skip=("checkpoints", "parts"))
        return True

    with contextlib.ExitStack() as stack:
        if name not in workdir.finished():
            stack.enter_context(locks.hold(claim.with_suffix(".lock"), wait=True))
            if hosts.lead(adopt):
                workdir.finish(name)
        yield
