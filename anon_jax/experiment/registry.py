"""Turns every name of a model into that model, on one mesh."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Iterable, Mapping

from etils import epath

from anon_jax.anonymization.rewriter import GENERIC, PromptTemplate
from anon_jax.errors import require
from anon_jax.experiment import loading
from anon_jax.inference.batching import Batching
from anon_jax.inference.language_model import Cost, LanguageModel, TokenCountingModel
from anon_jax.inference.local import LocalModel
from anon_jax.inference.remote import Remote, RemoteModel, is_server
from anon_jax.inference.tagger import Tagger
from anon_jax.inference.text_encoder import TextEncoder
from anon_jax.models import attention, hf_import
from anon_jax.models.sharding import MeshShape
from anon_jax.models.spec import Spec

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class ModelRegistry:
    """Keeps what it loads until it is told to free it, so that adapters share one copy of their base.

    A copy made by `dataclasses.replace`, as for one stage's names, shares all that is loaded.
    """

    dtype: str = "float32"
    remat: bool = False
    mesh: MeshShape = dataclasses.field(default_factory=MeshShape)
    batching: Batching = dataclasses.field(default_factory=Batching)
    attention: str = "auto"
    remote: Remote = dataclasses.field(default_factory=Remote)
    replies: epath.Path | None = None  # Where servers' replies are cached.
    int8: bool = False  # Holds language models' matrices in 8 bits.
    unquantized: tuple[str, ...] = ()  # The models that `int8` spares.
    compact_encoders: bool = False  # Holds their matrices in 16 bits.
    admit: Callable[[str], None] = lambda name: None  # It may refuse a model before that is handed out.
    cost: Cost | None = None  # If given, the tokens of each `model` are added to it.

    # Names that stand for a model or folder, such as a recipe's stages. "" is the default model.
    aliases: Mapping[str, str] = dataclasses.field(default_factory=dict)
    pending: Mapping[str, PromptTemplate] = dataclasses.field(default_factory=dict)  # Stages not yet trained.
    searches: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Each search stage's model.
    piece_words: int = GENERIC.piece_words  # For a local model that was not trained to rewrite.

    loaded: dict[tuple[str, bool], hf_import.Pretrained] = dataclasses.field(default_factory=dict)
    encoders: dict[str, TextEncoder] = dataclasses.field(default_factory=dict)
    classifiers: dict[str, Tagger] = dataclasses.field(default_factory=dict)
    servers: dict[str, RemoteModel] = dataclasses.field(default_factory=dict)
    _templates: dict[str, PromptTemplate] = dataclasses.field(default_factory=dict, init=False)  # Not shared.

    def locate(self, name: str) -> str:
        found = self.aliases.get(name, name)
        require(found, "name a model, with --model or with model=NAME after the method")
        return found

    def model(self, name: str) -> LanguageModel:
        source = self.locate(name)
        model = self._server(source) if is_server(source) else self.local_model(source)
        return model if self.cost is None else TokenCountingModel(model, self.cost)

    def local_model(self, source: str) -> LocalModel:
        """`source` is a preset, hub name or folder, and not an alias."""
        self.admit(source)
        pretrained = self.pretrained(source)
        return LocalModel(pretrained.model, pretrained.tokenizer, self.batching)

    def pretrained(self, source: str) -> hf_import.Pretrained:
        source = loading.canonical(loading.require_local(source))
        return self._load(source, self._is_int8(source))

    def _is_int8(self, source: str) -> bool:
        return self.int8 and loading.canonical(source) not in map(loading.canonical, self.unquantized)

    def _load(self, source: str, int8: bool) -> hf_import.Pretrained:
        key = loading.canonical(source), int8
        if key not in self.loaded:
            load_base = functools.partial(self._load, int8=int8)
            self.loaded[key] = hf_import.load(
                key[0], self.mesh.build(), self.dtype, self.remat, load_base, self.attention, int8
            )
            if self.attention == "auto" and len(self.loaded) == 1:
                warn_of_plain_attention(self.loaded[key].model.spec)
        return self.loaded[key]

    def keep_only(self, names: Iterable[str]) -> None:
        """Frees every language model but these and the bases under them. A freed one can be loaded again."""
        if not self.loaded:
            return
        unused = set(self.loaded)
        for source in (self.aliases.get(name, name) for name in names):
            if source and not is_server(source):
                unused -= {(name, self._is_int8(source)) for name in loading.lineage(source)}
        for key in unused:
            del self.loaded[key]

    def clear(self) -> None:
        """Frees all weights."""
        for held in (self.loaded, self.encoders, self.classifiers):
            held.clear()

    def template(self, name: str) -> PromptTemplate:
        if name not in self._templates:
            template = self.pending.get(name) or loading.template_of(self.locate(name))
            if template == GENERIC:
                template = dataclasses.replace(template, piece_words=self.piece_words)
            self._templates[name] = template
        return self._templates[name]

    def encoder(self, name: str) -> TextEncoder:
        self.admit(name)
        if name not in self.encoders:
            self.encoders[name] = TextEncoder.load(name, self.mesh.build(), self.compact_encoders)
        return self.encoders[name]

    def classifier(self, name: str) -> Tagger:
        """A finder or a verifier."""
        source = self.locate(name)
        self.admit(source)
        if source not in self.classifiers:
            self.classifiers[source] = Tagger.load(source, self.mesh.build(), self.compact_encoders)
        return self.classifiers[source]

    def check(self, name: str) -> None:
        """Refuses a language model that cannot be run, without downloading its weights."""
        if name in self.pending:
            return
        if is_server(source := self.locate(name)):
            self.remote.check(source)
        else:
            loading.check(source)

    def _server(self, name: str) -> RemoteModel:
        """One for all roles, because it remembers what the server takes, and whether it has ever answered."""
        self.admit(name)
        kept = self.servers.get(name)
        if kept is None or (kept.settings, kept.cache) != (self.remote, self.replies):
            self.servers[name] = RemoteModel(name, self.remote, self.replies)
        return self.servers[name]


def warn_of_plain_attention(spec: Spec) -> None:
    fused = attention.choose("auto", spec.mesh, "bfloat16", spec.arch.head_dim)
    if spec.attention != fused:
        _log.warning(
            "%s runs without %s attention, which is faster and needs dtype=bfloat16.", spec.dtype, fused
        )
