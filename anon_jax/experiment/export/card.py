"""An export's model card. It names no file or folder of the user's."""

from collections.abc import Iterable
from pathlib import Path

import tabulate

from anon_jax.anonymization import rewriter
from anon_jax.datasets import sources
from anon_jax.experiment.workdir import Workdir
from anon_jax.models import hf_files
from anon_jax.models.hf_import import StoredModel
from anon_jax.privacy.statement import OUTSIDE, Statement
from anon_jax.runtime import storage
from anon_jax.synthesis import generator

_HEAD = """\
---
library_name: {library}
pipeline_tag: text-generation
tags: [anon_jax]
{base_line}---

# {name}

Exported by anon_jax. The licences of the base model and of the training data apply to it.
"""
_ANONYMIZER = """
It rewrites a text so that less can be inferred about its author. That reduces risk and guarantees nothing.
"""
_USAGE = """
    anon-jax anonymize --model=THIS_FOLDER --input=notes.txt --output=anonymized.txt

Elsewhere, decode greedily, with the `instruction` in `anonymizer.json` as the system message and the text
as the user's. Give it about `piece_words` words at a time, or the whole text if that is 0. If the chat
template can think, pass it `enable_thinking=False`.
"""
_GGUF_USAGE = """
Send the text as the user's message, with no system message: the chat template holds the instruction. Give it
about `piece_words` words at a time (see `anonymizer.json`), or the whole text if that is 0. Nothing masks
identifiers or checks a reply, as `anon-jax anonymize` does.
"""
_SHOWN_ATTACK = "\nIt was trained to be shown its own attack, which only `anon-jax` does.\n"
_METHODS = {
    "generalize": "\nIt changes only the words in braces, and finds none itself: `I teach in {Porto}.`\n",
    "feedback": _SHOWN_ATTACK,
    "refine": _SHOWN_ATTACK,
}
_GENERATOR = """
It writes synthetic text. Its prompt and its distribution of features are in `generator.json`.
"""
_GENERATOR_USAGE = """
    anon-jax synthesize --model=THIS_FOLDER --count=1000 --output=synthetic.jsonl
"""
_GGUF_FILES = """
A JSON file named here lies beside the model as `NAME.gguf.FILE.json`, and in its metadata as `anon_jax.FILE`.
"""
_UNPROTECTED = "It was trained without differential privacy, so its weights can reveal its training text."


def render(stored: StoredModel, folder: Path, name: str, library: str) -> str:
    """`folder` holds the export's prompt and statement. `library` is transformers, peft or gguf."""
    base, stages = _training(stored)
    text = _HEAD.format(
        library=library,
        base_line="" if hf_files.is_folder(base) or "/" not in base else f"base_model: {base}\n",
        name=name,
    )
    is_generator, is_gguf = (stored.folder / generator.FILE_NAME).exists(), library == "gguf"
    if (folder / rewriter.FILE_NAME).exists():
        text += _ANONYMIZER + (_GGUF_USAGE if is_gguf else _USAGE)
        text += _METHODS.get(rewriter.PromptTemplate.load(folder).method, "")
    if is_generator:
        text += _GENERATOR + ("" if is_gguf else _GENERATOR_USAGE)
    if is_gguf:
        text += _GGUF_FILES
    if found := Statement.load(folder):
        outside = "".join(f"\n- {item}" for item in OUTSIDE)
        text += f"\n## Privacy\n\n{found.sentence()}\n"
        text += (
            ""
            if found.void
            else f"\n`privacy.json` lists the mechanisms. Outside the guarantee are:\n{outside}\n"
        )
    elif is_generator or (stored.folder / rewriter.FILE_NAME).exists():
        text += f"\n## Privacy\n\n{_UNPROTECTED}\n"
    elif (folder / rewriter.FILE_NAME).exists():
        text += "\n## Privacy\n\nIts prompt was searched for on texts, and may quote them.\n"
    if stages:
        text += f"\n## Training\n\n{tabulate.tabulate(stages, headers='keys', tablefmt='github')}\n"
    return text


def _training(stored: StoredModel) -> tuple[str, list[dict[str, object]]]:
    """The model that it started from and, if it lies in a workdir, the stages that made it."""
    if not hf_files.is_folder(stored.name):
        return stored.root.name, []
    stage = storage.resolve(stored.name).parent
    is_staged = stored.name.endswith("/model") and (stage / "metrics.jsonl").exists()
    workdir = Workdir(str(stage.parent)) if is_staged else None
    if not workdir or stage.name not in (trained := workdir.trained()):
        return stored.root.name, []
    config = workdir.read()["config"]
    rows = [
        {
            "stage": section["kind"],
            "data": _public(section["data"]) if "data" in section else "-",
            **{key: section[key] for key in ("steps", "batch_size", "learning_rate")},
            "LoRA rank": section["lora"]["rank"] or "none",
        }
        for section in (config[name] for name in trained[: trained.index(stage.name) + 1])
    ]
    is_ours = hf_files.is_folder(stored.root.name) and stored.root.name.startswith(f"{workdir.path}/")
    return hf_files.canonical(config["model"]["source"]) if is_ours else stored.root.name, rows


def _public(names: Iterable[str]) -> str:
    return ", ".join(
        dict.fromkeys(name if name in sources.SOURCES else "the trainer's own" for name in names)
    )
