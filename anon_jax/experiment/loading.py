"""Loads models by any name that a user may give, onto one mesh."""

import dataclasses
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any

from etils import epath

from anon_jax.anonymization.rewriter import GENERIC, PromptTemplate
from anon_jax.errors import require
from anon_jax.experiment.workdir import model_source
from anon_jax.inference.batching import Batching
from anon_jax.inference.language_model import LanguageModel
from anon_jax.inference.local import LocalModel
from anon_jax.inference.remote import Remote, RemoteModel, is_server
from anon_jax.inference.tagger import Tagger
from anon_jax.inference.text_encoder import TextEncoder
from anon_jax.models import attention, encoder, hf_files, hf_import, presets
from anon_jax.models.sharding import MeshShape
from anon_jax.models.spec import Spec
from anon_jax.runtime import storage

_log = logging.getLogger(__name__)


@dataclasses.dataclass
class Loader:
    """Keeps what it loads, so that adapters over one base share a single copy of its weights."""

    dtype: str = "float32"
    remat: bool = False
    mesh: MeshShape = dataclasses.field(default_factory=MeshShape)
    batching: Batching = dataclasses.field(default_factory=Batching)
    attention: str = "auto"
    remote: Remote = dataclasses.field(default_factory=Remote)
    replies: epath.Path | None = None  # Where servers' replies are cached.
    compact_encoders: bool = False  # Holds their matrices in 16 bits.
    loaded: dict[str, hf_import.Pretrained] = dataclasses.field(default_factory=dict)
    encoders: dict[str, TextEncoder] = dataclasses.field(default_factory=dict)
    finders: dict[str, Tagger] = dataclasses.field(default_factory=dict)
    servers: dict[str, RemoteModel] = dataclasses.field(default_factory=dict)
    admit: Callable[[str], None] | None = None  # It may refuse a model before that is handed out.

    def pretrained(self, name: str) -> hf_import.Pretrained:
        source = canonical(require_local(name))
        if source not in self.loaded:
            self.loaded[source] = hf_import.load(
                source, self.mesh.build(), self.dtype, self.remat, self.pretrained, self.attention
            )
            if self.attention == "auto" and len(self.loaded) == 1:
                warn_of_plain_attention(self.loaded[source].model.spec)
        return self.loaded[source]

    def language_model(self, name: str) -> LocalModel:
        self._admit(name)
        pretrained = self.pretrained(name)
        return LocalModel(pretrained.model, pretrained.tokenizer, self.batching)

    def any_model(self, name: str) -> LanguageModel:
        if not is_server(name):
            return self.language_model(name)
        self._admit(name)
        return self._server(name)

    def _server(self, name: str) -> RemoteModel:
        """One for all roles, because it remembers what the server takes, and whether it has ever answered."""
        kept = self.servers.get(name)
        if kept is None or (kept.settings, kept.cache) != (self.remote, self.replies):
            self.servers[name] = RemoteModel(name, self.remote, self.replies)
        return self.servers[name]

    def check(self, name: str) -> None:
        if is_server(name):
            self.remote.check(name)
        else:
            examine(name)

    def encoder(self, name: str) -> TextEncoder:
        self._admit(name)
        if name not in self.encoders:
            self.encoders[name] = TextEncoder.load(name, self.mesh.build(), self.compact_encoders)
        return self.encoders[name]

    def finder(self, name: str) -> Tagger:
        self._admit(name)
        if name not in self.finders:
            self.finders[name] = Tagger.load(name, self.mesh.build(), self.compact_encoders)
        return self.finders[name]

    def _admit(self, name: str) -> None:
        if self.admit:
            self.admit(name)


def warn_of_plain_attention(spec: Spec) -> None:
    fused = attention.choose("auto", spec.mesh, "bfloat16", spec.arch.head_dim)
    if spec.attention != fused:
        _log.warning(
            "%s runs without %s attention, which is faster and needs dtype=bfloat16.", spec.dtype, fused
        )


def canonical(name: str) -> str:
    return name if is_server(name) else hf_files.canonical(model_source(name))


def hub_model(name: str) -> str:
    """The model under an adapter's folder, or the name itself. Nothing is downloaded."""
    name = hf_files.canonical(name)
    is_adapter = Path(name, "adapter_config.json").exists()
    return hub_model(hf_import.base_of(name, Path(name))) if is_adapter else name


def examine(name: str) -> hf_import.Stored:
    """Downloads a model if need be, and refuses one that cannot be run."""
    return hf_import.examine(model_source(require_local(name)))


def config_of(name: str) -> dict[str, Any]:
    """A model's config.json, or that of an adapter's base. A preset needs no download."""
    name = canonical(name)
    if preset := presets.find(name):
        return preset.config
    folder = hf_files.locate(name, weights=False)
    is_adapter = not (folder / "config.json").exists()
    return (
        config_of(hf_import.base_of(name, folder))
        if is_adapter
        else storage.read_json(folder / "config.json")
    )


def encoder_shape(name: str) -> encoder.Shape:
    return encoder.shape_of(storage.read_json(hf_files.locate(name) / "config.json"))


def folder_of(name: str) -> Path:
    return hf_files.locate(model_source(name))


def template_of(name: str) -> PromptTemplate:
    return (
        dataclasses.replace(GENERIC, piece_words=0)
        if is_server(name)
        else PromptTemplate.load(folder_of(name))
    )


def require_local(name: str) -> str:
    require(not is_server(name), "this needs a model's weights, which a server does not give")
    return name
