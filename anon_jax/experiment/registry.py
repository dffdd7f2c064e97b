"""Runs methods by name, counts their tokens, and keeps finished work so that it is never done twice."""

import dataclasses
import hashlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from etils import epath

from anon_jax.anonymization.methods import METHODS
from anon_jax.anonymization.methods.base import Kit, Method, Trajectory
from anon_jax.anonymization.methods.searched import Searched
from anon_jax.anonymization.rewriter import GENERALIZING, GENERIC, PromptTemplate
from anon_jax.anonymizer.methods import Checked, Evidence
from anon_jax.data import rounds
from anon_jax.data.records import Record
from anon_jax.errors import require
from anon_jax.experiment import loading, sections
from anon_jax.inference.language_model import Cost, Metered, among, naming
from anon_jax.models import hf_files, token_classifier
from anon_jax.runtime import hosts, storage

MEMORY_FILE = "memory.json"
FORMAT = 1
_CHUNK = 100  # Texts between two saves.
_UNSAVED_CHUNK = 2000  # Each chunk ends with idle lanes.
_log = logging.getLogger(__name__)


class Output(NamedTuple):
    trajectories: list[Trajectory]
    cost: Cost
    memory: dict[str, Any]


@dataclasses.dataclass(frozen=True)
class ModelRegistry:
    loader: loading.Loader
    # Names that stand for a model or folder, such as a recipe's stages. "" is the default model.
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pending: Mapping[str, PromptTemplate] = dataclasses.field(default_factory=dict)  # Stages not yet trained.
    folder: epath.Path | None = None  # For finished work.
    seed: int = 0
    piece_words: int = GENERIC.piece_words  # For a local model that was not trained to rewrite.
    searches: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Each stage's model.

    def locate(self, name: str) -> str:
        found = self.aliases.get(name, name)
        require(found, "name a model, with --model or with model=NAME after the method")
        return found

    def template(self, name: str) -> PromptTemplate:
        template = self.pending.get(name) or loading.template_of(self.locate(name))
        return (
            dataclasses.replace(template, piece_words=self.piece_words) if template == GENERIC else template
        )

    def method(self, text: str) -> Method:
        """A model's name stands for the method that it was trained for."""
        section = text if isinstance(text, sections.Method) else sections.Method(text)
        section.require_no_typo(self.aliases)
        text = str(text)
        if (method := section.settings) is not None:
            if isinstance(method, Searched):
                model = method.model or self.searches.get(method.prompts, "")
                return dataclasses.replace(method, prompts=self.locate(method.prompts), model=model)
            return method
        template, kinds = self.template(text), dict[str, Any](METHODS)
        if template.method == GENERALIZING.method:
            return Checked(rewriter=text)
        return kinds[template.method](
            model=text, **{} if template.method == "rewrite" else {"rounds": template.rounds}
        )

    def check(self, settings: Any) -> None:
        """Refuses the models of a method, attacker or task before any work is done."""
        for name in sections.models(settings):
            if name not in self.pending:
                self.loader.check(self.locate(name))
        for key in getattr(settings, "scorers", ()):
            loading.require_local(self.locate(getattr(settings, key)))
        if isinstance(settings, Searched) and settings.prompts not in map(self.locate, self.pending):
            settings.template()
        for encoder in sections.encoders(settings):
            loading.encoder_shape(encoder)
        if isinstance(settings, Evidence) and settings.finder and settings.finder not in self.pending:
            token_classifier.base_of(hf_files.locate(self.locate(settings.finder)))
        if getattr(settings, "memory", "") not in self.pending:
            self._memory(getattr(settings, "memory", ""))

    def kit(self, attributes: tuple[str, ...], wrap: Callable[[Any], Any] = lambda model: model) -> Kit:
        def model(name: str) -> Any:
            return wrap(self.loader.any_model(self.locate(name)))

        def finder(name: str) -> Any:
            return self.loader.finder(self.locate(name))

        return Kit(model, self.template, self.loader.encoder, finder, attributes, self.seed)

    def run(
        self, method: Method, records: Sequence[Record], attributes: tuple[str, ...], teaching: bool = False
    ) -> Output:
        """`attributes` are what to hide, unless the method's model was trained on a list of its own."""
        if (
            hasattr(method, "model")
            and not isinstance(method, Evidence)
            and (template := self.template(method.model)).instruction != GENERIC.instruction
        ):
            attributes = template.attributes
        total, results, memory = Cost(), [], self._memory(getattr(method, "memory", ""))
        size = _CHUNK if self.folder else _UNSAVED_CHUNK
        for start in range(0, len(records), size):
            chunk = records[start : start + size]
            with naming([record.origin for record in records]):
                saved = self._chunk(method, chunk, attributes, teaching, memory, start)
            results += [Trajectory(rounds.from_json(t["rounds"]), t["reason"]) for t in saved["trajectories"]]
            total.add(**saved["cost"])
            memory = saved["memory"]
            if len(records) > size:
                _log.info("%d of %d texts", len(results), len(records))
        return Output(results, total, memory)

    def _chunk(
        self,
        method: Method,
        records: Sequence[Record],
        attributes: tuple[str, ...],
        teaching: bool,
        memory: dict[str, Any],
        start: int,
    ) -> dict[str, Any]:
        seed = (self.seed + start) % 2**32
        texts = [(record.text, record.leaks, record.profile) for record in records]
        inputs = json.dumps([repr(method), attributes, teaching, memory, seed, texts], sort_keys=True)
        is_kept = self.folder and hasattr(method, "model")  # A file's rewrites are read anew.
        path = (
            self.folder / f"{hashlib.sha256(inputs.encode()).hexdigest()[:24]}.json" if self.folder else None
        )
        if path and is_kept and hosts.lead(path.exists):
            return storage.read_json(path)
        cost = Cost()
        kit = self.kit(attributes, lambda model: Metered(model, cost))
        with among(range(start, start + len(records))):
            done = method.run(records, dataclasses.replace(kit, seed=seed, teaching=teaching, memory=memory))
        rows = [{"rounds": rounds.to_json(t.rounds), "reason": t.reason} for t in done]
        content = {"trajectories": rows, "cost": dataclasses.asdict(cost), "memory": memory}
        if path and is_kept:
            hosts.lead(lambda: storage.write_json(path, content))
        return content

    def _memory(self, name: str) -> dict[str, Any]:
        if not name:
            return {}
        content = storage.read_json(path := storage.resolve(self.locate(name)) / MEMORY_FILE)
        require(content.get("format") == FORMAT, f"{path} is not in format {FORMAT}; upgrade anon_jax")
        return content["memory"]
