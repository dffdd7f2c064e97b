"""Writes a model as NAME.gguf. What an exported folder holds beside its weights goes in NAME.gguf.*."""

import importlib.util
from pathlib import Path

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.prompt_search import front
from anon_jax.errors import require, require_choice
from anon_jax.experiment import loading
from anon_jax.experiment.export import card, exporting
from anon_jax.models import gguf_chat
from anon_jax.privacy import statement
from anon_jax.runtime import storage
from anon_jax.synthesis import generator

_MODELFILE, _CARD = "Modelfile", "README.md"
_CARRIED = (rewriter.FILE_NAME, generator.FILE_NAME, statement.FILE_NAME)


def write(name: str, output: str, dtype: str = "auto", prompts: str = "", point: str = front.BEST) -> None:
    """The card and the carried files are also in its metadata, since a GGUF file often travels alone."""
    require(
        importlib.util.find_spec("gguf"),
        "GGUF needs the extra `gguf`: pip install -c constraints.txt '.[gguf]'",
    )
    from anon_jax.models import gguf_export

    require_choice("dtype", dtype, ["auto", *gguf_export.DTYPES])
    target = storage.resolve(output)
    is_plain = target.name.isprintable() and '"' not in target.name
    require(
        is_plain, "a Modelfile cannot name a file with quotes or control characters; choose another --output"
    )
    for suffix in ("", *(f".{beside}" for beside in (_MODELFILE, _CARD, *_CARRIED))):
        is_taken = (target.parent / f"{target.name}{suffix}").exists()
        require(not is_taken, f"{output}{suffix} already exists; choose another --output")
    searched = front.Front.load(prompts).choose(point) if prompts else None
    stored = loading.examine(name)
    gguf_export.check(stored)
    tokenizer, template = stored.tokenizer(), exporting.own_prompt(stored, searched)
    instruction = template.prompt("")[:-1] if template else []
    chat = gguf_chat.chat_format(tokenizer, instruction) if tokenizer.hf.chat_template else None

    with storage.whole_folder(target.parent) as folder:
        exporting.carry(stored, searched, folder)
        notes = {
            f"anon_jax.{Path(file.name).stem}": file.read_text("utf-8") for file in sorted(folder.iterdir())
        }
        description = card.render(stored, folder, target.name, "gguf")
        notes |= {"general.name": target.stem, "general.description": description}
        if chat:
            notes["tokenizer.chat_template"] = chat.jinja()
        (folder / _CARD).write_text(description, encoding="utf-8")
        (folder / _MODELFILE).write_text(_modelfile(target.name, chat, bool(template)), encoding="utf-8")
        for file in list(folder.iterdir()):
            file.rename(folder / f"{target.name}.{file.name}")
        dtype = "float16" if dtype == "auto" else dtype
        gguf_export.write(folder / target.name, stored, tokenizer, dtype, notes, greedy=bool(template))


def _modelfile(file_name: str, chat: gguf_chat.ChatFormat | None, is_anonymizer: bool) -> str:
    lines = [f'FROM "./{file_name}"']
    if chat:
        lines.append(f'TEMPLATE """{chat.go()}"""')
    if is_anonymizer:  # A rewrite mostly copies its source, which Ollama's default penalty would fight.
        lines += ["PARAMETER temperature 0", "PARAMETER repeat_penalty 1"]
    return "\n".join(lines) + "\n"
