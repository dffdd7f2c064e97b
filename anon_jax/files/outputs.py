"""An output that appears whole or not at all, and never in the place of the input."""

import contextlib
import glob
import hashlib
import os
import secrets
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from anon_jax.errors import UserError, require

# Suffixes that promise a format. Any other, as in `qwen2.5-1.5b` or `report.v2`, is just part of a name.
_FORMAT_SUFFIXES = (
    *(".json", ".jsonl", ".ndjson", ".csv", ".tsv", ".txt", ".text", ".md", ".tex", ".html", ".htm"),
    *(".xml", ".yaml", ".yml", ".toml", ".parquet", ".pq", ".arrow", ".feather", ".db", ".sqlite"),
    *(".xlsx", ".xls", ".xlsb", ".xlsm", ".ods", ".doc", ".docx", ".odt", ".rtf", ".pdf", ".png", ".svg"),
    *(".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".zst", ".7z", ".pkl", ".pickle", ".npy", ".npz"),
    *(".gguf", ".ggml", ".llamafile", ".safetensors", ".onnx", ".pt", ".pth", ".bin", ".ckpt"),
    *(".h5", ".keras", ".msgpack", ".tflite", ".mlmodel", ".mlpackage"),
)


def check_suffix(output: str, written: str, suffixes: tuple[str, ...] = ()) -> None:
    """Refuses a name that promises another format than the one `written`, which goes by `suffixes`."""
    suffix = Path(output).suffix.lower()
    advice = f"name it {suffixes[0]}" if suffixes else f"leave out {suffix}"
    require(
        suffix in suffixes or suffix not in _FORMAT_SUFFIXES,
        f"cannot write {output} as {suffix}: this output is {written}; {advice}",
    )


def check_output(output: str, input: str) -> None:
    """Refuses, before any work is done, an output that cannot be written or that would replace the input."""
    if output == "-":
        return
    require(output, "the output path is empty")
    require(not os.path.isdir(output) and not output.endswith(os.sep), f"output {output} is a directory")
    if _is_stream(output):
        return
    with contextlib.suppress(OSError):  # One of the two does not exist.
        source = os.fstat(sys.stdin.fileno()) if input == "-" else os.stat(input)
        require(not os.path.samestat(source, os.stat(output)), f"output {output} is the input file")
    folder = os.path.dirname(os.path.realpath(output))
    require(os.path.isdir(folder), f"cannot write {output}: the folder {folder} does not exist")
    require(os.access(folder, os.W_OK | os.X_OK), f"cannot write {output}: the folder is not writable")


def check_filled(output: str, *, is_empty: bool) -> None:
    """An empty input is most often that of a pipe whose first command failed, so it replaces no output."""
    is_filled = output != "-" and os.path.isfile(output) and os.path.getsize(output)
    require(not (is_empty and is_filled), f"the input is empty, so {output} is left as it is")


@contextlib.contextmanager
def created(path: str, *, private: bool = False) -> Iterator[IO[bytes]]:
    """Standard output for "-", or a file that takes the name `path` if the block ends without an error."""
    if path == "-":
        sys.stdout.flush()
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
        return
    try:
        with open(path, "wb") if _is_stream(path) else _replacing(path, private) as file:
            yield file
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror or type(error).__name__}") from None


def _is_stream(path: str) -> bool:
    """Whether `path` is a pipe or a device such as /dev/null, which a rename would destroy."""
    return os.path.exists(path) and not os.path.isfile(path)


@contextlib.contextmanager
def _replacing(path: str, private: bool) -> Iterator[IO[bytes]]:
    target = Path(os.path.realpath(path))
    prefix = f".{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:16]}.partial-"
    temporary = target.with_name(prefix + secrets.token_hex(8))
    mode = 0o600 if private else target.stat().st_mode if target.exists() else 0o666
    try:
        with open(temporary, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        for left in target.parent.glob(glob.escape(prefix) + "*"):  # Also what a killed writer left.
            left.unlink(missing_ok=True)
