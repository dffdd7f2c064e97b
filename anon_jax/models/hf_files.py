"""Finds a Hugging Face model's folder, and reads its tensors one at a time."""

import collections
import functools
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub.errors
import huggingface_hub.utils
import numpy as np
import safetensors
from etils import epath

from anon_jax.errors import UserError, require, require_choice
from anon_jax.models import presets
from anon_jax.runtime import storage

_CONFIGS = ("config.json", "adapter_config.json")
_FILES = (
    "*.json",
    "model*.safetensors",
    "adapter_model.safetensors",
    "*.jinja",
    "*.model",
    "merges.txt",
    "vocab.txt",
)
_TOKENIZERS = ("tokenizer.json", "tokenizer.model", "tekken.json", "vocab.json", "vocab.txt")
# The models that `anonymize`, `attack` and `ask` load by default. The hub's client keeps a commit's list of
# files beside them, so it makes no request once they are all there.
PINNED = {
    "FacebookAI/roberta-base": "e2da8e2f811d1448a5b465c236feacd80ffbac7b",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "12fd25f77366fa6b3b4b768ec3050bf629380bac",
    "HuggingFaceTB/SmolLM2-360M-Instruct": "a10cc1512eabd3dde888204e902eca88bddb4951",
    "cross-encoder/nli-MiniLM2-L6-H768": "b95119ce93d3e065de6214e38cd4a97b0f2f2c6d",
    "sentence-transformers/all-MiniLM-L6-v2": "1110a243fdf4706b3f48f1d95db1a4f5529b4d41",
}
_EXPERT = re.compile(r"(.*\.experts)\.(\d+)\.(\w+)\.weight")


def canonical(source: str) -> str:
    """One spelling for each model: its hub name, or the absolute path of its folder."""
    if storage.is_remote(source) or (source and Path(source).expanduser().exists()):
        return str(storage.resolve(source))
    preset = presets.find(source)
    return preset.hub_name if preset else source


def is_folder(name: str) -> bool:
    """Of a canonical name."""
    return storage.is_remote(name) or (Path(name).is_absolute() and Path(name).exists())


def locate(source: str, weights: bool = True) -> Path:
    """A local folder that holds the model or, without `weights`, at least its JSON files."""
    name = canonical(source)
    if is_folder(name):
        require_model_folder(source, storage.resolve(name))
        return storage.local_copy(storage.resolve(name))
    is_path = name.startswith((".", "/", "~")) or name.count("/") > 1 or not name
    require(not is_path, f"no model folder at {source!r}")
    return _download(name, _FILES if weights else ("*.json",))


def require_model_folder(source: str, folder: epath.Path) -> None:
    found = any((folder / config).exists() for config in _CONFIGS)
    require(found, f"{source} is not a model folder: it holds no config.json or adapter_config.json")


def is_cached(name: str) -> bool:
    """Whether a hub model has been downloaded, with its weights."""
    try:
        huggingface_hub.snapshot_download(
            name, revision=PINNED.get(name), allow_patterns=list(_FILES), local_files_only=True
        )
    except (OSError, ValueError):
        return False
    return True


@functools.cache
def _download(name: str, files: tuple[str, ...]) -> Path:
    try:
        folder = huggingface_hub.snapshot_download(
            name, revision=PINNED.get(name) or _commit(name), allow_patterns=list(files), tqdm_class=_Progress
        )
        return Path(folder)
    except huggingface_hub.errors.GatedRepoError as error:
        raise UserError(f"model {name!r} is gated; accept its terms on the hub, and set HF_TOKEN") from error
    except (OSError, ValueError, huggingface_hub.errors.HfHubHTTPError) as error:
        if "/" not in name:
            require_choice("model", name, presets.table())
        cause = type(error).__name__
        raise UserError(f"model {name!r} is no folder, and the hub did not provide it ({cause})") from error


def _commit(name: str) -> str | None:
    """That of config.json, as a mirror can list another whose files it lacks. None for an adapter."""
    try:
        return Path(huggingface_hub.hf_hub_download(name, _CONFIGS[0], tqdm_class=_Progress)).parent.name
    except huggingface_hub.errors.EntryNotFoundError:
        return None


class _Progress(huggingface_hub.utils.tqdm):
    """A bar only for a download that takes time, so that a cached model loads in silence."""

    def __init__(self, *args: Any, **options: Any):
        super().__init__(*args, **options | {"delay": 2})


def tokenizer(folder: Path) -> Any:
    import transformers

    require(any((folder / name).exists() for name in _TOKENIZERS), f"{folder} holds no tokenizer")
    try:  # Mistral Small's file splits words wrongly. transformers corrects that family's alone.
        found = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False, fix_mistral_regex=True
        )
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read the tokenizer in {folder} ({type(error).__name__})") from error
    # The correction is saved with the tokenizer. Saved too, the flag would ask every reader to make it again.
    found.init_kwargs.pop("fix_mistral_regex", None)
    if not found.chat_template and (path := folder / "chat_template.json").exists():
        found.chat_template = storage.read_json(path).get(
            "chat_template"
        )  # A vision model's processor has it.
    return found


def has_whole_tokenizer(folder: Path) -> bool:
    """Whether it can be read with no config.json, which an adapter lacks."""
    return (folder / "tokenizer_config.json").exists() and any((folder / n).exists() for n in _TOKENIZERS)


def chat_template(folder: Path) -> Any:
    """The template of a folder that holds no whole tokenizer, or None."""
    if (path := folder / "chat_template.jinja").exists():
        return path.read_text(encoding="utf-8")
    for name in ("tokenizer_config.json", "chat_template.json"):
        if (folder / name).exists() and (found := storage.read_json(folder / name).get("chat_template")):
            return {entry["name"]: entry["template"] for entry in found} if isinstance(found, list) else found
    return None


class Tensors:
    """The tensors of a folder under our names. A layer's experts, stored apart, are read as one stack."""

    def __init__(self, folder: Path, stem: str, rename: Callable[[str], str | None]):
        """`rename` gives None for a tensor to ignore."""
        index = folder / f"{stem}.safetensors.index.json"
        files = storage.read_json(index)["weight_map"].values() if index.exists() else [f"{stem}.safetensors"]
        self._folder = folder
        self._places: dict[str, dict[int | None, tuple[Path, str]]] = collections.defaultdict(dict)
        self.shapes: dict[str, tuple[int, ...]] = {}
        for path in sorted({folder / name for name in files}):
            file = _open(path)
            for key in file.keys():  # noqa: SIM118 - it is no dict.
                if name := rename(key):
                    expert = _EXPERT.fullmatch(name)
                    name = f"{expert[1]}.{expert[3]}" if expert else name
                    self._places[name][int(expert[2]) if expert else None] = path, key
                    count = (len(self._places[name]),) if expert else ()
                    self.shapes[name] = (*count, *file.get_slice(key).get_shape())

    def require(self, shapes: Mapping[str, tuple[int, ...]]) -> None:
        """Refuses a tensor that is missing, unused or of another shape."""
        for name in shapes:
            require(name in self.shapes, f"the weights in {self._folder} lack the tensor {name}")
        for name, shape in self.shapes.items():
            require(name in shapes, f"{self._folder} holds a tensor that the model does not use: {name}")
            require(
                shape == shapes[name],
                f"tensor {name} has shape {shape}, but the config implies {shapes[name]}",
            )

    def read(self, name: str, index: tuple[slice, ...] = ()) -> np.ndarray:
        """Maps the file anew each time, so that the pages read do not stay resident beside the weights."""
        places, index = self._places[name], index or (slice(None),) * len(self.shapes[name])

        def part(expert: int | None, index: tuple[slice, ...]) -> np.ndarray:
            path, key = places[expert]
            return _open(path).get_slice(key)[index]

        if None in places:
            return part(None, index)
        return np.stack([part(expert, index[1:]) for expert in range(len(places))[index[0]]])


def _open(path: Path) -> Any:
    try:
        return safetensors.safe_open(path, framework="numpy")
    except (OSError, safetensors.SafetensorError) as error:
        raise UserError(f"cannot read the weights in {path}: {error}") from error
