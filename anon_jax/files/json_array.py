"""A JSON array of objects or of strings, alone or inside an object, decoded an item at a time."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, NamedTuple, NoReturn

from anon_jax.errors import UserError, require
from anon_jax.files import inputs, json_values
from anon_jax.files.copies import Copies
from anon_jax.files.inputs import Content
from anon_jax.files.tables import Added, Change, Row, Table, fold, listed, private_keys

_NOT_SPACE = re.compile(r"[^ \t\r\n]")
_MARGIN = 16  # A value that ends or fails this near the buffer's end may have been cut there.
_HINT = "the file must hold an array of objects or strings, an object with one such array, or JSON Lines"


class _Cursor:
    """A position in the file. It holds only the text after the last `release`, and a chunk more."""

    def __init__(self, content: Content) -> None:
        self._content, self._text = content, content.decoded()
        self._buffer, self._start, self._at, self._line = "", 0, 0, 1
        self.keys: dict[str, bool] = {}  # Of the outermost object, with whether each holds an array.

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
            if key in self.keys:
                self.refuse(json_values.cause(KeyError()))
            self.keys[key] = self.peek() == "["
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


class _Part(NamedTuple):
    """An item of an array, or another value of the outermost object, with the text since the last part."""

    key: str | None
    before: str
    value: Any
    spelling: str


def _parts(cursor: _Cursor) -> Iterator[_Part]:
    for key in cursor.members() if cursor.peek() == "{" else [None]:
        for _ in cursor.each("[", "]") if cursor.peek() == "[" else [None]:
            cursor.peek()
            yield _Part(key, cursor.release(), cursor.value(), cursor.release())


class JsonArray(Table):
    """`key` names the array in the object around it, if there is one."""

    format = "json"
    unit = "item"

    def __init__(self, content: Content, text_columns: Sequence[str], key: str | None = None) -> None:
        super().__init__(content, text_columns)
        self._key = key
        self.has_columns = isinstance(next(self._items(), {}), dict)

    def __iter__(self) -> Iterator[Row]:
        for number, item in enumerate(self._items(), 1):
            if not isinstance(item, dict if self.has_columns else str | None):
                raise UserError(f"{self.name}, item {number}: the items must be all objects or all strings")
            yield Row(number, item if isinstance(item, dict) else {self.text_columns[0]: item})

    def _items(self) -> Iterator[Any]:
        cursor = _Cursor(self.content)
        yield from (part.value for part in _parts(cursor) if part.key == self._key)
        if cursor.peek():
            cursor.refuse(f"more follows the end of the JSON; {_HINT}")

    def _write(self, file: IO[bytes], changes: Iterable[Change], added: Added, copies: Copies) -> None:
        cursor, changes = _Cursor(self.content), iter(changes)
        for key, before, value, spelling in _parts(cursor):
            if key != self._key:
                new = copies.replace(value)
            elif self.has_columns:
                new = self._updated(value, next(changes), copies)
            else:
                new = next(changes).get(self.text_columns[0], value)
            file.write(json_values.encoded(before + (spelling if new == value else json_values.dump(new))))
        cursor.peek()
        file.write(json_values.encoded(cursor.release()))
        next(changes, None)  # It raises if there are too many.


def find(content: Content, text_columns: Sequence[str]) -> JsonArray | None:
    """The file's array of rows, or None if it holds JSON Lines."""
    cursor, wanted = _Cursor(content), {*map(fold, text_columns)}
    if not cursor.peek():
        return None
    if cursor.peek() == "[":
        return JsonArray(content, text_columns)
    if cursor.peek() != "{":
        cursor.refuse(f"neither an array nor an object; {_HINT}")
    line, columns = cursor.line(), dict[str | None, list[str]]()
    for part in _parts(cursor):  # An array's columns go by its first item, or else by its name.
        columns.setdefault(part.key, [*part.value] if isinstance(part.value, dict) else [part.key or ""])
    keys, arrays = [*cursor.keys], [key for key, is_array in cursor.keys.items() if is_array]
    is_one_line = cursor.line() == line
    is_row = any(fold(key) in wanted for key, is_array in cursor.keys.items() if not is_array)
    found = [key for key in arrays if wanted & {*map(fold, columns.get(key, [key]))}]
    # On one line, an object with other fields, or with a chat, is likelier to be a row of JSON Lines.
    if not found and (not is_one_line or (len(keys) == 1 and fold(keys[0]) != "messages")):
        found = arrays
    if is_one_line and (cursor.peek() or is_row or not found):
        return None
    where, private = f"{content.name}, line {line}", private_keys(keys)
    require(not is_row, f"{where}: a row outside an array, on several lines; {_HINT}")
    require(found, f"{where}: an object with no array; {_HINT}")
    require(len(found) == 1, f"{where}: an object with several arrays, {listed(found, private)}; keep one")
    table = JsonArray(content, text_columns, found[0])
    if others := [key for key in keys if key != found[0]]:
        table.remarks.append(
            f"the fields beside the array are copied, not anonymized: {listed(others, private)}"
        )
    return table
