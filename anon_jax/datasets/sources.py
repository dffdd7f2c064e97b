"""Finds records by a data set's name or a file's path."""

import functools
import importlib.resources
import os
from collections.abc import Callable

from anon_jax.data.records import SPLITS, Record
from anon_jax.datasets import user_records
from anon_jax.errors import require_choice
from anon_jax.runtime import storage


def _public(name: str, split: str, data_dir: str) -> list[Record]:
    from anon_jax.datasets import builders

    return builders.load(name, split, data_dir)


def _toy(split: str, data_dir: str) -> list[Record]:
    """A few dozen repetitive sentences, which a tiny random model can learn."""
    return user_records.load(str(importlib.resources.files("anon_jax.datasets") / "toy.jsonl"), split)


def _reanon(split: str, data_dir: str) -> list[Record]:
    from anon_jax.datasets import reanon

    return reanon.build(data_dir)[split]


SOURCES: dict[str, Callable[[str, str], list[Record]]] = {
    "builtin": functools.partial(_public, "builtin"),
    "builtin_hard": functools.partial(_public, "builtin_hard"),
    "builtin_drafts": functools.partial(_public, "builtin_drafts"),
    "builtin_trajectories": functools.partial(_public, "builtin_trajectories"),
    "builtin_samples": functools.partial(_public, "builtin_samples"),
    "edits": functools.partial(_public, "edits"),
    "reddit": functools.partial(_public, "reddit"),
    "reddit_rewrites": functools.partial(_public, "reddit_rewrites"),
    "synthpai": functools.partial(_public, "synthpai"),
    "synthpai_profiles": functools.partial(_public, "synthpai_profiles"),
    "teacher_attacks": functools.partial(_public, "teacher_attacks"),
    "teacher_trajectories": functools.partial(_public, "teacher_trajectories"),
    "db_bio": functools.partial(_public, "db_bio"),
    "tab": functools.partial(_public, "tab"),
    "pupa": functools.partial(_public, "pupa"),
    "medqa": functools.partial(_public, "medqa"),
    "gsm8k": functools.partial(_public, "gsm8k"),
    "arc": functools.partial(_public, "arc"),
    "openbookqa": functools.partial(_public, "openbookqa"),
    "reanon": _reanon,
    "toy": _toy,
}
# The data sets above are public. So are these files of texts, which a user saves under `data_dir`.
PUBLIC_FILES = ("injuries/injuries.csv",)


def located(path: str, data_dir: str) -> str:
    """A file's absolute path. A relative one that does not exist is looked for under `data_dir`."""
    found = storage.resolve(path)
    other = storage.resolve(data_dir) / path if data_dir and not storage.is_remote(path) else found
    return str(other if not found.exists() and other.exists() else found)


def exists(source: str) -> bool:
    return source in SOURCES or storage.resolve(source).exists()


def load(source: str, split: str, data_dir: str = "") -> list[Record]:
    """One split of a data set, which may be empty.

    Args:
      source: A name in `SOURCES`, or the path of the user's own file.
      split: A name in `SPLITS`.
      data_dir: A folder that holds the public data sets. If empty, they are downloaded.
    """
    require_choice("split", split, SPLITS)
    is_path = source == "-" or "." in source or os.sep in source or os.path.isfile(source)
    if is_path and source not in SOURCES:
        return user_records.load(os.path.expanduser(source), split)
    require_choice("data set", source, SOURCES)
    return SOURCES[source](split, data_dir)
