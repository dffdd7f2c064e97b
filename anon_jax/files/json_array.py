"""A JSON array of objects or of strings, alone or inside an object, decoded an item at a time."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import IO, Any, NoReturn

from anon_jax.errors import UserError, require
from anon_jax.files import inputs, json_values
from anon_jax.files.base import Change, Reader
from anon_jax.files.inputs import Content
from anon_jax.files.tables import Row, fold, listed

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_MARGIN = 16  # A value that ends or fails this near the buffer's end may have been cut there.
_HINT = "the file must hold an array of objects or strings, an object with one such array, or JSON Lines"


class _Cursor:
    """A position in the file. It holds only the text after the last `release`, and a chunk more."""

    def __init__(self, content: Content) -> None:
        self._content, self._text = content, content.decoded()
        self._buffer, self._start, self._at, self._line = "", 0, 0, 1

    def line(self, position: int | None = None) -> int:
        return self._line + self._buffer.count("\n", 0, self._at if position is None else position)

    def release(self) -> str:
        """The text that was passed since the last call."""
        passed, self._start = self._buffer[self._start : self._at], self._at
        return passed

    def peek(self) -> str:
        """Passes any spaces, and returns the next character, or "" at the end."""
        while not (found := _NOT_SPACE.search(self._buffer, self._at)):
            self._at = len(self._buffer)
            if not self._fill():
                return ""
        self._at = found.start()
        return found[0]

    def accept(self, character: str) -> bool:
        is_next = self.peek() == character
        self._at += is_next
        return is_next

    def expect(self, character: str, what: str) -> None:
        if not self.accept(character):
            self.refuse(f"invalid JSON (Expecting {what})" if self.peek() else "the JSON ends too soon")

    def value(self) -> Any:
        self.peek()
        while True:
            try:
                value, end = json_values.DECODER.raw_decode(self._buffer, self._at)
                if end < len(self._buffer) - _MARGIN or not self._fill():
                    self._at = end
                    return value
                continue
            except json.JSONDecodeError as error:
                why, position = f"invalid JSON ({json_values.cause(error)})", error.pos
                is_cut = error.msg.startswith("Unterminated") or position >= len(self._buffer) - _MARGIN
            except json_values.FAULTS as error:
                why, position, is_cut = json_values.cause(error), self._at, False
            if not (is_cut and self._fill()):
                self.refuse(why, position)

    def each(self, opening: str, closing: str) -> Iterator[None]:
        """Stops before each entry of an array or an object, which the caller must then pass."""
        self.expect(opening, repr(opening))
        if not self.accept(closing):
            yield
            while self.accept(","):
                yield
            self.expect(closing, f"',' or {closing!r}")

    def members(self) -> Iterator[str]:
        """Stops before each value of an object."""
        for _ in self.each("{", "}"):
            if self.peek() != '"':
                self.expect('"', "a name in double quotes")
            key = self.value()
            self.expect(":", "':'")
            yield key

    def refuse(self, cause: str, position: int | None = None) -> NoReturn:
        raise UserError(f"{self._content.name}, line {self.line(position)}: {cause}")

    def _fill(self) -> bool:
        held = len(self._buffer) - self._start
        if held > inputs.MAX_ROW:
            self.refuse(inputs.too_long())
        if chunk := self._text.read(min(max(held, inputs.CHUNK), inputs.MAX_ROW + 1 - held)):
            self._content.check(chunk, self.line(len(self._buffer)))
            self._line = self.line(self._start)
            self._buffer, self._at, self._start = (
                self._buffer[self._start :] + chunk,
                self._at - self._start,
                0,
            )
        return bool(chunk)


class JsonArray(Reader):
    """`key` names the array in the object around it, if there is one."""

    format = "json"

    def __init__(self, content: Content, text_column: str, key: str | None = None) -> None:
        super().__init__(content, text_column)
        self._key = key
        self.has_columns = isinstance(next((p[0] for p in self._parts() if isinstance(p, tuple)), {}), dict)

    def rows(self) -> Iterator[Row]:
        for number, (item,) in enumerate((part for part in self._parts() if isinstance(part, tuple)), 1):
            if not isinstance(item, dict if self.has_columns else str | None):
                raise UserError(f"{self.name}, item {number}: the items must be all objects or all strings")
            yield Row(number, item if isinstance(item, dict) else {self.text_column: item})

    def write(self, file: IO[bytes], changes: Iterable[Change], text: str, added: list[str]) -> None:
        changes = iter(changes)
        for part in self._parts():
            if isinstance(part, tuple):
                change = next(changes)
                part = json_values.dump(part[0] | change if self.has_columns else change.get(text, part[0]))
            file.write(json_values.encoded(part))
        next(changes, None)  # It raises if there are too many.

    def _parts(self) -> Iterator[str | tuple[Any]]:
        """The whole file: each row's item in a tuple, and the text around those as it is."""
        cursor = _Cursor(self.content)
        for key in [None] if self._key is None else cursor.members():
            if cursor.peek() != "[":
                cursor.value()
                continue
            for _ in cursor.each("[", "]"):
                cursor.peek()
                yield cursor.release()
                item, spelling = cursor.value(), cursor.release()
                yield (item,) if key == self._key else spelling
        if cursor.peek():
            cursor.refuse(f"more follows the end of the JSON; {_HINT}")
        yield cursor.release()


def find(content: Content, text_column: str) -> JsonArray | None:
    """The file's array of rows, or None if it holds JSON Lines."""
    cursor = _Cursor(content)
    if not cursor.peek():
        return None
    if cursor.peek() == "[":
        return JsonArray(content, text_column)
    if cursor.peek() != "{":
        cursor.refuse(f"neither an array nor an object; {_HINT}")
    line = cursor.line()
    keys, arrays = _members(cursor)
    is_one_line = cursor.line() == line
    is_row = any(fold(key) == fold(text_column) for key in keys if key not in arrays)
    found = [key for key, first in arrays.items() if _holds(key, first, text_column)]
    # On one line, an object with other fields, or with a chat, is likelier to be a row of JSON Lines.
    if not found and (not is_one_line or (len(keys) == 1 and fold(keys[0]) != "messages")):
        found = list(arrays)
    if is_one_line and (cursor.peek() or is_row or not found):
        return None
    where = f"{content.name}, line {line}"
    require(not is_row, f"{where}: a row outside an array, on several lines; {_HINT}")
    require(found, f"{where}: an object with no array; {_HINT}")
    require(len(found) == 1, f"{where}: an object with several arrays, {listed(found)}; keep one")
    reader = JsonArray(content, text_column, found[0])
    if others := [key for key in keys if key != found[0]]:
        reader.notices.append(f"the fields beside the array are copied, not anonymized: {listed(others)}")
    return reader


def _members(cursor: _Cursor) -> tuple[list[str], dict[str, Any]]:
    """An object's keys, and the first item of each of its arrays."""
    keys, arrays = dict[str, None](), dict[str, Any]()
    for key in cursor.members():
        if key in keys:
            cursor.refuse(json_values.cause(KeyError()))
        keys[key] = None
        if cursor.peek() != "[":
            cursor.value()
            continue
        for _ in cursor.each("[", "]"):
            cursor.release()
            arrays.setdefault(key, cursor.value())
        arrays.setdefault(key, None)
    return list(keys), arrays


def _holds(key: str, first: Any, column: str) -> bool:
    """Whether an array has the column, going by its name and its first item."""
    return fold(column) in map(fold, first if isinstance(first, dict) else [key])
