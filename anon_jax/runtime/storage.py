"""Files on a local disk or under gs://, written so that a reader finds them whole or not at all."""

import contextlib
import functools
import importlib.util
import json
import os
import posixpath
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from etils import epath

from anon_jax.errors import UserError, require

_PARTIAL = ".partial-"
_WRITTEN_LAST = ("config.json", "adapter_config.json")  # A folder without one of these is not yet a model.


def is_remote(name: str | os.PathLike[str]) -> bool:
    return "://" in os.fspath(name)


def resolve(name: str) -> epath.Path:
    """One spelling for each place."""
    if not is_remote(name):
        return epath.Path(Path(name).expanduser().resolve())
    scheme, _, rest = name.partition("://")
    require(scheme == "gs" and rest.strip("/"), f"{name} must be a local path, or gs://BUCKET/FOLDER")
    _connect(rest.partition("/")[0])
    return epath.Path(f"gs://{posixpath.normpath(rest)}")


@functools.cache
def _connect(bucket: str) -> None:
    require(
        importlib.util.find_spec("gcsfs"),
        "gs:// paths need the extra `gcs`: pip install -c constraints.txt '.[gcs]'",
    )
    import fsspec.config

    fsspec.config.conf.setdefault("gcs", {})["use_listings_cache"] = False  # Other hosts write here too.
    try:
        next(epath.Path(f"gs://{bucket}").iterdir(), None)
    except Exception as error:  # Its errors share no narrower base class.
        raise UserError(
            f"cannot list gs://{bucket}; check its name and your credentials ({error})"
        ) from error


def size(path: Path | epath.Path) -> int:
    return path.stat().length if isinstance(path, epath.Path) else path.stat().st_size


def inherit_privacy(source: os.stat_result) -> None:
    """Tightens the umask, so that whoever cannot read `source` can read nothing that is written from now on.

    The umask is the whole process's, and so holds for other libraries' files and for child processes too.
    """
    if not source.st_mode & stat.S_IROTH:
        is_our_groups = source.st_mode & stat.S_IRGRP and source.st_gid == os.getegid()
        previous = os.umask(0o077)
        os.umask(previous | (0o007 if is_our_groups else 0o077))


def _read(path: Path | epath.Path) -> bytes:
    if not is_remote(path):
        inherit_privacy(os.stat(path))
    return path.read_bytes()


def read_json(path: Path | epath.Path) -> dict[str, Any]:
    try:
        content = json.loads(_read(path))
    except (OSError, ValueError) as error:
        raise UserError(f"cannot read {path}: {error}") from error
    require(isinstance(content, dict), f"{path} must hold a JSON object")
    return content


def write_json(path: Path | epath.Path, content: Any) -> None:
    write(path, (json.dumps(content, indent=2, ensure_ascii=False) + "\n").encode(errors="backslashreplace"))


def read_versioned(path: Path | epath.Path, newest: int) -> dict[str, Any]:
    """A file that `write_versioned` wrote, in any format up to `newest`. Its key "format" says which."""
    content = read_json(path)
    is_known = content.get("format") in range(1, newest + 1)
    require(is_known, f"{path} is not in format {newest}; upgrade anon_jax")
    return content


def write_versioned(path: Path | epath.Path, version: int, content: Mapping[str, Any]) -> None:
    write_json(path, {"format": version, **content})


def read_lines(path: epath.Path) -> list[dict[str, Any]]:
    """JSON Lines that we wrote. A missing file has none, and a kill can leave half a line."""
    return [json.loads(line) for line in _read(path).split(b"\n")[:-1]] if path.exists() else []


def as_lines(rows: Iterable[Mapping[str, Any]]) -> bytes:
    return "".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows).encode(
        errors="backslashreplace"
    )


def write(path: Path | epath.Path, data: bytes) -> None:
    if is_remote(path):
        path.write_bytes(data)
        return
    with _beside(Path(path)) as temporary:
        temporary.write_bytes(data)


@contextlib.contextmanager
def whole_folder(target: epath.Path) -> Iterator[Path]:
    """Yields a local folder to fill, which becomes `target` only once it is complete."""
    if is_remote(target):
        with tempfile.TemporaryDirectory() as name:
            yield Path(name)
            copy_folder(epath.Path(name), target)
    elif target.is_dir():  # It may be a mount point or a shell's current folder, and so must stay.
        with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=target) as name:
            yield Path(name)
            _sync(Path(name))
            for entry in sorted(Path(name).iterdir(), key=lambda entry: entry.name in _WRITTEN_LAST):
                os.replace(entry, target / entry.name)
    else:
        with _beside(Path(target)) as temporary:
            temporary.mkdir()
            yield temporary


@contextlib.contextmanager
def _beside(target: Path) -> Iterator[Path]:
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_PARTIAL, dir=target.parent) as parent:
        yield Path(parent) / target.name
        _sync(Path(parent))
        os.replace(Path(parent) / target.name, target)


def _sync(folder: Path) -> None:
    """A preempted machine loses what is only in its memory."""
    for path in folder.rglob("*"):
        if path.is_file():
            with path.open("rb") as file:
                os.fsync(file.fileno())


def copy_folder(source: epath.Path, target: epath.Path) -> None:
    target.mkdir(parents=True, exist_ok=True)
    for entry in sorted(entries(source), key=lambda entry: entry.name in _WRITTEN_LAST):
        if entry.is_dir():
            copy_folder(entry, target / entry.name)
        else:
            entry.copy(target / entry.name, overwrite=True)


def entries(folder: epath.Path) -> list[epath.Path]:
    """What a folder holds, without what an interrupted write left. A missing folder holds nothing."""
    found = folder.iterdir() if folder.is_dir() else ()
    return [entry for entry in found if entry != folder and not entry.name.startswith(_PARTIAL)]


def make_private(folder: epath.Path) -> None:
    """Makes a local folder that only its owner can open."""
    if not is_remote(folder):
        Path(folder).mkdir(0o700, parents=True, exist_ok=True)


def remove(folder: epath.Path) -> None:
    if folder.exists():
        folder.rmtree()


def remove_partial(folder: epath.Path) -> None:
    """Frees the space that interrupted writes took. Call it only while holding the folder's lock."""
    for pattern in () if is_remote(folder) else (f"{_PARTIAL}*", f"*/{_PARTIAL}*"):
        for path in Path(folder).glob(pattern):
            shutil.rmtree(path)


def local_copy(folder: epath.Path) -> Path:
    """A local folder itself, or a temporary copy of a remote one, which lasts as long as the process."""
    return Path(_download(folder).name if is_remote(folder) else folder)


@functools.cache
def _download(folder: epath.Path) -> tempfile.TemporaryDirectory[str]:
    temporary = tempfile.TemporaryDirectory(prefix="anon_jax-")
    copy_folder(folder, epath.Path(temporary.name))
    return temporary
