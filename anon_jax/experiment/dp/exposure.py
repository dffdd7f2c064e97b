"""Finds what voids a run's guarantee, by following the graph from sources through derived data to models.

Whatever cannot be shown to be public is taken to hold the protected data. Comparing texts never shows that
a source is public: it can only refute what a user has declared.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator

from anon_jax.anonymization import rewriter
from anon_jax.anonymizer.methods import FINDER, REWRITER, VERIFIER
from anon_jax.data.records import SPLITS, Record, identity, unseen
from anon_jax.datasets import sources
from anon_jax.errors import UserError, require
from anon_jax.experiment import loading
from anon_jax.experiment.dp.protection import Leak, Protection
from anon_jax.experiment.graph import CONFIDENTIAL, RANDOM, Graph, Kind, Load, Read, Use
from anon_jax.experiment.run import Run
from anon_jax.experiment.settings import Settings
from anon_jax.experiment.workdir import spelled_out
from anon_jax.files import user_files
from anon_jax.inference.remote import is_server
from anon_jax.models import hf_files, hf_import, presets, token_classifier
from anon_jax.privacy import statement
from anon_jax.privacy.statement import Statement
from anon_jax.synthesis import corpus, generator

# Every model that anon_jax trains is saved with one of these, and an export carries it along.
_OUR_FILES = (rewriter.FILE_NAME, generator.FILE_NAME, token_classifier.LABELS_FILE, statement.FILE_NAME)
_ADVICE = "if it is free of the protected data, name it in privacy.public"


def leaks(run: Run) -> list[Leak]:
    """Each way for protected data to reach a stage's releasable products with no noise, in stage order.

    A leak voids its own stage and all that follow, and so covers every model that they train.
    """
    protected = _protected(run.graph, run.protection.is_private)
    protected_records = functools.cache(lambda: [r for read in protected for r in _records(run, read, True)])
    found: list[Leak] = []
    for stage, node in run.graph.nodes:
        exposed = {leak.stage for leak in found if leak.reads_data}
        for read in node.reads:
            if read.use is Use.CONFINED or (read.use is Use.NOISED and run.protection.is_private(stage)):
                continue
            if read.product is None:
                found += _source_leaks(run, stage, read, protected, protected_records)
            elif read.product in CONFIDENTIAL or read.source in exposed:
                reason = f"read the data without privacy, by way of the stage {read.source}"
                found.append(Leak(stage, reason, reads_data=True))
        if run.protection.is_claiming:
            for load in node.loads:
                found += _load_leaks(run.at(stage), stage, load)
    return found


def protected_sources(graph: Graph, protection: Protection) -> list[str]:
    return sorted({_place(read.source) for read in _protected(graph, protection.is_private)})


def protects_only_public_data(run: Run) -> bool:
    """Such a run is a benchmark, and needs no ledger."""
    protected = _protected(run.graph, run.protection.is_private)
    return bool(protected) and all(_is_public(run.settings, read.source) for read in protected)


def starting_statement(run: Run) -> Statement | None:
    """A model that was trained without privacy may have read the very data that this run protects."""
    privacy, source = run.settings.privacy, run.settings.model.source
    if source == RANDOM or presets.find(loading.canonical(source)) or _is_vouched_for(run.settings, source):
        return None
    found = Statement.load(loading.files_of(source))
    if not found and privacy.is_on and not _is_pretrained(run.settings, source):
        reason = "the starting model was trained without privacy, and privacy.public_start is not set"
        return Statement(privacy.unit, privacy.size, privacy.safe_delta, void=(reason,))
    return found


def require_public_model(run: Run, model: str) -> None:
    require(
        _is_accounted_for(run, model),
        f"{_shown(model)} may know the protected data;"
        " if it never saw it, name it in privacy.public or set privacy.public_start",
    )


def _protected(graph: Graph, is_private: Callable[[str], bool]) -> list[Read]:
    """The sources from outside the run that its mechanisms read, directly or as labelled texts."""
    found = []
    for stage, node in graph.nodes:
        for read in node.reads:
            if read.use is Use.NOISED and is_private(stage):
                origins = graph[read.source].reads if read.product else (read,)
                found += [origin for origin in origins if origin.use is not Use.OPEN]
    return list(dict.fromkeys(found))


def _source_leaks(
    run: Run, stage: str, read: Read, protected: list[Read], protected_records: Callable[[], list[Record]]
) -> Iterator[Leak]:
    settings, reason = run.settings, "read the data without privacy"
    if not settings.privacy.is_on or run.protection.start:
        # Nothing here says which data a starting model's guarantee, or a ledger, is about.
        yield Leak(stage, reason, reads_data=True, detail=read.source)
    elif _place(read.source) in {_place(other.source) for other in protected}:
        yield Leak(stage, reason, reads_data=True, detail=read.source)
    elif not (read.is_public or _is_public(settings, read.source)):
        reason = "read data that is not known to be public"
        yield Leak(stage, reason, reads_data=True, detail=f"{read.source}; {_ADVICE}")
    elif (records := _records(run, read, False)) and len(unseen(records, protected_records())) < len(records):
        yield Leak(stage, reason, reads_data=True, detail=f"{read.source} holds protected texts or authors")


def _load_leaks(run: Run, stage: str, load: Load) -> Iterator[Leak]:
    if load.is_stage or run.graph.is_start(load):
        return  # The run's statement already covers these.
    if load.kind is Kind.PLUGIN:
        if load.name not in run.settings.privacy.public:
            reason = "ran a plug-in that is not known to be public"
            yield Leak(stage, reason, reads_data=False, detail=f"{load.name}; {_ADVICE}")
        return
    try:
        is_accounted_for = _is_accounted_for(run, load.name)
    except UserError:
        if not run.is_finished(stage):
            raise
        return  # The model has since been removed. The workdir's statement keeps what was found then.
    if not is_accounted_for:
        reason = "loaded a model that is not known to be public"
        yield Leak(stage, reason, reads_data=False, detail=f"{_shown(load.name)}; {_ADVICE}")


def _records(run: Run, read: Read, is_protected: bool) -> list[Record]:
    """Texts and authors to compare, each in one spelling. A finished stage's file may be gone."""
    settings = run.settings
    if not sources.exists(read.source):
        return []
    if read.splits:
        splits = SPLITS if is_protected else read.splits
        records = [record for split in splits for record in run.records(read.source, split)]
    elif is_protected:
        documents = corpus.read(read.source, settings.corpus.text_column, settings.privacy.user_column, ())
        records = [Record(document.text, document.user) for document in documents]
    elif read.is_public:
        records = [Record(text) for text in user_files.read_table(read.source).texts("text")]
    else:
        records = []  # Prompts and the like.
    return [dataclasses.replace(r, text=identity(r.text), author=identity(r.author)) for r in records]


def _place(source: str) -> str:
    """One spelling for each data set or file."""
    return source if source in sources.SOURCES else sources.located(source, "")


def _is_public(settings: Settings, source: str) -> bool:
    names = [name for name in (*sources.PUBLIC_FILES, *settings.privacy.public) if not is_server(name)]
    places = {sources.located(name, settings.data_dir) for name in names}
    return source in sources.SOURCES or _place(source) in places


def _is_accounted_for(run: Run, model: str) -> bool:
    """It is public, or the run's statement covers it: the starting model, and those of earlier stages."""
    if _is_pretrained(run.settings, model):
        return True
    name = loading.canonical(model)
    folders = tuple(f"{run.workdir.folder(stage)}/" for stage, _ in run.graph.nodes)
    return name == loading.canonical(run.start) or f"{name}/".startswith(folders)


def _is_vouched_for(settings: Settings, model: str) -> bool:
    privacy = settings.privacy
    if privacy.public_start or model in privacy.public:
        return True
    declared = [hf_files.canonical(name) for name in privacy.public if not is_server(name)]
    public = [FINDER, REWRITER, VERIFIER, *declared]
    return not is_server(model) and hf_files.canonical(spelled_out(model)) in public


def _is_pretrained(settings: Settings, model: str) -> bool:
    """What a pretrained model knows lies outside the guarantee. A user's own fine-tuning does not."""
    if _is_vouched_for(settings, model):
        return True
    if is_server(model):  # It may serve anything.
        return False
    name = loading.canonical(model)
    if presets.find(name):
        return True
    folder = loading.files_of(name)
    if any((folder / file).exists() for file in _OUR_FILES):
        return False
    if (folder / "adapter_config.json").exists():
        return not hf_files.is_folder(name) and _is_pretrained(settings, hf_import.base_of(name, folder))
    return True


def _shown(model: str) -> str:
    """A server's name may hold a key."""
    return "a server's model" if is_server(model) else model
