"""Runs methods by name, counts their tokens, and keeps finished work so that it is never done twice."""

import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

from etils import epath

from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods import METHODS
from anon_jax.anonymization.methods.base import Method, Trajectory
from anon_jax.anonymization.methods.searched import Searched
from anon_jax.anonymization.rewriter import GENERALIZING, GENERIC
from anon_jax.anonymizer.methods import Checked, Evidence
from anon_jax.data import rounds
from anon_jax.data.records import Record
from anon_jax.experiment import loading, sections
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.inference.language_model import Cost, among, naming
from anon_jax.models import hf_files, token_classifier
from anon_jax.runtime import hosts, storage

MEMORY_FILE = "memory.json"
FORMAT = 1
CHUNK = 100  # Texts between two saves.
_UNSAVED_CHUNK = 2000  # Each chunk ends with idle decode slots.
_log = logging.getLogger(__name__)


class Output(NamedTuple):
    trajectories: list[Trajectory]
    cost: Cost
    memory: dict[str, Any]


def named_method(text: str, models: ModelRegistry) -> Method:
    """A model's name stands for the method that it was trained for."""
    section = text if isinstance(text, sections.MethodSection) else sections.MethodSection(text)
    section.require_no_typo(models.aliases)
    text = str(text)
    if (method := section.settings) is not None:
        if isinstance(method, Searched):
            model = method.model or models.searches.get(method.prompts, "")
            return dataclasses.replace(method, prompts=models.locate(method.prompts), model=model)
        return method
    template, kinds = models.template(text), dict[str, Any](METHODS)
    if template.method == GENERALIZING.method:
        return Checked(rewriter=text)
    if template.method == "rewrite":
        return kinds[template.method](model=text)
    return kinds[template.method](model=text, rounds=template.rounds)


def check(settings: Any, models: ModelRegistry) -> None:
    """Refuses the models of a method, attacker or task before any work is done."""
    for name in sections.models(settings):
        models.check(name)
    for key in getattr(settings, "scorers", ()):
        loading.require_local(models.locate(getattr(settings, key)))
    if isinstance(settings, Searched) and settings.prompts not in map(models.locate, models.pending):
        settings.template()
    for encoder in sections.encoders(settings):
        loading.encoder_shape(encoder)
    for name in settings.classifiers() if isinstance(settings, Evidence) else ():
        if name not in models.pending:
            token_classifier.base_of(hf_files.locate(models.locate(name)))
    if getattr(settings, "memory", "") not in models.pending:
        _memory(settings, models)


def run(
    method: Method,
    records: Sequence[Record],
    models: ModelRegistry,
    attributes: tuple[str, ...],
    *,
    seed: int = 0,
    is_training: bool = False,
    parts: epath.Path | None = None,
) -> Output:
    """`attributes` are what to hide, unless the method's model was trained on a list of its own.

    Finished chunks are kept in the folder `parts`.
    """
    if hasattr(method, "model") and not isinstance(method, Evidence):
        template = models.template(method.model)
        if template.instruction != GENERIC.instruction:
            attributes = template.attributes
    total, results, memory = Cost(), [], _memory(method, models)
    size = CHUNK if parts else _UNSAVED_CHUNK
    for start in range(0, len(records), size):
        chunk, cost = records[start : start + size], Cost()
        counting = dataclasses.replace(models, cost=cost)
        context = Context(counting, attributes, (seed + start) % 2**32, is_training, memory)
        # A file's rewrites are read anew.
        path = parts / _part_name(method, chunk, context) if parts and hasattr(method, "model") else None
        if path and hosts.lead(path.exists):
            saved = storage.read_json(path)
        else:
            with naming([record.origin for record in records]), among(range(start, start + len(chunk))):
                done = method.run(chunk, context)
            rows = [{"rounds": rounds.to_json(t.rounds), "reason": t.reason} for t in done]
            saved = {"trajectories": rows, "cost": dataclasses.asdict(cost), "memory": memory}
            if path:
                hosts.lead(functools.partial(storage.write_json, path, saved))
        results += [Trajectory(rounds.from_json(t["rounds"]), t["reason"]) for t in saved["trajectories"]]
        total.add(**saved["cost"])
        memory = saved["memory"]
        if len(records) > size:
            _log.info("%d of %d texts", len(results), len(records))
    return Output(results, total, memory)


def _part_name(method: Method, records: Sequence[Record], context: Context) -> str:
    texts = [(record.text, record.leaks, record.profile) for record in records]
    inputs = [repr(method), context.attributes, context.is_training, context.memory, context.seed, texts]
    return f"{hashlib.sha256(json.dumps(inputs, sort_keys=True).encode()).hexdigest()[:24]}.json"


def _memory(settings: Any, models: ModelRegistry) -> dict[str, Any]:
    if not (name := getattr(settings, "memory", "")):
        return {}
    return storage.read_versioned(storage.resolve(models.locate(name)) / MEMORY_FILE, FORMAT)["memory"]
