"""Runs a recipe's stages in a workdir. A finished stage is skipped, so the same call resumes a run."""

import logging
import re
import time
from collections.abc import Callable

from anon_jax.data import corpus
from anon_jax.errors import UserError
from anon_jax.experiment import config, exporting, loading, schema
from anon_jax.experiment.run import RANDOM, Run
from anon_jax.experiment.workdir import Workdir
from anon_jax.models import hf_export, tiny

_log = logging.getLogger(__name__)

# These say where and how the work is done, not what it is. They may change when a run resumes.
_FREE_KEYS = re.compile(r"(mesh|batching)\..*|model\.(remat|attention)|\w+\.profile_steps")


def run(recipe: config.Recipe, path: str, show: Callable[[str], object] = print) -> None:
    workdir = Workdir(path)
    state = Run(recipe.settings, workdir)
    if workdir.exists():
        _require_same_config(recipe, workdir)
    else:
        workdir.require_unused()

    # All that can be refused beforehand is refused before the workdir takes this config.
    if not workdir.exists() or workdir.finished() != list(recipe.stages):
        recipe.settings.mesh.build()
        if recipe.settings.model.source != RANDOM:
            loading.folder_of(state.start)
        for name, stage in recipe.stages.items():
            stage.check(state, name)
    if not workdir.exists():
        workdir.create(recipe.to_dict())
    if recipe.settings.model.source == RANDOM:
        _write_random_model(state)

    for name, stage in recipe.stages.items():
        if name in workdir.finished():
            _log.info("%s: already finished", name)
        else:
            _log.info("%s: starting", name)
            started = time.monotonic()
            stage.run(state, name)
            workdir.finish(name)
            state.loader.loaded.clear()
            _log.info("%s: finished in %.0f s", name, time.monotonic() - started)
        if summary := stage.summary(state, name):
            show(summary)


def _require_same_config(recipe: config.Recipe, workdir: Workdir) -> None:
    saved = schema.flatten(config.resolve(workdir.read()["config"]).to_dict())
    wanted = schema.flatten(recipe.to_dict())
    for key in saved | wanted:
        if saved.get(key) != wanted.get(key) and not _FREE_KEYS.fullmatch(key):
            raise UserError(
                f"the workdir {workdir.path} holds a different config: {key} is {saved.get(key)!r} there"
                f" and {wanted.get(key)!r} here; choose another --workdir"
            )


def _write_random_model(state: Run) -> None:
    folder = state.workdir.path / state.start
    if not folder.exists():
        texts = [text for record in corpus.generate("train") for text in (record.text, record.rewrite or "")]
        model = tiny.random_model(texts, state.settings.mesh.build(), state.settings.seed)
        with exporting.whole_folder(folder) as temporary:
            hf_export.save_merged(model, temporary)
