"""Reads a pinned model's tokenizer without transformers, whose import takes seconds and brings in PyTorch.

transformers corrects many models' tokenizer files. Those of the pinned commits are tested against it.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2.sandbox
import tokenizers

from anon_jax.errors import UserError
from anon_jax.models import hf_files
from anon_jax.runtime import storage


def reads(folder: Path) -> bool:
    return folder.name in hf_files.PINNED.values()


def backend(folder: Path) -> tokenizers.Tokenizer:
    """Of any model: its tokenizer without a chat template."""
    if not reads(folder):
        return hf_files.tokenizer(folder).backend_tokenizer
    try:
        return tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    except Exception as error:  # It raises no narrower class.
        raise UserError(f"cannot read the tokenizer in {folder} ({error})") from error


class PlainTokenizer:
    """As much of transformers' `GPT2Tokenizer` as we use."""

    def __init__(self, folder: Path):
        settings = storage.read_json(folder / "tokenizer_config.json")
        self._folder, self._backend = folder, backend(folder)
        # transformers sets this too, whatever the file says.
        self._backend.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        self.backend_tokenizer = self._backend
        self.added_tokens_decoder = self._backend.get_added_tokens_decoder()
        self.convert_tokens_to_ids = self._backend.token_to_id
        self.bos_token_id, self.eos_token_id, self.pad_token_id = (
            self._backend.token_to_id(settings[name]) for name in ("bos_token", "eos_token", "pad_token")
        )
        self.chat_template = settings["chat_template"]
        jinja = jinja2.sandbox.ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True)
        self._template = jinja.from_string(self.chat_template)

    def __len__(self) -> int:
        return self._backend.get_vocab_size()

    def encode(self, text: str, add_special_tokens: bool = True, **_: Any) -> list[int]:
        return self._backend.encode(text, add_special_tokens=add_special_tokens).ids

    def decode(self, ids: Sequence[int], skip_special_tokens: bool = False, **_: Any) -> str:
        return self._backend.decode(ids, skip_special_tokens)

    def get_chat_template(self) -> str:
        return self.chat_template

    def apply_chat_template(self, messages: Sequence[Any], **options: Any) -> str:
        if not messages:
            raise ValueError("a chat needs a message")
        return self._template.render(messages=messages, **options)

    def save_pretrained(self, folder: Path) -> None:
        hf_files.tokenizer(self._folder).save_pretrained(folder)
