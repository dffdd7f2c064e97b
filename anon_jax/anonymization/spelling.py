"""Finds a known string again, however it is spelled: any case, accents, width, spacing or separators."""

import bisect
import functools
import html
import importlib.resources
import re
import tomllib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import regex

T = TypeVar("T")

BLANK = "\0"  # Stands where a placeholder is or will be. No pattern reads across it.
_NUMERALS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
DIGITS = {word: str(digit) for digit, word in enumerate(_NUMERALS)}

# Letters that Unicode does not decompose, and Cyrillic and Greek ones that look Latin.
_LETTERS = dict(zip("łıøđðħавекмнорстухіјѕαοικν", "lioddhabekmhopctyxijsaoikv", strict=True))
_LETTERS |= {"ß": "ss", "æ": "ae", "œ": "oe", "þ": "th"}
_SIGNS = {"’": "'", "‘": "'", "ʼ": "'", "′": "'", "″": '"', "−": "-", "º": "°", "。": ".", BLANK: " "}
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
_TOKEN = regex.compile(
    rf"[0-9]+|[{_UNSPACED}]|\p{{Lu}}+\p{{Ll}}*|\p{{Ll}}+|[[\p{{Lo}}\p{{Lm}}]--[{_UNSPACED}]]+", regex.V1
)
_SPOKEN = DIGITS | {"oh": "0"} | dict.fromkeys(["at", "dot", "dash", "hyphen", "slash", "underscore"], "")
# One character, as a web page, a link, a JSON string or UTF-8 read as Latin-1 spells it.
_ESCAPE = re.compile(r"&#?\w{2,8};|%40|(?:\\r)?\\n(?![a-z])|Ã[\x80-\xbf]")
_LONGEST_KEY = 128  # Bounds the work at each place in a text.
_WIDEST_GAP = 5  # Signs between two tokens of a match, white space aside.


@functools.cache
def words(name: str) -> frozenset[str]:
    """A list in words.toml."""
    source = importlib.resources.files(__package__).joinpath("words.toml").read_text(encoding="utf-8")
    return frozenset(tomllib.loads(source)[name].split())


def is_common(word: str) -> bool:
    return word in words("grammar") or word in words("everyday") or word in words("also_names")


@functools.lru_cache(maxsize=4096)
def _fold(character: str) -> str:
    category = unicodedata.category(character)
    if character in _SIGNS:
        return _SIGNS[character]
    if character.isspace():
        return character if character.isascii() else " "
    if category in ("Cf", "Cc") or category[0] == "M" or character in "\u115f\u1160\u3164\uffa0":
        return ""
    if character.isdigit():
        return str(unicodedata.digit(character))
    if category == "Pd":
        return "-"
    if category in ("So", "No") and not (character.isupper() or character.islower()):
        return character  # ™ and ½ would join the word before them.
    if (parts := unicodedata.normalize("NFKD", character)) != character:
        return "".join(map(_fold, parts))
    letter = _LETTERS.get(character.lower(), character)
    return letter.upper() if character.isupper() else letter


def _unescape(escape: str) -> str:
    if escape[0] == "&":
        return html.unescape(escape)
    if escape[0] == "Ã":
        return escape.encode("latin-1").decode()
    return "@" if escape == "%40" else "\n"


class View:
    """A text without accents, escapes and invisible characters, in plain letters and digits. Case is kept."""

    def __init__(self, original: str):
        self.original = original
        parts = [_fold(character) for character in original]
        self._ends = {}  # Of escapes, by their start.
        for escape in _ESCAPE.finditer(original):
            if len(character := _unescape(escape[0])) == 1:
                parts[slice(*escape.span())] = [_fold(character)] + [""] * (len(escape[0]) - 1)
                self._ends[escape.start()] = escape.end()
        self.text = "".join(parts)
        self._origins = [i for i, part in enumerate(parts) for _ in part]

    def source(self, start: int, end: int) -> tuple[int, int]:
        """Where a span of the view lies in the original."""
        last = self._ends.get(self._origins[end - 1], self._origins[end - 1] + 1)
        while last < len(self.original) and unicodedata.category(self.original[last])[0] == "M":
            last += 1
        return self._origins[start], last

    def place(self, position: int) -> int:
        """Where a position in the original lies in the view."""
        return bisect.bisect_left(self._origins, position)

    def blank(self, spans: Iterable[tuple[int, int]]) -> None:
        characters = list(self.text)
        for start, end in spans:
            characters[start:end] = BLANK * (end - start)
        self.text = "".join(characters)

    def tokens(self) -> list[tuple[int, int]]:
        """Runs of letters or of digits, also cut before a capital and where something invisible was."""
        spans, origins = [], self._origins
        for token in _TOKEN.finditer(self.text):
            start, end = token.span()
            is_plain = self.original[origins[start] : origins[end - 1] + 1].isascii()
            if not is_plain and token[0].lower() not in _SPOKEN:
                for i in range(start + 1, end):
                    dropped = self.original[origins[i - 1] + 1 : origins[i]]
                    if any(unicodedata.category(character)[0] != "M" for character in dropped):
                        spans.append((start, i))
                        start = i
            spans.append((start, end))
        return spans


def key(text: str) -> str:
    """The letters and digits of a view's text, in lower case."""
    return re.sub(r"[\W_]+", "", text).casefold()


class Index(Generic[T]):
    """A trie over keys. The first value given for a key stays."""

    def __init__(self) -> None:
        self._root: dict[str, Any] = {}

    def add(self, key: str, value: T) -> None:
        node = self._root
        for character in key[:_LONGEST_KEY]:
            node = node.setdefault(character, {})
        node.setdefault("", value)

    def find(
        self, text: str, tokens: Sequence[tuple[int, int]], fits: Callable[[T, int, int], bool]
    ) -> Iterator[tuple[int, int, T]]:
        """The longest runs of whole tokens that spell a key and that `fits(value, start, end)` accepts."""
        first = 0
        while self._root and first < len(tokens):
            start = tokens[first][0]
            for last, value in reversed(self._spelled(text, tokens, first)):
                if fits(value, start, tokens[last][1]):
                    yield start, tokens[last][1], value
                    first = last
                    break
            first += 1

    def _spelled(self, text: str, tokens: Sequence[tuple[int, int]], first: int) -> list[tuple[int, T]]:
        nodes, found = [self._root], []
        for last in range(first, min(len(tokens), first + _LONGEST_KEY)):
            start, end = tokens[last]
            if last > first:
                gap = text[tokens[last - 1][1] : start]
                if BLANK in gap or len("".join(gap.split())) > _WIDEST_GAP:
                    break
            token = text[start:end].casefold()
            spoken = _SPOKEN.get(token)
            readings = [token, spoken] if spoken else [token]
            reached = [after for node in nodes for way in readings if (after := _walk(node, way))]
            found += [(last, node[""]) for node in reached if "" in node]
            nodes = (reached + nodes if spoken == "" and last > first else reached)[:4]
            if not nodes:
                break
        return found


def _walk(node: dict[str, Any], characters: str) -> dict[str, Any]:
    for character in characters:
        if character not in node:
            return {}
        node = node[character]
    return node
