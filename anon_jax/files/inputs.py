"""An input's bytes, which any number of readers can go through at once, and their decoding."""

import codecs
import contextlib
import io
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from anon_jax.errors import UserError, require
from anon_jax.runtime import storage

MAX_ROW = 16 * 2**20  # In characters.
CHUNK = 2**16

_NOT_TEXT = re.compile("[\0\udc80-\udcff]")


class Content:
    """`stream` gives the bytes from the start. `limit` is the most that they may be, packed or unpacked."""

    def __init__(self, name: str, stream: Callable[[], IO[bytes]], limit: int) -> None:
        self.name, self.stream, self.limit = name, stream, limit

    def head(self, size: int) -> bytes:
        return self.stream().read(size)

    def mark(self) -> str:
        """The byte order mark, if there is one."""
        return "\ufeff" if self.head(3) == codecs.BOM_UTF8 else ""

    def decoded(self) -> IO[str]:
        """The text, in which `check` finds the bytes that are not UTF-8."""
        return io.TextIOWrapper(self.stream(), "utf-8-sig", "surrogateescape", newline="")

    def check(self, text: str, line: int) -> None:
        """Refuses a piece of `decoded` that is no text. It starts on `line`."""
        if ("\0" in text or not text.isascii()) and (found := _NOT_TEXT.search(text)):
            cause = (
                "holds a NUL byte, as UTF-16 and binary files do" if found[0] == "\0" else "not valid UTF-8"
            )
            line += text.count("\n", 0, found.start())
            raise UserError(f"{self.name}, line {line}: {cause}; save the file as UTF-8")

    def lines(self) -> Iterator[str]:
        """Each line with its ending."""
        text = self.decoded()
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW + 1), ""), 1):
            self.check(line, number)
            if len(line) > MAX_ROW:
                raise UserError(f"{self.name}, line {number}: {too_long()}")
            yield line


def too_long() -> str:
    return f"a row is longer than the limit of {amount(MAX_ROW)}"


def amount(size: int) -> str:
    return f"{size // 2**30} GB" if size >= 2**30 else f"{size // 2**20} MB"


def check_size(name: str, size: int, limit: int) -> None:
    require(size <= limit, f"{name}: larger than the limit of {amount(limit)}; split it into smaller files")


@contextlib.contextmanager
def opened(path: str, limit: int) -> Iterator[Content]:
    """A local file is read where it lies. Any other input is first copied to a file that has no name."""
    name = "standard input" if path == "-" else path
    require(path, "the input path is empty")
    with contextlib.ExitStack() as stack:
        try:
            is_remote = storage.is_remote(path)
            source = storage.resolve(path) if is_remote else Path(path)
            check_size(name, 0 if path == "-" else storage.size(source), limit)
            file: IO[bytes] = sys.stdin.buffer if path == "-" else stack.enter_context(source.open("rb"))
            if path == "-" or is_remote or not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
                while chunk := pipe.read(CHUNK):
                    check_size(name, file.tell() + len(chunk), limit)
                    file.write(chunk)
                file.flush()
        except OSError as error:
            raise UserError(f"cannot read {name}: {error.strerror or type(error).__name__}") from None
        storage.inherit_privacy(os.fstat(file.fileno()))
        version = _version(file)
        yield Content(name, lambda: io.BufferedReader(_View(name, file, version), CHUNK), limit)


def _version(file: IO[bytes]) -> tuple[int, int]:
    status = os.fstat(file.fileno())
    return status.st_size, status.st_mtime_ns


class _View(io.RawIOBase):
    """Reads a shared file from a position of its own, and stops if another program writes to the file."""

    def __init__(self, name: str, file: IO[bytes], version: tuple[int, int]) -> None:
        self.name, self._file, self._version, self._position = name, file, version, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._version[0])[whence])
        return self._position

    def readinto(self, buffer: Any) -> int:
        data = os.pread(self._file.fileno(), len(buffer), self._position)
        require(_version(self._file) == self._version, f"{self.name} changed while it was in use; run again")
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)
