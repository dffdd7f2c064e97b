"""What the builders share: finding or downloading a JSON Lines file, and caching it as TFDS splits."""

import abc
import contextlib
import hashlib
import http.client
import io
import os
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from etils import epath

from anon_jax.data import files
from anon_jax.data.builders import personas
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.errors import UserError, require
from anon_jax.runtime import storage

# Constructing any builder may otherwise query TFDS's public bucket, and with it the cloud metadata server.
tfds.core.utils.gcs_utils._is_gcs_disabled = True

GITHUB = "https://raw.githubusercontent.com"


class CommentBuilder(tfds.core.GeneratorBasedBuilder):
    """Comments by synthetic personas, split by persona. A subclass says where its rows are and maps one."""

    # Part of the cache's path: raise it whenever the same file would give other records or splits.
    VERSION = tfds.core.Version("1.0.0")

    URL: ClassVar[str]
    LOCAL_PATH: ClassVar[str]  # The file's place under `data_dir`.

    def __init__(self, *, local_file: epath.Path | None = None, **kwargs: Any) -> None:
        self._local_file = local_file
        super().__init__(**{"file_format": "array_record", **kwargs})

    @abc.abstractmethod
    def example(self, row: dict[str, Any]) -> dict[str, Any]:
        """Maps a source's row to `text`, `profile`, `leaks` and, if it has one, `rewrite`."""

    @classmethod
    def load(cls, split: str, data_dir: str) -> list[Record]:
        """The split's records in TFDS's shuffled order, prepared on first use."""
        local_file = cls._find(data_dir) if data_dir else None
        identity = files.read_bytes(str(local_file)) if local_file else cls.URL.encode()
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "anon_jax", "tfds")
        folder = cache / hashlib.sha256(identity).hexdigest()[:16]
        try:
            cls(local_file=local_file, data_dir=folder)._prepare()
        except OSError as error:
            # Of two processes that prepare the same data at once, the second fails to rename its copy.
            if not os.path.isdir(folder) or not cls(data_dir=folder).is_prepared():
                raise UserError(f"cannot write {cache}: {error.strerror}; set XDG_CACHE_HOME") from None
        builder = cls(data_dir=folder)
        return list(map(_record, builder.as_data_source(split))) if split in builder.info.splits else []

    @classmethod
    def _find(cls, data_dir: str) -> epath.Path:
        root, local = storage.resolve(data_dir), Path(cls.LOCAL_PATH)
        require(root.is_dir(), f"data_dir {data_dir} is not a folder")
        for folder in (root / local.parent, root):
            for name in (local.name, Path(cls.URL).name):
                if (folder / name).is_file():
                    return folder / name
        raise UserError(f"data_dir {data_dir} holds no {local}; save {cls.URL} there")

    def _prepare(self) -> None:
        with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
            self.download_and_prepare(download_config=tfds.download.DownloadConfig(try_download_gcs=False))

    def _info(self) -> tfds.core.DatasetInfo:
        text = tfds.features.Text
        features = {
            "text": text(),
            "author": text(),
            "profile": {attribute: text() for attribute in ATTRIBUTES},
            "leaks": tfds.features.Sequence(text()),
            "rewrite": text(),
        }
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=tfds.features.FeaturesDict(features)
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, dict[str, Any]]]]:
        splits: dict[str, list[dict[str, Any]]] = {}
        try:
            table = files.read_table(str(self._local_file)) if self._local_file else _download(self.URL)
            for example in self._examples(table):
                splits.setdefault(personas.split(example["author"]), []).append(example)
            require(splits, f"{table.name}: no comments")
        except UserError as error:
            raise UserError(f"{error}; set data_dir to a folder with a good {self.LOCAL_PATH}") from None
        return {split: self._generate_examples(examples) for split, examples in splits.items()}

    def _generate_examples(self, examples: list[dict[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
        yield from enumerate(examples)

    def _examples(self, table: files.Table) -> Iterator[dict[str, Any]]:
        for row in table.rows:
            try:
                example = {"rewrite": "", **self.example(row.fields)}
                example["author"] = personas.author(example["profile"])
                for name in ("text", "rewrite"):
                    example[name] = example[name].encode(errors="replace")
            except (AttributeError, LookupError, TypeError, ValueError):
                raise UserError(f"{table.name}, line {row.line}: a field is missing or malformed") from None
            if example["text"].strip():
                yield example


def _download(url: str) -> files.Table:
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            data = response.read()
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {url}: {' '.join(str(error).split())}") from None
    return files.parse_table(url, "jsonl", data)


def _record(example: dict[str, Any]) -> Record:
    return Record(
        text=example["text"].decode(),
        author=example["author"].decode(),
        profile={attribute: example["profile"][attribute].decode() for attribute in ATTRIBUTES},
        leaks=tuple(leak.decode() for leak in example["leaks"]),
        rewrite=example["rewrite"].decode() or None,
    )
