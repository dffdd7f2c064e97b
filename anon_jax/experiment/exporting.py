"""Writes a model, with its prompt and a model card, as a folder for Hugging Face."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from anon_jax.anonymization import rewriter
from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.models import hf_export

_CARD = """\
---
library_name: {library}
pipeline_tag: text-generation
tags: [anon_jax]
{base_line}---

# {name}

Exported by anon_jax. The licences of the base model and of the training data apply to it.
"""
_USAGE = """
It rewrites a text so that less can be inferred about its author. That reduces risk and guarantees nothing.
It was trained without differential privacy, so its weights can reveal its training text.

    anon-jax anonymize --model=THIS_FOLDER --input=notes.txt --output=anonymized.txt

Elsewhere, decode greedily, with the `instruction` in `anonymizer.json` as the system message and the text
as the user's. Give it about `piece_words` words at a time, or the whole text if that is 0.
"""


@contextlib.contextmanager
def whole_folder(target: Path) -> Iterator[Path]:
    """Yields a folder to fill, which becomes `target` only once it is complete."""
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=target.parent) as parent:
        temporary = Path(parent) / target.name
        temporary.mkdir()
        yield temporary
        os.replace(temporary, target)


def discard(folder: Path) -> None:
    """Removes what a stage wrote just before it was interrupted."""
    shutil.rmtree(folder, ignore_errors=True)


def export(name: str, output: str, adapter: bool = False, loader: loading.Loader | None = None) -> None:
    """Merges in float32, whatever type the model was trained in, so that no small update is rounded away."""
    require(output, "the output path is empty")
    target = Path(output).expanduser().resolve()
    is_free = not target.exists() or (target.is_dir() and not any(target.iterdir()))
    require(is_free, f"{output} already exists and is not empty; choose another --output")
    pretrained, source = (loader or loading.Loader()).pretrained(name), loading.folder_of(name)
    base_is_local = Path(pretrained.base).is_absolute()
    with whole_folder(target) as folder:
        if adapter:
            stacked = not (loading.folder_of(pretrained.base) / "config.json").exists()
            require(not stacked, "this adapter was trained on top of another one; export it merged")
            hf_export.save_adapter(pretrained, folder)
        else:
            hf_export.save_merged(pretrained, folder)
        card = _CARD.format(
            library="peft" if adapter else "transformers",
            base_line="" if base_is_local else f"base_model: {pretrained.base}\n",
            name=target.name,
        )
        if (source / rewriter.FILE_NAME).exists():
            rewriter.Style.load(source).save(folder)
            card += _USAGE
        (folder / "README.md").write_text(card, encoding="utf-8")
