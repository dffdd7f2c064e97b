"""What the builders share: finding or downloading files, and caching them as TFDS splits."""

import abc
import contextlib
import dataclasses
import hashlib
import http.client
import io
import json
import os
import urllib.request
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

import numpy as np
import tensorflow_datasets as tfds

from anon_jax.data import rounds
from anon_jax.data.records import ATTRIBUTES, Record
from anon_jax.datasets.builders import personas
from anon_jax.errors import UserError, require
from anon_jax.files import user_files
from anon_jax.runtime import storage

# Constructing any builder may otherwise query TFDS's public bucket, and with it the cloud metadata server.
tfds.core.utils.gcs_utils._is_gcs_disabled = True

GITHUB = "https://raw.githubusercontent.com"
HUB = "https://huggingface.co/datasets"

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class File:
    """A file's place under `data_dir`, and the downloads whose rows it holds.

    The downloads may lie there instead, under `names`, which default to their own. A file with no public
    address has no downloads.
    """

    local_path: str
    urls: tuple[str, ...]
    names: tuple[str, ...] = ()

    def find(self, data_dir: str) -> list[str]:
        root, local = storage.resolve(data_dir), Path(self.local_path)
        require(root.is_dir(), f"data_dir {data_dir} is not a folder")
        saved = self.names or tuple(Path(url).name for url in self.urls)
        for folder in (root / local.parent, root):
            for names in ((local.name,), saved):
                if names and all((folder / name).is_file() for name in names):
                    return [str(folder / name) for name in names]
        require(self.urls, f"data_dir {data_dir} holds no {local}")
        advice = (f"{url} as {local.parent / name}" for url, name in zip(self.urls, saved, strict=True))
        raise UserError(f"data_dir {data_dir} holds no {local}; save {' and '.join(advice)}")


class Builder(tfds.core.GeneratorBasedBuilder):
    """A data set of records. A subclass names its files, and maps their rows to splits and records."""

    # Part of the cache's path: raise it whenever the same files would give other records or splits.
    VERSION = tfds.core.Version("3.0.0")

    FILES: ClassVar[tuple[File, ...]]
    TEXT_COLUMN: ClassVar[str] = "text"  # Marks the header of a CSV file.

    def __init__(self, *, local_files: dict[File, list[str]] | None = None, **kwargs: Any) -> None:
        self._local_files = local_files
        super().__init__(**{"file_format": "array_record", **kwargs})

    @abc.abstractmethod
    def placed(self) -> Sequence[tuple[str, Record]]:
        """Every record, after the name of its split."""

    def read(self, file: File, parse: Callable[[dict[str, Any]], T | None]) -> list[T]:
        """What `parse` makes of each row of one of `FILES`, leaving out the rows for which it gives None."""
        try:
            local = self._local_files
            names, fetch = (local[file], user_files.read_bytes) if local else (list(file.urls), _download)
            tables = (_table(name, fetch(name), self.TEXT_COLUMN) for name in names)
            items = [item for table in tables for item in _parsed(table, parse) if item is not None]
            require(items, f"{names[0]}: no usable rows")
        except UserError as error:
            raise UserError(f"{error}; set data_dir to a folder with a good {file.local_path}") from None
        return items

    @classmethod
    def identity(cls, local_files: dict[File, list[str]]) -> bytes:
        """What the records depend on, which names their folder in the cache."""
        contents = (user_files.read_bytes(path) for paths in local_files.values() for path in paths)
        return b"\0".join(contents) if local_files else repr(cls.FILES).encode()

    @classmethod
    def load(cls, split: str, data_dir: str) -> list[Record]:
        """The split's records in TFDS's shuffled order, prepared on first use."""
        for file in cls.FILES:
            require(file.urls or data_dir, f"{file.local_path} cannot be downloaded; save it under data_dir")
        local_files = {file: file.find(data_dir) for file in cls.FILES if data_dir}
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "anon_jax", "tfds")
        folder = cache / hashlib.sha256(cls.identity(local_files)).hexdigest()[:16]
        try:
            cls(local_files=local_files, data_dir=folder)._prepare()
        except OSError as error:
            # Of two processes that prepare the same data at once, the second fails to rename its copy.
            if not os.path.isdir(folder) or not cls(data_dir=folder).is_prepared():
                raise UserError(f"cannot write {cache}: {error.strerror}; set XDG_CACHE_HOME") from None
        builder = cls(data_dir=folder)
        return list(map(_record, builder.as_data_source(split))) if split in builder.info.splits else []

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
            "hardness": dict.fromkeys(ATTRIBUTES, np.int32),  # 0 where unknown.
            "rounds": text(),  # JSON.
            "details": text(),  # JSON.
        }
        return tfds.core.DatasetInfo(
            builder=self, description=self.__doc__, features=tfds.features.FeaturesDict(features)
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, dict[str, Any]]]]:
        splits: dict[str, list[dict[str, Any]]] = {}
        for split, record in self.placed():
            if record.text.strip():
                splits.setdefault(split, []).append(_example(record))
        require(splits, f"{', '.join(file.local_path for file in self.FILES[:1])}: holds no text")
        return {split: self._generate_examples(examples) for split, examples in splits.items()}

    def _generate_examples(self, examples: list[dict[str, Any]]) -> Iterator[tuple[int, dict[str, Any]]]:
        yield from enumerate(examples)


class CommentBuilder(Builder):
    """Comments by synthetic personas, split by persona."""

    @abc.abstractmethod
    def records(self) -> Sequence[Record]:
        """Every record, each with its persona's `author`."""

    def placed(self) -> list[tuple[str, Record]]:
        return [(personas.split(record.author), record) for record in self.records()]


def hashed_split(key: str) -> str:
    """60% train, 15% validation and 25% test, whatever the key's spacing and letter case."""
    words = " ".join(key.casefold().split())
    percentile = int(hashlib.sha256(words.encode()).hexdigest(), 16) % 100
    return "train" if percentile < 60 else "validation" if percentile < 75 else "test"


def _table(name: str, data: bytes, text_column: str) -> user_files.Table:
    """A CSV file is known by its name. The others' names may not be those that they were published under."""
    from anon_jax.files import parquet  # Slow to import.

    if data.startswith((b"ARROW1", b"\xff\xff\xff\xff")):
        data = parquet.from_arrow(name, data)
    format = "parquet" if data.startswith(b"PAR1") else "json" if data.lstrip()[:1] == b"[" else "jsonl"
    return user_files.parse_table(name, "csv" if name.endswith(".csv") else format, data, text_column)


def _parsed(table: user_files.Table, parse: Callable[[dict[str, Any]], T]) -> Iterator[T]:
    for row in table.rows:
        try:
            yield parse(row.fields)
        except (AttributeError, LookupError, TypeError, ValueError):
            raise UserError(f"{table.place(row)}: a field is missing or malformed") from None


def _download(url: str) -> bytes:
    try:
        with urllib.request.urlopen(url, timeout=30) as response:
            return response.read()
    except (OSError, http.client.HTTPException) as error:
        raise UserError(f"cannot download {url}: {' '.join(str(error).split())}") from None


def _example(record: Record) -> dict[str, Any]:
    return {
        "text": record.text,
        "author": record.author,
        "profile": {attribute: record.profile.get(attribute, "") for attribute in ATTRIBUTES},
        "leaks": list(record.leaks),
        "rewrite": record.rewrite or "",
        "hardness": {attribute: record.hardness.get(attribute, 0) for attribute in ATTRIBUTES},
        "rounds": json.dumps(rounds.to_json(record.rounds)),
        "details": json.dumps(dict(record.details)),
    }


def _record(example: dict[str, Any]) -> Record:
    return Record(
        text=example["text"].decode(),
        author=example["author"].decode(),
        profile={name: value.decode() for name in ATTRIBUTES if (value := example["profile"][name])},
        leaks=tuple(leak.decode() for leak in example["leaks"]),
        rewrite=example["rewrite"].decode() or None,
        hardness={name: int(value) for name in ATTRIBUTES if (value := example["hardness"][name])},
        rounds=rounds.from_json(json.loads(example["rounds"])),
        details=json.loads(example["details"]),
    )
