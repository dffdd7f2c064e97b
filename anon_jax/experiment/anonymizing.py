"""Builds the anonymizer from the names and settings that a user gives."""

import dataclasses
import importlib.metadata
import logging
import re
from collections.abc import Sequence

from anon_jax.anonymization import language
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods.base import Method
from anon_jax.anonymization.methods.prompting import OnePass
from anon_jax.anonymization.methods.searched import Searched
from anon_jax.anonymization.pii.rules import Rules
from anon_jax.anonymization.rewriter import GENERIC
from anon_jax.anonymizer.hiding import Hiding, is_none
from anon_jax.anonymizer.methods import CHECKER, Checked, Evidence
from anon_jax.anonymizer.pipeline import Pipeline
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.errors import require, require_choice
from anon_jax.experiment import loading, rewriting
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.inference import text_encoder
from anon_jax.inference.remote import Remote, is_server
from anon_jax.models import hf_files
from anon_jax.runtime import storage

_SIZES = {
    CHECKER: "730 MB",
    "FacebookAI/roberta-base": "500 MB",
    "cross-encoder/nli-MiniLM2-L6-H768": "330 MB",
    text_encoder.DEFAULT: "90 MB",
}
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Choices:
    model: str = ""  # Empty is the rewriter that ships.
    method: str = ""  # Empty is the one that the model was trained for.
    prompts: str = ""
    point: str = "best"
    hide: tuple[str, ...] = ()  # Empty is each of the eight attributes that is not kept; "none" is none.
    keep: tuple[str, ...] = ()
    keep_identifiers: tuple[str, ...] = ()
    mask_dates: bool = False
    mask_pattern: tuple[str, ...] = ()
    always_mask: tuple[str, ...] = ()
    never_mask: tuple[str, ...] = ()
    strength: float = 0.5
    replace: str = "rewrite"
    languages: tuple[str, ...] = ("en",)
    finder: str = ""  # Empty is the one that ships.
    checker: str = ""  # Empty is `CHECKER`.
    verifier: str = ""  # Empty is the one that ships.
    tagger: str = ""  # Empty leaves names to the finder.
    encoder: str = ""  # Empty is the default sentence encoder.
    dtype: str = "float32"
    int8: bool = False
    allow_remote: tuple[str, ...] = ()

    def build(self, models: ModelRegistry | None = None) -> Pipeline:
        """Every mistake in the settings is refused before a download."""
        hiding, checked = Hiding.named(self.hide, self.keep, self.strength), self._checked()
        rules = Rules.named(
            keep=self.keep_identifiers,
            dates=self.mask_dates,
            patterns=self.mask_pattern,
            always=self.always_mask,
            never=self.never_mask,
        )
        require(
            hiding.hide or not (self.model or self.method),
            "--hide=none rewrites nothing, so it takes no model or method",
        )
        require(not (self.prompts and self.method), "give a method or a file of prompts, not both")
        require(self.model or not self.prompts, "a file of prompts needs the model that it was searched for")
        require(not is_server(checked.model), "the checker scores the original text, so it must be local")
        language.require_known(self.languages)
        require(
            self.finder or set(self.languages) == {"en"},
            "the finder that ships reads English only; for another language, give your own as --finder",
        )
        if self.prompts:
            Searched(self.prompts, self.point).template()
        if not self.hide and (twins := {*ATTRIBUTES} - {a.name for a in (*hiding.hide, *hiding.keep)}):
            _log.warning("The same words show what you keep and the %s, so it is not hidden.", *twins)
        _announce(self._models())
        registry = dataclasses.replace(models or self.registry(), aliases={"": self.model or checked.model})
        names = (
            tuple(attribute.name for attribute in hiding.hide if attribute.name in ATTRIBUTES) or ATTRIBUTES
        )
        method = self._method(registry, hiding)
        if isinstance(method, Evidence):
            require(
                method == type(method)(rewriter=method.rewriter),
                "give that method's settings as flags, such as --strength and --finder",
            )
            checked, method = dataclasses.replace(checked, rewriter=method.rewriter or self.model), None
        if method:
            rewriting.check(method, registry)
        pipeline = dataclasses.replace(
            checked.pipeline(Context(registry, names), hiding), languages=self.languages, rules=rules
        )

        def first_pass(texts: Sequence[str]) -> list[str | None]:
            assert method
            done = rewriting.run(method, [Record(text) for text in texts], registry, names).trajectories
            return [None if t.reason else t.after().text for t in done]

        return dataclasses.replace(pipeline, first_pass=first_pass) if method else pipeline

    def identity(self) -> list[object]:
        """What a job's results depend on. A model that is trained again under the same name is another."""
        local = [name for name in self._models() if not is_server(name) and not storage.is_remote(name)]
        paths = [path for name in local for path in sorted(loading.folder_of(name).iterdir())]
        prompts = Searched(self.prompts, self.point).template() if self.prompts else None
        version = importlib.metadata.version("anon_jax")
        return [version, repr(self), repr(prompts), [(str(path), path.stat().st_mtime_ns) for path in paths]]

    def registry(self) -> ModelRegistry:
        return ModelRegistry(
            self.dtype, remote=Remote(allow=self.allow_remote), int8=self.int8, compact_encoders=True
        )

    def answerer(self) -> str:
        """The local model that can hold a conversation, which a rewriter of marked sentences cannot."""
        is_general = self.model and loading.template_of(self.model).method != "generalize"
        return self.model if is_general else self._checked().model

    def _checked(self) -> Checked:
        require_choice("replace", self.replace, ["rewrite", "tags"])
        return Checked(
            strength=self.strength,
            replace="tags" if is_none(self.hide) else self.replace,
            finder=self.finder,
            model=self.checker or CHECKER,
            encoder=self.encoder or text_encoder.DEFAULT,
            verifier=self.verifier,
            tagger=self.tagger,
        )

    def _method(self, registry: ModelRegistry, hiding: Hiding) -> Method | None:
        if self.prompts:
            return Searched(self.prompts, self.point)
        if not (self.model or self.method):
            return None
        method = rewriting.named_method(self.method, registry)
        is_untrained = method == OnePass() and registry.template("").instruction == GENERIC.instruction
        if is_untrained and (self.hide or self.keep):
            return OnePass(instruction=_instruction(hiding))
        return method

    def _models(self) -> list[str]:
        checked, has_own = self._checked(), any(":" in name for name in (*self.hide, *self.keep))
        names = [self.model, *checked.classifiers(), *checked.language_models(), *checked.encoders()]
        return [
            name for name in (*names, checked.encoder if has_own and not is_none(self.hide) else "") if name
        ]


def _instruction(hiding: Hiding) -> str:
    hidden, kept = (", ".join(attribute.name for attribute in group) for group in (hiding.hide, hiding.keep))
    keeping = f" Keep what shows their {kept}." if kept else ""
    return f"{GENERIC.instruction}\nHide the author's {hidden}.{keeping}"


def _announce(names: Sequence[str]) -> None:
    for name in dict.fromkeys(loading.hub_model(name) for name in names if not is_server(name)):
        is_on_hub = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not hf_files.is_folder(name)
        if is_on_hub and not hf_files.is_cached(name):
            size = f" ({_SIZES[name]})" if name in _SIZES else ""
            _log.warning("Downloading %s%s from Hugging Face, once. Your text is not sent there.", name, size)
