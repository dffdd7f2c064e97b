"""Finds a recipe, applies overrides to it, and resolves it into settings and stages."""

import copy
import dataclasses
import importlib.resources
import json
import logging
import math
import runpy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from anon_jax.anonymization.methods.base import LATEST, UNTRAINED
from anon_jax.errors import UserError, require, require_choice
from anon_jax.experiment import effects, schema, shorthand
from anon_jax.experiment.dp.budgeting import Spend
from anon_jax.experiment.dp.protection import Protection
from anon_jax.experiment.sections import KindOrModel
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.stages import KINDS, Spending, Stage
from anon_jax.experiment.stages.training import ModelStage, with_adapters
from anon_jax.experiment.workdir import Workdir

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Recipe:
    settings: Settings
    stages: dict[str, Stage]  # In the order they run.

    def spends(self) -> dict[str, Spend]:
        """What each stage releases of the protected data, for those that release any."""
        asked = {name: s.spend(self.settings) for name, s in self.stages.items() if isinstance(s, Spending)}
        return {name: spend for name, spend in asked.items() if spend}

    def protection(self, workdir: Workdir) -> Protection:
        return Protection(self.settings.privacy, workdir, self.stages, self.spends(), self.settings.seed)

    def to_dict(self) -> dict[str, Any]:
        kinds = {cls: kind for kind, cls in KINDS.items()}
        sections = {name: {"kind": kinds[type(s)], **vars(s)} for name, s in self.stages.items()}
        return _plain(vars(self.settings) | sections)

    def flat(self) -> dict[str, Any]:
        """By dotted key, as they read back from JSON."""
        return json.loads(json.dumps(schema.flatten(self.to_dict())))


def defaults() -> ConfigDict:
    """Every top-level key at its default."""
    return ConfigDict(dataclasses.asdict(Settings()))


def stage(kind: str) -> ConfigDict:
    """A section for a stage of this kind, with every key at its default."""
    require_choice("stage kind", kind, KINDS)
    return ConfigDict({"kind": kind, **_plain(KINDS[kind]())}, type_safe=False).lock()


def load(name: str, overrides: Mapping[str, str], workdir: Workdir | None = None) -> Recipe:
    """`name` is a recipe that ships with the package, or a Python file that defines `get_config()`."""
    former = workdir.former_defaults() if workdir else None
    recipe = customized(read(name)[0], overrides, former or {})
    require_effects([(recipe, overrides)], is_strict=former is None)
    return recipe


def customized(values: dict[str, Any], overrides: Mapping[str, Any], former: Mapping[str, Any]) -> Recipe:
    """With the overrides, and with the `former` defaults of a workdir where the recipe has today's."""
    recipe = resolve(overridden(values, overrides))
    now, kept = recipe.flat(), {}
    for key, (old, new) in former.items():
        if now.get(key) == new and not any(f"{given}.".startswith(f"{key}.") for given in overrides):
            kept[key] = old
    if kept:
        listed = " ".join(f"{key}={shorthand.spell(value)}" for key, value in kept.items())
        _log.info("Unless overridden, these keep the defaults that the workdir began with: %s", listed)
        recipe = resolve(overridden(values, {**overrides, **kept}))
    for value in (value for stage in recipe.stages.values() for value in vars(stage).values()):
        for entry in value if isinstance(value, tuple) else [value]:
            if isinstance(entry, KindOrModel):
                entry.require_no_typo([*recipe.stages, UNTRAINED, LATEST])
    return recipe


def require_effects(runs: Sequence[tuple[Recipe, Mapping[str, Any]]], is_strict: bool) -> None:
    """Each override must have an effect in a run that has it. An older workdir's line is only warned of."""
    reasons: dict[str, list[str]] = {}
    for recipe, overrides in runs:
        for key in overrides:
            reasons.setdefault(key, []).append(effects.why_unused(key, recipe.settings, recipe.stages))
    for key, found in reasons.items():
        if all(found):
            message = f"{key} has no effect in this recipe: {found[0]}"
            require(not is_strict, message)
            _log.warning("%s", message)


def overridden(values: dict[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    values = copy.deepcopy(values)
    for key in sorted(overrides, key=lambda key: key.count(".")):  # A whole is set before its parts.
        schema.override(values, key, copy.deepcopy(overrides[key]))
    return values


def resolve(values: Mapping[str, Any]) -> Recipe:
    values = _without_public_flag(values)
    sections = {k: dict(v) for k, v in values.items() if isinstance(v, Mapping) and "kind" in v}
    for key in values:
        require_choice("config key", key, [*sections, *vars(Settings())])
    settings = schema.build(Settings, {k: v for k, v in values.items() if k not in sections})
    stages = {}
    for name, section in sections.items():
        require(name.isidentifier(), f"the stage name {name!r} must be letters, digits and underscores")
        require(name != "private", "a stage cannot be named private")
        kind = section.pop("kind")
        require_choice("stage kind", kind, KINDS)
        stages[name] = schema.build(KINDS[kind], section, name)
    for name in settings.stages:
        require_choice("stage", name, stages)
    chosen = with_adapters({name: stages[name] for name in settings.stages})
    for name, stage in chosen.items():
        is_full = isinstance(stage, ModelStage) and not stage.adapter.rank
        require(
            not (is_full and settings.model.int8 == "all"),
            f"{name}.lora.rank=0 trains all weights, but model.int8=all freezes them; set it to others",
        )
    return Recipe(settings, chosen)


def read(name: str) -> tuple[dict[str, Any], Any]:
    """A file's config, and what its `get_sweep()` gives if it has one."""
    shipped = {
        Path(entry.name).stem: Path(str(entry))
        for entry in importlib.resources.files("anon_jax.configs").iterdir()
        if entry.name.endswith(".py") and entry.name not in ("__init__.py", "base.py")
    }
    if "/" in name or name.endswith(".py"):
        path = Path(name).expanduser()
        path = path if path.exists() or "/" in name else shipped.get(path.stem, path)
        require(path.is_file(), f"no config file at {name}")
    else:
        require_choice("recipe", name, sorted(shipped))
        path = shipped[name]
    try:
        module = runpy.run_path(str(path))
        return ConfigDict(module["get_config"]()).to_dict(), module.get("get_sweep", lambda: None)()
    except Exception as error:  # The file is the user's own code.
        raise UserError(f"cannot get a config from {name}: {type(error).__name__}: {error}") from error


def _without_public_flag(values: Mapping[str, Any]) -> Mapping[str, Any]:
    """A workdir of format 1 saved privacy.public as true or false. Neither names any data."""
    privacy = values.get("privacy")
    if isinstance(privacy, Mapping) and str(privacy.get("public")).lower() in ("true", "false"):
        return {**values, "privacy": {**privacy, "public": ()}}
    return values


def _plain(value: Any) -> Any:
    if dataclasses.is_dataclass(value):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, str):
        return str(value)
    return "inf" if value == math.inf else value
