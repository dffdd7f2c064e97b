"""The four things that a config or a flag chooses by kind: methods, attackers, tasks and reward terms."""

import dataclasses
import difflib
import typing
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from anon_jax.anonymization import methods
from anon_jax.anonymization.attackers import attacks
from anon_jax.anonymization.methods.base import ModelName
from anon_jax.anonymization.methods.prompting import OnePass
from anon_jax.anonymization.rewards.terms import TERMS
from anon_jax.anonymization.tasks import TASKS
from anon_jax.anonymization.tasks import base as tasks
from anon_jax.anonymizer import methods as pipelines
from anon_jax.errors import require, require_choice
from anon_jax.experiment import plugins
from anon_jax.experiment.schema import Section
from anon_jax.models import hf_files

TASK_PROMPT = "task_prompt"  # One pass with the task's `instruction`.


class KindOrModel(Section):
    """A model's name alone will do too."""

    @property
    def is_model(self) -> bool:
        return not (self.kind in self.kinds or self.is_plugin or "=" in self.strip().partition(" ")[2])

    def require_no_typo(self, models: Iterable[str]) -> None:
        """Refuses a word that is close to a kind, and is no folder, preset or one of `models`."""
        is_unknown = self.isidentifier() and self not in models and hf_files.canonical(self) == self
        if is_unknown and difflib.get_close_matches(self, self.kinds):
            require_choice(self.what, self, self.kinds)


class MethodSection(KindOrModel):
    """For a model, `settings` is None: only its files say which method it was trained for."""

    what = "method"
    kinds: ClassVar[Mapping[str, type]] = {**methods.METHODS, **pipelines.METHODS}

    def build(self, path: str) -> Any:
        return None if self.is_model else super().build(path)


class TaskMethodSection(MethodSection):
    kinds: ClassVar[Mapping[str, type]] = {**MethodSection.kinds, TASK_PROMPT: OnePass}


class AttackerSection(KindOrModel):
    what = "attacker"
    kinds = attacks.ATTACKS

    def build(self, path: str) -> Any:
        return attacks.Options(str(self)) if self.is_model else super().build(path)


class TaskSection(Section):
    """Empty is none."""

    what = "task"
    kinds = TASKS

    def build(self, path: str) -> Any:
        if not self:
            return None
        task = super().build(path)
        tasks.require_sound(task, self.kind)
        return task


class RewardTermSection(Section):
    what = "reward term"
    kinds = TERMS

    def build(self, path: str) -> Any:
        found = plugins.load(self.kind, self.what) if self.is_plugin else None
        if self.is_plugin and not isinstance(found, type):
            require(callable(found), f"the reward term {self.kind!r} is not a function or a dataclass")
            require(not self.given, f"the reward term {self.kind!r} is a function, so it has no settings")
            return found
        term = super().build(path)
        require(callable(term), f"the reward term {self.kind!r} needs __call__(records, rewrites, context)")
        return term

    def with_defaults(self, defaults: Mapping[str, Any]) -> Self:
        """The same text, with these values for the settings that it leaves out."""
        term, unset = type(self)(self), {k: value for k, value in defaults.items() if k not in self.given}
        term.settings = dataclasses.replace(self.settings, **unset) if unset else self.settings
        return term


def models(settings: Any) -> Iterator[str]:
    """The language models in a section's settings. An empty `model` is the default one."""
    if isinstance(settings, pipelines.Evidence):
        yield from settings.language_models()
    elif dataclasses.is_dataclass(settings):
        for key, kind in typing.get_type_hints(type(settings), include_extras=True).items():
            if key == "model" or (kind == ModelName and getattr(settings, key)):
                yield getattr(settings, key)


def encoders(settings: Any) -> list[str]:
    if isinstance(settings, pipelines.Evidence):  # As a method, it has no use for its sentence encoder.
        return settings.encoders()
    return [name for key in ("encoder", "tagger") if (name := getattr(settings, key, ""))]
