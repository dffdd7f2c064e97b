"""People's names: where they are, which other words mean them, and which names are one person."""

import collections
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from anon_jax.anonymization import spelling
from anon_jax.anonymization.spelling import is_common, words

_MOST_WORDS = 5
_SEXES = dict.fromkeys(["mr", "mister", "sir", "herr", "monsieur"], "m")
_SEXES |= dict.fromkeys(["mrs", "ms", "miss", "dame", "frau", "madame", "mme", "mlle"], "f")
_TITLES = _SEXES | dict.fromkeys(["mx", "dr", "prof", "rev"], "")

_START = r"(?<![^\W_])"
_WORD = re.compile(r"[^\W\d_]++(?:'(?!(?i:s|ll|d|ve|re|m|t)\b)[^\W\d_]++)?")
_NEXT = re.compile(rf"(?P<gap>[ \t]{{1,3}}|-|(?<=\b[A-Z])\. ?)(?P<word>{_WORD.pattern})(?![\d@])")
_PREVIOUS = re.compile(rf"(?<![\w'-])(?P<word>{_WORD.pattern})(?P<gap>\.? {{0,3}}|-)\Z")
_JOINT = re.compile(r"[ \t]{0,3}|-|\. ?")
_TITLE = re.compile(rf"{_START}(?P<title>(?i:{'|'.join(_TITLES)}))(?:\.\s{{0,3}}|\s{{1,3}})(?=[^\W\d_])")
_LABEL = re.compile(
    r"(?i)\b(?:(?:my|his|her) (?:(?:first|last|full|real|middle|maiden|family) )?(?:sur|nick)?name"
    r"(?:'s|s| is| was|:|,)|(?:(?:first|last|full|given|family)[ _]?|sur)name\"? ?:|(?<![a-z] )name ?:)"
    r"[ \"“']{1,3}(?P<name>[^\W\d_]++(?: [^\W\d_]++){0,2}?(?=[,.!;\"\r\n]|\Z| and\b)|[^\W\d_]++)"
)
_INFLECTED = re.compile(r"\w{2,}(?:ing|ed|ly|ful|less|ous|able|ible|ish|ese|ian|ist|ive|tion|ment)")
_MODALS = ("will", "may", "can")
_MONTHS = ("march", "april", "may", "june", "august")


class Name(NamedTuple):
    words: tuple[str, ...]  # As keys.
    initials: str = ""
    sex: str = ""  # What its title says: m, f or nothing.


class Mention(NamedTuple):
    start: int
    end: int
    name: Name


class Alias(NamedTuple):
    """Some words of a name."""

    name: Name
    is_lower: bool  # The text itself has the name in lower case.
    is_one_word: bool = False  # Its key counts only unbroken: "asmith" and not "a Smith".


def find(text: str, tagged: Iterable[tuple[int, int]]) -> list[Mention]:
    """The names at the tagger's spans, and those after a title or a label, for text that no tagger reads."""
    spans = list(_runs(text, tagged))
    taken = bytearray(len(text) + 1)
    for start, end in spans:
        taken[start:end] = b"\1" * (end - start)
    spans += _announced(text)
    mentions = [grow(text, start, end, parse(text[start:end]), taken) for start, end in spans]
    return [mention for mention in mentions if mention.name.words or mention.name.initials]


def _runs(text: str, tagged: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    """Whole words, with a name that the tagger cut in two joined, and two that it joined cut."""
    owners = [-1] * len(text)
    sizes = []
    for index, (start, end) in enumerate(tagged):
        name = text[start:end]
        sizes.append(len(name.split()))
        if name.isalpha() and name.lower() == name.upper():  # Such a script may not space its words.
            yield start, end
        else:
            owners[start:end] = [index] * len(name)
    run: list[re.Match[str]] = []
    previous = -1
    for word in _WORD.finditer(text) if sizes else ():
        owner = max(owners[word.start() : word.end()])
        if owner < 0 or word[0] == "and" or (word[0] == "s" and text[word.start() - 1] == "'"):
            continue
        if run:
            gap, last = text[run[-1].end() : word.start()], run[-1][0]
            is_stop = "." in gap and len(last) > 1 and last.lower() not in _TITLES
            is_another = owner != previous and min(sizes[owner], sizes[previous]) > 1
            if is_stop or is_another or not _JOINT.fullmatch(gap) or len(run) > 2 * _MOST_WORDS:
                yield run[0].start(), run[-1].end()
                run = []
        run.append(word)
        previous = owner
    if run:
        yield run[0].start(), run[-1].end()


def _announced(text: str) -> Iterator[tuple[int, int]]:
    for cue in _TITLE.finditer(text):
        if (word := _WORD.match(text, cue.end())) and _follows_title(cue, word[0]):
            yield cue.start(), word.end()
    for cue in _LABEL.finditer(text):
        name = " ".join(itertools.takewhile(lambda word: not _is_ordinary(word), cue["name"].split()))
        if name and not (name.islower() and _INFLECTED.fullmatch(name)):
            yield cue.start("name"), cue.start("name") + len(name)


def _is_ordinary(word: str) -> bool:
    lower = word.lower()
    return lower in words("grammar") or lower in words("everyday") or lower in _TITLES


def _follows_title(cue: re.Match[str], word: str) -> bool:
    """Not "I miss Paris", "20 ms later", "MS Office" or "a dr appointment"."""
    title, lower = cue["title"], word.lower()
    before = cue.string[max(0, cue.start() - 4) : cue.start()].lower()
    if (
        (title in ("MR", "MS") and not word.isupper())
        or lower in _TITLES
        or re.search(r"\d ?ms\Z", before + title)
    ):
        return False
    if title.lower() in ("mr", "mrs"):
        is_surname = word.istitle() and cue[0] in ("Mr ", "Mrs ")
        return is_surname or (len(word) == 1 and word.isupper()) or not _is_ordinary(word)
    if title.istitle() and word[0].isupper():
        is_sentence = "." in cue[0] or title in ("Miss", "Sir")
        return (len(word) == 1 and word != "I") or not (is_sentence and lower in words("grammar"))
    if title.istitle() and lower in words("particles"):
        return True
    is_noun = re.search(r"\b(?:a|an|my|the|his|her|our) \Z", before) or _INFLECTED.fullmatch(lower)
    return title.lower() in ("dr", "ms", "prof") and title != "MS" and not (is_noun or is_common(lower))


def parse(name: str) -> Name:
    found = _WORD.findall(name)
    titles = list(itertools.takewhile(lambda word: word.lower() in _TITLES, found))
    keys = [spelling.key(word) for word in found[len(titles) :]]
    initials = [key for key in keys if len(key) == 1 and key.isascii()]
    parts = [key for key in keys if key not in initials]
    parts = [key for key in parts[:-1] if key not in words("particles")] + parts[-1:]
    return Name(tuple(parts), "".join(initials), _TITLES[titles[0].lower()] if titles else "")


def _continues(word: str) -> bool:
    return word[0].isupper() and not word.isupper() and not _is_ordinary(word)


def grow(text: str, start: int, end: int, name: Name, taken: bytearray | None = None) -> Mention:
    """Takes in the title, initials and capitalised words beside a name, but for those that are `taken`."""
    first, last, position = start, end, end
    for _ in range(2 * _MOST_WORDS):
        step = _NEXT.match(text, position, position + 60)
        if not step or (taken and taken[step.start("word")] and not _is_bare(text[start:last])):
            break
        word, position = step["word"], step.end()
        is_initial = len(word) == 1 and word.isupper() and (word != "I" or text.startswith(". ", position))
        is_surname = (
            word.isupper()
            and len(word) > 2
            and (_is_bare(text[start:last]) or text.startswith(("MR", "DR"), start))
        )
        if word.lower() in _MONTHS and re.match(r" \d", text[position : position + 2]):
            break
        if _continues(word) or is_initial or (is_surname and not is_common(word.lower())):
            last = position
        elif word not in words("particles"):
            break
    for _ in range(_MOST_WORDS):
        step = _PREVIOUS.search(text, max(0, first - 30), first)
        if not step or not step["gap"] or (taken and taken[step.start()]):
            break
        word, is_dotted = step["word"], "." in step["gap"]
        is_title = word.lower() in _TITLES and (word.istitle() or word.lower() not in ("miss", "rev"))
        is_initial = len(word) == 1 and word.isupper() and (is_dotted or word not in "AI")
        if not (is_title or is_initial or (_continues(word) and step["gap"] == "-")):
            break
        first = step.start()
    before, after = parse(text[first:start]), parse(text[end:last])
    initials = before.initials + name.initials + after.initials
    return Mention(
        first, last, Name(before.words + name.words + after.words, initials, before.sex or name.sex)
    )


def _is_bare(name: str) -> bool:
    """Whether it is only a title, initials and particles so far."""
    return all(word in words("particles") for word in parse(name).words)


def aliases(view: spelling.View, mention: Mention) -> Iterator[tuple[str, Alias]]:
    """The keys by which a name can come again: whole, each word, each two in either order, and plural."""
    parts = mention.name.words
    is_lower = view.text[mention.start : mention.end].islower()
    if not parts and len(mention.name.initials) > 1:
        yield mention.name.initials, Alias(mention.name, is_lower)
    for some in (parts, *itertools.permutations(parts[:_MOST_WORDS], 2)) if len(parts) > 1 else ():
        yield "".join(some), Alias(Name(some), is_lower)
    for word in _WORD.finditer(view.text, mention.start, mention.end):
        key = spelling.key(word[0])
        if key in parts:
            start, end = view.source(*word.span())
            decomposed = unicodedata.normalize("NFD", view.original[start:end])
            without_umlauts = spelling.key(spelling.View(decomposed.replace("\u0308", "e")).text)
            for spelled in (key, without_umlauts):
                yield spelled, Alias(Name((key,)), is_lower)
            if len(key) > 3 and not is_common(key):
                yield key + "s", Alias(Name((key,)), is_lower, is_one_word=True)
                if len(parts) > 1 and key == parts[-1]:
                    yield parts[0][0] + key, Alias(Name((parts[0], key)), is_lower, is_one_word=True)


def is_meant(text: str, alias: Alias, start: int, end: int) -> bool:
    """Whether letters that spell an alias are the name, and not "I will go", "May 2020" or "just in"."""
    written = text[start:end]
    pieces = re.findall(r"[^\W_]+", written.casefold())
    if not alias.name.words:
        return written.isupper() and "." in written and text[start - 1 : start] != "."
    if len(pieces) > 1:
        if alias.is_one_word:
            return False
        if all(len(piece) == 1 for piece in pieces):
            return len(pieces) > 2 or not written.isascii()
        is_ending = len(pieces[0]) == 1 and re.fullmatch(r"\w'", text[max(0, start - 2) : start])
        is_cut = is_ending or re.search(r"[.,;:!?]\s|(?<!-)\r?\n", written)
        return not is_cut and (tuple(pieces) == alias.name.words or not all(map(is_common, pieces)))
    word, before, after = pieces[0], text[max(0, start - 8) : start], text[end : end + 8].lower()
    if not is_common(word) and word not in words("particles"):
        return True
    if word in words("grammar"):
        return written.istitle() and bool(re.search(r"[a-z,] \Z", before))
    is_date = word in _MONTHS and (re.search(r"(?:\d|\bin) \Z", before) or re.match(r",? \d", after))
    if is_date or after.startswith("'t") or (word in _MODALS and re.match(r" (?:i|you|we|they|it)\b", after)):
        return False
    return not written.islower() or after.startswith("'s") or (alias.is_lower and word not in _MODALS)


class Roster:
    """Tells people apart. A short name belongs to the one fuller name that it fits, or else stands alone."""

    def __init__(self, names: Iterable[Name]):
        self._fuller: dict[tuple[str, ...], list[Name]] = collections.defaultdict(list)
        self._sexes: dict[Name, str] = {}
        self._people: dict[Name, Name] = {}
        for name in sorted(dict.fromkeys(names), key=lambda n: (-len(n.words), not n.initials, not n.sex)):
            person = self._people[name] = self.person(name) or name
            self._sexes[person] = self._sexes.get(person) or name.sex
            if person is name:
                for form in _forms(name):
                    self._fuller[form].append(name)

    def person(self, name: Name) -> Name | None:
        """The fullest name of whoever is meant, if that is one known person."""
        if name in self._people:
            return self._people[name]
        fitting = self._fuller.get(_form(name), [])
        if name.sex:
            same = [person for person in fitting if self._sexes[person] == name.sex]
            fitting = same or [person for person in fitting if not self._sexes[person]]
        whole = (
            [person for person in fitting if _form(person) == _form(name)] if len(fitting) > 1 else fitting
        )
        return whole[0] if len(whole) == 1 else None


def _form(name: Name) -> tuple[str, ...]:
    if len(name.words) > 1:
        return tuple(sorted(name.words))
    return (*name.words, name.initials[:1] if name.words else name.initials) if name.initials else name.words


def _forms(name: Name) -> set[tuple[str, ...]]:
    """Its own form, and those of the shorter names that fit it."""
    parts = sorted(name.words[:_MOST_WORDS])
    forms = {some for size in range(len(parts)) for some in itertools.combinations(parts, size + 1)}
    return forms | {(word, other[0]) for word, other in itertools.permutations(parts, 2)} | {_form(name)}
