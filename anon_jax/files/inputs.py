"""An input's bytes, which any number of readers can go through at once, and their decoding."""

import codecs
import contextlib
import functools
import hashlib
import io
import logging
import os
import re
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

import chardet

from anon_jax.errors import UserError, require
from anon_jax.runtime import storage

MAX_ROW = 16 * 2**20  # In characters.
CHUNK = 2**16
LINE_END = re.compile(r"\r\n|\r|\n")

_SURROGATE = re.compile("[\ud800-\udfff]")
_NOT_TEXT = re.compile("[\0\udc80]")
_SAMPLE = 2**20
# One code page of Windows for each script. A few accents cannot tell two Latin ones apart.
_ENCODINGS = [
    "ascii",
    "utf-8",
    "utf-8-sig",
    "utf-16",
    "utf-16-le",
    "utf-16-be",
    "utf-32",
    "cp1252",
    "cp1251",
    "cp932",
    "gb18030",
]
_log = logging.getLogger(__name__)
codecs.register_error("anon_jax.mark", lambda error: ("\udc80", error.end))  # type: ignore[attr-defined]


class Content:
    """`stream` gives the bytes from the start. `limit` is the most that they may be, packed or unpacked."""

    def __init__(self, name: str, stream: Callable[[], IO[bytes]], limit: int, encoding: str = "") -> None:
        self.name, self.stream, self.limit = name, stream, limit
        if encoding:
            self.encoding = encoding
            with refusing(f"{name}: cannot be read as {encoding!r}; check --encoding"):
                self.decoded().read(1)

    @functools.cached_property
    def encoding(self) -> str:
        """As the first megabyte shows. `check` refuses a later byte that does not fit."""
        found = chardet.detect(self.head(_SAMPLE), max_bytes=_SAMPLE, include_encodings=_ENCODINGS)[
            "encoding"
        ]
        encoding = "utf-8" if found in (None, "ascii") else codecs.lookup(found).name
        if not encoding.startswith("utf"):
            _log.warning("%s: read as %s; anonymize --encoding names another", self.name, encoding)
        return encoding

    def head(self, size: int) -> bytes:
        return self.stream().read(size)

    def digest(self) -> str:
        return hashlib.file_digest(self.stream(), "sha256").hexdigest()  # type: ignore[call-overload]

    def decoded(self) -> IO[str]:
        """The text, in which `check` finds the bytes that could not be decoded."""
        return io.TextIOWrapper(self.stream(), self.encoding, "anon_jax.mark", newline="")

    def encoder(self) -> Callable[[str], bytes]:
        """Encodes the pieces of a new file as this one is, with its byte order mark before the first."""
        encoder = codecs.getincrementalencoder(self.encoding)()

        def encode(text: str) -> bytes:
            try:
                return encoder.encode(text)
            except UnicodeEncodeError:
                _log.warning("%s: characters that %s lacks are written as '?'", self.name, self.encoding)
                encoder.errors = "replace"
                return encoder.encode(text)

        return encode

    def check(self, text: str, line: int) -> None:
        """Refuses a piece of `decoded` that is no text. It starts on `line`."""
        if ("\0" in text or not text.isascii()) and (found := _NOT_TEXT.search(text)):
            encoding = self.encoding.upper().removesuffix("-SIG")
            cause = "holds a NUL, as binary files do" if found[0] == "\0" else f"not valid {encoding}"
            line += text.count("\n", 0, found.start())
            raise UserError(
                f"{self.name}, line {line}: {cause}; save the file as UTF-8, or give anonymize its encoding,"
                " such as --encoding=cp1252 or cp1251 for a CSV file from Excel on Windows"
            )

    def lines(self) -> Iterator[str]:
        """Each line with its ending."""
        text = self.decoded()
        for number, line in enumerate(iter(lambda: text.readline(MAX_ROW + 1), ""), 1):
            self.check(line, number)
            if len(line) > MAX_ROW:
                raise UserError(f"{self.name}, line {number}: {too_long()}")
            yield line.removeprefix("\ufeff")  # Joined files have a byte order mark for each part.


@contextlib.contextmanager
def refusing(message: str) -> Iterator[None]:
    """Reports a library's failure as `message`. Its errors share no class, and may quote the file."""
    try:
        yield
    except (UserError, MemoryError):
        raise
    except Exception:
        raise UserError(message) from None


def whole(text: str) -> str:
    """The text with U+FFFD for each half of a surrogate pair, which tokenizers refuse."""
    return _SURROGATE.sub("\ufffd", text)


def name_of(path: str) -> str:
    return "standard input" if path == "-" else path


def too_long() -> str:
    return f"a row is longer than the limit of {amount(MAX_ROW)}"


def amount(size: int) -> str:
    return f"{size // 2**30} GB" if size >= 2**30 else f"{size // 2**20} MB"


def check_size(name: str, size: int, limit: int) -> None:
    require(size <= limit, f"{name}: larger than the limit of {amount(limit)}; split it into smaller files")


@contextlib.contextmanager
def opened(path: str, limit: int, encoding: str = "") -> Iterator[Content]:
    """A local file is read where it lies. Any other input is first copied to a file that has no name."""
    name = name_of(path)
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
        yield Content(name, lambda: io.BufferedReader(_View(name, file, version), CHUNK), limit, encoding)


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
