"""Writes a model, with its prompt and a model card, as a Hugging Face folder, and pushes it on request."""

import dataclasses
import shutil
from pathlib import Path

import huggingface_hub.utils

from anon_jax.anonymization import rewriter
from anon_jax.anonymization.prompt_search import front
from anon_jax.errors import UserError, require, require_choice
from anon_jax.experiment import loading, workdir
from anon_jax.experiment.export import card
from anon_jax.files import outputs
from anon_jax.models import hf_export, hf_files, hf_import
from anon_jax.privacy import statement
from anon_jax.runtime import storage
from anon_jax.synthesis import generator


@dataclasses.dataclass(frozen=True)
class Export:
    adapter: bool = False  # Write a PEFT adapter instead of merged weights.
    # float32, bfloat16 or float16. auto is a workdir's `model.dtype`, or else the type of the stored weights,
    # and float32 for an adapter. The short types can round a small update away.
    dtype: str = "auto"
    shard_gb: float = hf_export.SHARD_BYTES / 1e9  # The largest file, unless one tensor is larger.
    prompts: str = ""  # A search's file of prompts. The model then takes one of them as its own.
    point: str = front.BEST  # Which of them: best, seed or a number.

    def __post_init__(self) -> None:
        require_choice("dtype", self.dtype, ["auto", *hf_export.DTYPES])
        require(0 < self.shard_gb < float("inf"), "shard_gb must be above 0")

    def write(self, name: str, output: str) -> None:
        """Goes from file to file, a tensor at a time, so it needs no accelerator and little memory."""
        require(output, "the output path is empty")
        outputs.check_suffix(output, "a Hugging Face folder")
        target = storage.resolve(output)
        is_free = not target.is_file() and not storage.entries(target)
        require(is_free, f"{output} already exists and is not empty; choose another --output")
        searched = front.Front.load(self.prompts).choose(self.point) if self.prompts else None
        stored = loading.examine(name)
        if self.adapter:
            require(stored.under, "the model has no LoRA adapter to export; export it merged")
            require(stored.under is stored.root, "this adapter was trained on another one; export it merged")
        tokenizer, config = stored.tokenizer(), stored.config
        dtype = self._own_dtype(name, stored) if self.dtype == "auto" else self.dtype
        with storage.whole_folder(target) as folder:
            if self.adapter:
                tensors = ((key, stored.tensors.read(key)) for key in stored.tensors.shapes)
                hf_export.write_adapter(
                    folder, tensors, config, tokenizer, stored.lora, stored.root.name, dtype
                )
            else:
                tensors = ((key, stored.merged_weight(key)) for key in hf_import.shapes(stored.arch))
                hf_export.write_model(folder, tensors, config, tokenizer, dtype, int(self.shard_gb * 1e9))
            carry(stored, searched, folder)
            text = card.render(stored, folder, target.name, "peft" if self.adapter else "transformers")
            (folder / "README.md").write_text(text, encoding="utf-8")
        workdir.pin_base(target)

    def _own_dtype(self, name: str, stored: hf_import.StoredModel) -> str:
        if self.adapter:
            return "float32"
        if (run := workdir.Workdir(name)).exists():
            return run.read()["config"]["model"]["dtype"]
        return stored.root.tensors.read("embed_tokens.weight", (slice(1), slice(1))).dtype.name


def own_prompt(
    stored: hf_import.StoredModel, searched: rewriter.PromptTemplate | None
) -> rewriter.PromptTemplate | None:
    if searched or not (stored.folder / rewriter.FILE_NAME).exists():
        return searched
    return rewriter.PromptTemplate.load(stored.folder)


def carry(stored: hf_import.StoredModel, searched: rewriter.PromptTemplate | None, folder: Path) -> None:
    """Puts the model's prompt and its privacy statement in `folder`. A searched prompt voids the claim."""
    if template := own_prompt(stored, searched):
        template.save(folder)
    for carried in (generator.FILE_NAME, statement.FILE_NAME):
        if (stored.folder / carried).exists():
            shutil.copyfile(stored.folder / carried, folder / carried)
    if searched and (found := statement.Statement.load(folder)):
        void = (*found.void, "its prompt was searched for without privacy")
        dataclasses.replace(found, void=void).save(folder)


def check_push(name: str, repository: str, adapter: bool) -> None:
    """Refuses what it can before the export, which may take long."""
    try:
        huggingface_hub.utils.validate_repo_id(repository)
    except ValueError:
        raise UserError(f"--push takes a repository as OWNER/NAME, not {repository!r}") from None
    require(huggingface_hub.get_token(), "--push needs a token that can write: set HF_TOKEN")
    has_local_base = adapter and hf_files.is_folder(loading.examine(name).root.name)
    require(
        not has_local_base, "this adapter's base is not on the hub, so no one could load it; push it merged"
    )


def push(output: str, repository: str, public: bool) -> str:
    """Returns the address. Weights can reveal their training text, so it is private unless asked."""
    hub = huggingface_hub.HfApi()
    try:
        address = hub.create_repo(repository, private=not public, exist_ok=True)
        is_allowed = public or hub.model_info(address.repo_id).private
        require(is_allowed, f"{repository} is public, so nothing was pushed; the export is in {output}")
        hub.upload_folder(
            repo_id=address.repo_id,
            folder_path=storage.local_copy(storage.resolve(output)),
            delete_patterns=[
                "model*.safetensors*",
                "adapter_*",
                statement.FILE_NAME,
                generator.FILE_NAME,
                rewriter.FILE_NAME,
            ],  # Of an earlier push.
        )
    except UserError:
        raise
    except Exception as error:  # The hub's and its transport's errors share no narrower base class.
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"the export is in {output}, but the push to {repository} failed: {cause}") from error
    return str(address)
