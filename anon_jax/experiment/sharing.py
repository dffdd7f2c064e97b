"""Computes a stage once for all the runs of a sweep that agree on everything it depends on."""

import contextlib
import hashlib
import json
import logging
from collections.abc import Iterator

from anon_jax.experiment.config import Recipe
from anon_jax.experiment.stages import TeachStage
from anon_jax.experiment.stages.training import TrainingStage
from anon_jax.experiment.workdir import Workdir
from anon_jax.runtime import hosts, locks, storage

_log = logging.getLogger(__name__)


def identity(recipe: Recipe, name: str) -> str:
    """A stage depends on the top-level settings, the teaching and training before it, and its section."""
    earlier = list(recipe.stages)[: list(recipe.stages).index(name)]
    needed = [
        *(other for other in earlier if isinstance(recipe.stages[other], TrainingStage | TeachStage)),
        name,
    ]
    values = {k: v for k, v in recipe.to_dict().items() if k in needed or k not in recipe.stages}
    return hashlib.sha256(json.dumps(values | {"stages": needed}, sort_keys=True).encode()).hexdigest()[:16]


@contextlib.contextmanager
def turn(recipe: Recipe, name: str, workdir: Workdir) -> Iterator[None]:
    """Copies the stage from a run that has it. Otherwise those that want it wait until this block ends."""
    claim = workdir.path.parent / "stages" / f"{name}-{identity(recipe, name)}"

    def adopt() -> bool:
        donor = Workdir(str(workdir.path.parent / claim.read_text())) if claim.exists() else workdir
        if name not in donor.finished():
            storage.write(claim, workdir.path.name.encode())
            return False
        _log.info("%s: copying from %s", name, donor.path.name)
        storage.remove(workdir.path / name)
        storage.copy_folder(donor.path / name, workdir.path / name, skip=("checkpoints", "parts"))
        return True

    with contextlib.ExitStack() as stack:
        if name not in workdir.finished():
            stack.enter_context(locks.hold(claim.with_suffix(".lock"), wait=True))
            if hosts.lead(adopt):
                workdir.finish(name)
        yield
