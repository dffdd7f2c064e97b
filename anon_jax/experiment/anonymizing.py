"""Builds the guarded anonymizer from the names and settings that a user gives."""

import dataclasses
import importlib.metadata
import logging
import re
from collections.abc import Sequence

import huggingface_hub

from anon_jax.anonymization import language
from anon_jax.anonymization.evidence import secrets
from anon_jax.anonymization.evidence.editing import Editor, Tradeoff
from anon_jax.anonymization.evidence.reader import Reader
from anon_jax.anonymization.evidence.topics import Topics
from anon_jax.anonymization.guard import TAGGER, Guard
from anon_jax.anonymization.methods.base import Method
from anon_jax.anonymization.methods.evidence import Evidence
from anon_jax.anonymization.methods.prompting import OnePass
from anon_jax.anonymization.methods.searched import Searched
from anon_jax.anonymization.rewriter import GENERIC
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.experiment.workshop import Workshop
from anon_jax.inference import text_encoder
from anon_jax.inference.remote import Remote, is_server
from anon_jax.models import hf_files
from anon_jax.runtime import storage

CHECKER = "HuggingFaceTB/SmolLM2-135M-Instruct"
_SIZES = {CHECKER: "270 MB", TAGGER: "430 MB", text_encoder.DEFAULT: "90 MB"}
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Choices:
    model: str = ""  # Empty is evidence-guided editing by the checker.
    method: str = ""  # Empty is the one that the model was trained for.
    prompts: str = ""
    point: str = "best"
    hide: tuple[str, ...] = ()  # Empty is every built-in attribute that is not kept.
    keep: tuple[str, ...] = ()
    strength: float = 0.5
    languages: tuple[str, ...] = ("en",)
    checker: str = ""  # Empty is `CHECKER`.
    tagger: str = ""  # Empty is `TAGGER`.
    encoder: str = ""  # Empty is the default sentence encoder.
    dtype: str = "float32"
    allow_remote: tuple[str, ...] = ()

    def models(self) -> list[str]:
        checker = self.checker or CHECKER
        return [self.model or checker, checker, self.tagger or TAGGER, self.encoder or text_encoder.DEFAULT]

    def build(self, loader: loading.Loader | None = None) -> Guard:
        """Every mistake in the settings is refused before a download."""
        keep = tuple(map(secrets.named, self.keep))
        hide = tuple(map(secrets.named, self.hide)) or secrets.all_but(keep)
        both = {secret.name for secret in hide} & {secret.name for secret in keep}
        require(not both, f"{', '.join(sorted(both))} cannot be both hidden and kept")
        require(hide, "every attribute is kept, so there is nothing to hide")
        require(not (self.prompts and self.method), "give a method or a file of prompts, not both")
        require(self.model or not self.prompts, "a file of prompts needs the model that it was searched for")
        language.require_known(self.languages)
        tradeoff, (model, checker, tagger, encoder) = Tradeoff(self.strength), self.models()
        shop = Workshop(loader or self.loader(), {"": model})
        if self.prompts:
            Searched(self.prompts, self.point).style()
        if not self.hide and (twins := {*ATTRIBUTES} - {secret.name for secret in (*hide, *keep)}):
            _log.warning("The same words show what you keep and the %s, so it is not hidden.", *twins)
        _announce(self.models())
        method: Method | None
        method = Searched(self.prompts, self.point) if self.prompts else shop.method(self.method)
        if not (self.model or self.method) or method == Evidence():
            method = None
        elif (
            method == OnePass() and shop.style("").instruction == GENERIC.instruction and (self.hide or keep)
        ):
            method = OnePass(instruction=_instruction(hide, keep))
        if method:
            shop.check(method)
        require(
            not is_server(checker),
            "the checker reads the original text and scores options, so it must be local",
        )
        names = tuple(secret.name for secret in hide if secret.name in ATTRIBUTES) or ATTRIBUTES

        def rewrite(texts: Sequence[str]) -> list[str | None]:
            assert method
            done = shop.run(method, [Record(text) for text in texts], names).trajectories
            return [None if t.reason else t.after().text for t in done]

        reading = shop.loader.language_model(checker)
        writing = reading if method else shop.loader.language_model(model)
        editor = Editor(
            writing, Reader(reading), Topics(shop.loader.encoder(encoder).embed), hide, keep, tradeoff
        )
        return Guard(
            rewrite if method else None, shop.loader.encoder(tagger).entities, editor, self.languages
        )

    def identity(self) -> list[object]:
        """What a job's results depend on. A model that is trained again under the same name is another."""
        local = [name for name in self.models() if not is_server(name) and not storage.is_remote(name)]
        folders = [*map(loading.folder_of, local)]
        paths = [path for folder in folders for path in sorted(folder.iterdir())]
        prompts = Searched(self.prompts, self.point).style() if self.prompts else None
        version = importlib.metadata.version("anon_jax")
        return [version, repr(self), repr(prompts), [(str(path), path.stat().st_mtime_ns) for path in paths]]

    def loader(self) -> loading.Loader:
        return loading.Loader(self.dtype, remote=Remote(allow=self.allow_remote))


def _instruction(hide: Sequence[secrets.Secret], keep: Sequence[secrets.Secret]) -> str:
    kept = f" Keep what shows their {', '.join(secret.name for secret in keep)}." if keep else ""
    return f"{GENERIC.instruction}\nHide the author's {', '.join(secret.name for secret in hide)}.{kept}"


def _announce(names: Sequence[str]) -> None:
    for name in dict.fromkeys(hf_files.canonical(name) for name in names if not is_server(name)):
        is_on_hub = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name) and not hf_files.is_folder(name)
        if is_on_hub and not huggingface_hub.try_to_load_from_cache(name, "config.json"):
            size = f" ({_SIZES[name]})" if name in _SIZES else ""
            _log.warning("Downloading %s%s from Hugging Face, once. Your text is not sent there.", name, size)
