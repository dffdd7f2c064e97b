"""Replaces direct identifiers with numbered placeholders, and keeps them out of what a model writes."""

import bisect
import collections
import dataclasses
import functools
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from anon_jax.anonymization import pieces, spelling
from anon_jax.anonymization.pii import dates, patterns, person_names, restoring, tagger_labels
from anon_jax.anonymization.pii.rules import Rules
from anon_jax.data.entities import Entity

PLACEHOLDER = re.compile(rf"\[(?:{'|'.join(tagger_labels.KINDS)})_[0-9]{{1,6}}\]")

_SHORTEST_KEY = 4
_SHORTEST_TAIL = 7  # So many last digits of a number still stand for it.
_MOST_PASSES = 8  # One replacement can uncover another. Real texts settle in two or three passes.
_BETWEEN = f"\n{spelling.BLANK}\n"  # The texts of a row.
_UNBLANKED = re.compile(rf"[^\s{spelling.BLANK}](?:[^{spelling.BLANK}]*[^\s{spelling.BLANK}])?")
_GROUPED = ("IP", "DATE", "BIRTHDATE", "CASE", "CUSTOM")  # 1.11.2020 is not 11.1.2020.
_PUNCTUATED = ("IP", "DATE", "BIRTHDATE", "EMAIL", "URL", "HANDLE", "ADDRESS", "COORDINATES")
_SCHEME, _EXTENSION = r"^[a-z]+://(?:www\.)?|^www\.", r" ?(?:x|ext\.? ?)(\d+)$"
_USUAL = Rules()


class _Thing(NamedTuple):
    """An identifier other than a name."""

    kind: str
    key: str
    detail: str = ""  # What tells two of one key apart.


_Owner = _Thing | person_names.Name


class _Hit(NamedTuple):
    start: int
    end: int
    owner: _Owner


@dataclasses.dataclass
class _Memory:
    """The identifiers of one row."""

    rules: Rules
    things: dict[str, _Thing] = dataclasses.field(default_factory=dict)  # By key or part of a key.
    index: spelling.Index[_Thing] = dataclasses.field(default_factory=spelling.Index)
    names: spelling.Index[person_names.Alias] = dataclasses.field(default_factory=spelling.Index)
    roster: person_names.Roster = dataclasses.field(default_factory=lambda: person_names.Roster([]))
    labels: dict[_Owner, str] = dataclasses.field(default_factory=dict)
    used: set[str] = dataclasses.field(default_factory=set)  # Given out, or in the text already.
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


@dataclasses.dataclass(frozen=True)
class Masked:
    """`found` has the spans in the original, each labelled with its placeholder."""

    text: str
    found: list[Entity]
    _memory: _Memory = dataclasses.field(repr=False, compare=False)

    def scrub(self, rewrite: str) -> str:
        """Replaces the original's identifiers, however they are spelled, and any new ones. Keeps no state."""
        return _replace([rewrite], [[]], self._memory)[0].text


def mask(text: str, entities: Sequence[Entity]) -> Masked:
    """`entities` are a tagger's. Those count whose label `tagger_labels` knows."""
    return mask_row([text], [entities])[0]


def mask_row(
    texts: Sequence[str], entities: Sequence[Sequence[Entity]], rules: Rules = _USUAL
) -> list[Masked]:
    """The texts share their placeholders, and what is found in one is looked for in all."""
    tagged = [
        [e._replace(label=kind) for e in own if (kind := tagger_labels.kind(e.label)) and rules.masks(kind)]
        for own in entities
    ]
    return _replace(texts, tagged, _Memory(rules))


def kind_of(placeholder: str) -> str:
    return placeholder[1:].partition("_")[0]


def originals(texts: Sequence[str], found: Sequence[Sequence[Entity]]) -> dict[str, str]:
    """Each placeholder of a row, with the first of its fullest spellings."""
    spellings = collections.defaultdict(list)
    for text, own in zip(texts, found, strict=True):
        for start, end, label in own:
            spellings[label].append(text[start:end])
    return {
        label: max(own, key=functools.partial(_fullness, kind_of(label))) for label, own in spellings.items()
    }


def signature(kind: str, original: str) -> str:
    """What two rows' identifiers have in common if they are the same. A part of a name is not the name."""
    plain = spelling.View(original).text
    name = person_names.parse(plain)
    if kind == "PERSON" and len(name.words) > 1:
        return f"{kind} {name.words} {name.initials}"
    if kind == "SECRET" or not spelling.key(plain):
        return f"{kind} {original}"
    if kind in _PUNCTUATED:
        return f"{kind} {' '.join(plain.casefold().split())}"
    return f"{kind} {next(_keys(kind, plain))} {_detail(kind, plain)}"


def _fullness(kind: str, original: str) -> int:
    plain = spelling.View(original).text
    return len(person_names.parse(plain).words if kind == "PERSON" else next(_keys(kind, plain)))


def _replace(texts: Sequence[str], tagged: Sequence[Sequence[Entity]], earlier: _Memory) -> list[Masked]:
    rules, view = earlier.rules, spelling.View(_BETWEEN.join(texts))
    memory = _Memory(rules, counts=earlier.counts.copy(), used={*restoring.placeholders(view.text)})
    starts = [*itertools.accumulate((len(text) + len(_BETWEEN) for text in texts[:-1]), initial=0)]

    def placed(each: Iterable[Iterable[Entity]]) -> list[Entity]:
        return [
            Entity(view.place(first + start), view.place(first + end), kind)
            for first, own in zip(starts, each, strict=True)
            for start, end, kind in own
        ]

    hits, standing = [], [(view.place(start - 2), view.place(start - 1)) for start in starts[1:]]
    for match in PLACEHOLDER.finditer(view.text):
        smuggled = earlier.things.get(match[0][:-1].partition("_")[2])
        if smuggled and match[0] not in earlier.used:
            hits.append(_Hit(*match.span(), smuggled))
        standing.append(match.span())
    view.blank(standing)
    demanded = [
        _Hit(*run.span(), _remember(kind, run[0], earlier, memory))
        for start, end, kind in placed(map(rules.own, texts))
        for run in _UNBLANKED.finditer(view.text, start, end)
    ]
    spared = _kept(view.text, rules)
    for start, end, _ in placed([Entity(*span, "") for span in rules.spared(text)] for text in texts):
        spared[start:end] = b"\1" * (end - start)
    spans = placed(tagged) + [
        Entity(*span, "DATE") for span in (dates.find(view.text) if rules.dates else ())
    ]
    for index in range(_MOST_PASSES):
        found = _search(view, spans if index == 0 else [], spared, earlier, memory, learn=index == 0)
        found = demanded + found if index == 0 else found
        if not found:
            break
        hits += found
        view.blank((hit.start, hit.end) for hit in _merged(found))
    entities = _number([_Hit(*view.source(hit.start, hit.end), hit.owner) for hit in hits], earlier, memory)
    return [_masked(text, start, entities, memory) for text, start in zip(texts, starts, strict=True)]


def _masked(text: str, first: int, entities: list[Entity], memory: _Memory) -> Masked:
    """One text of a row, which starts at `first`."""
    own = [
        Entity(max(start - first, 0), min(end - first, len(text)), label)
        for start, end, label in entities
        if first < end and start < first + len(text)
    ]
    return Masked(pieces.join(text, [(e.start, e.end) for e in own], [e.label for e in own]), own, memory)


def _kept(text: str, rules: Rules) -> bytearray:
    """Covers the shapes of a kind that stays, lest a kept phone number go as an ID. A secret in one goes."""
    shapes = (
        [_Hit(start, end, _Thing(kind, "")) for start, end, kind in patterns.find(text)] if rules.kept else []
    )
    kept = {hit for hit in shapes if _kind(hit.owner) in rules.kept}
    covered = _cover(text, [hit for hit in _merged(shapes) if hit in kept])
    for start, end, owner in shapes:
        if _kind(owner) == "SECRET" and rules.masks("SECRET"):
            covered[start:end] = bytes(end - start)
    return covered


def _kind(owner: _Owner) -> str:
    return owner.kind if isinstance(owner, _Thing) else "PERSON"


def _number(overlapping: list[_Hit], earlier: _Memory, memory: _Memory) -> list[Entity]:
    hits = _merged(overlapping)
    names = dict.fromkeys(hit.owner for hit in hits if isinstance(hit.owner, person_names.Name))
    known = {name: earlier.roster.person(name) for name in names}
    memory.roster = person_names.Roster(name for name in names if not known[name])
    entities = []
    for start, end, owner in hits:
        if isinstance(owner, person_names.Name):
            owner = known[owner] or memory.roster.person(owner) or owner
        entities.append(Entity(start, end, _label(owner, earlier, memory)))
    for start, _, owner in overlapping:  # A number within a longer one shares its placeholder.
        if isinstance(owner, _Thing) and owner.key.isdigit():
            around = entities[bisect.bisect_right(entities, start, key=lambda entity: entity.start) - 1]
            memory.labels.setdefault(owner, around.label)
    return entities


def _search(
    view: spelling.View,
    tagged: list[Entity],
    spared: bytearray,
    earlier: _Memory,
    memory: _Memory,
    learn: bool,
) -> list[_Hit]:
    """Finds identifiers, remembers them, and finds their other spellings. One that is wholly `spared` stays.

    With `learn`, a known name also gives away the capitalised words beside it.
    """
    text, tokens = view.text, view.tokens()
    tagged = [entity for entity in tagged if not all(spared[entity.start : entity.end])]
    shaped = [
        _Hit(start, end, _remember(kind, text[start:end], earlier, memory))
        for start, end, kind in sorted(patterns.find(text), key=lambda entity: entity.start - entity.end)
        if memory.rules.masks(kind) and not all(spared[start:end])
    ]
    is_shaped = _cover(text, shaped)
    for start, end, kind in tagged:
        if kind != "PERSON" and spelling.key(text[start:end]) and not all(is_shaped[start:end]):
            within = [hit.owner for hit in shaped if hit.start < end and start < hit.end]
            owner = within[0] if within else _remember(kind, text[start:end], earlier, memory)
            shaped.append(_Hit(start, end, owner))
    mentions = person_names.find(text, [(start, end) for start, end, kind in tagged if kind == "PERSON"])
    mentions = [m for m in mentions if memory.rules.masks("PERSON") and not all(spared[m.start : m.end])]
    _remember_names(view, mentions, memory)
    things = [
        _Hit(*hit)
        for known in (earlier, memory)
        for hit in known.index.find(text, tokens, functools.partial(_is_meant, text))
        if not all(spared[hit[0] : hit[1]])
    ]
    taken, in_thing = _cover(text, [*shaped, *(_Hit(*mention) for mention in mentions)]), _cover(text, things)
    names = []
    for known in (earlier, memory):
        again = [
            person_names.grow(text, start, end, alias.name, taken)
            if learn and not in_thing[start]
            else person_names.Mention(start, end, alias.name)
            for start, end, alias in known.names.find(
                text, tokens, functools.partial(person_names.is_meant, text)
            )
            if (known is earlier or not all(taken[start:end])) and not all(spared[start:end])
        ]
        _remember_names(view, again, memory)
        names += again
    return [*shaped, *(_Hit(*mention) for mention in [*names, *mentions]), *things]


def _cover(text: str, hits: list[_Hit]) -> bytearray:
    covered = bytearray(len(text))
    for start, end, _ in _merged(hits):
        covered[start:end] = b"\1" * (end - start)
    return covered


def _remember_names(view: spelling.View, mentions: list[person_names.Mention], memory: _Memory) -> None:
    spellings = {(view.original[slice(*view.source(m.start, m.end))], m.name): m for m in mentions}
    for mention in spellings.values():
        for key, alias in person_names.aliases(view, mention):
            memory.names.add(key, alias)


def _remember(kind: str, written: str, earlier: _Memory, memory: _Memory) -> _Thing:
    key, *parts = _keys(kind, written)
    key = key or written  # A user's pattern may match signs alone.
    if thing := earlier.things.get(key):
        return thing
    if thing := memory.things.get(key):
        return thing._replace(detail=_detail(kind, written)) if kind == thing.kind else thing
    if kind == "PHONE":  # A known number with its country code put in front.
        for national in (zero + key[size:] for size in (1, 2, 3) for zero in ("", "0")):
            if (thing := earlier.things.get(national)) and thing.key == national:
                return thing
    thing = memory.things[key] = _Thing(kind, key, _detail(kind, written))
    for part in (key, *parts):
        if len(part) >= _SHORTEST_KEY or (kind == "HANDLE" and len(part) > 2):
            memory.things.setdefault(part, thing)
            memory.index.add(part, thing)
    return thing


def _detail(kind: str, written: str) -> str:
    """What a key leaves out, though to lose it would restore another identifier."""
    if kind in _GROUPED:
        return " ".join(re.findall(r"\d+", written))
    if kind == "PHONE":
        return "".join(re.findall(_EXTENSION, written.lower()))
    if kind in ("EMAIL", "URL"):
        return re.sub(_SCHEME, "", written.lower()).rstrip("/")
    return written if kind == "SECRET" else ""


def _keys(kind: str, written: str) -> Iterator[str]:
    """Its key first, then the parts that identify alone."""
    bare = written.lower()
    if kind in ("EMAIL", "URL"):
        bare = re.sub(r"(?<=[ \[({<])at(?=[ \])}>])", "@", bare)
        bare = re.sub(_SCHEME + r"|(?<=[ \[({<])(?:dot|underscore)(?=[ \])}>])", "", bare)
    elif kind == "PHONE":
        bare = re.sub(rf"\(0\)|^00|{_EXTENSION}", "", bare)
        bare = re.sub("[a-z]+", lambda word: spelling.DIGITS.get(word[0], "0"), bare)
    elif kind == "HANDLE":
        bare = re.sub("^/?u/", "", bare)
    key = spelling.key(bare)
    yield key
    yield spelling.key(written)
    if kind == "EMAIL":
        user = bare.partition("@")[0].strip(" [({<")
        if re.search(r"[a-z][\d._]", user) or (len(user) > 6 and not spelling.is_common(user)):
            yield spelling.key(user)
    elif kind == "URL":
        yield from (spelling.key(re.split(stop, bare)[0]) for stop in ("[?#]", "/"))
        yield from map(spelling.key, re.findall(r"(?:/@|/u/|/user/|/in/)([\w.-]+)", bare))  # A profile.
    elif kind == "IP":
        yield spelling.key(re.sub(r"[/%].*|(?<=\.)(\d+):\d+$", r"\1", bare))
    elif kind in ("PHONE", "CARD", "IBAN", "ACCOUNT"):
        for size in range(_SHORTEST_TAIL, min(len(key), 32)):
            yield from (key[-size:], "0" + key[-size:])


def _is_meant(text: str, thing: _Thing, start: int, end: int) -> bool:
    """Whether a run that spells an identifier is that, and not ordinary words or an ordinary number."""
    written = text[start:end]
    key = spelling.key(written)
    if key.isdigit() and len(key) < _SHORTEST_TAIL:
        is_decimal = re.fullmatch(r"\d+[.,:]\d+", written) or re.search(
            r"\d[.,]\Z", text[max(0, start - 2) : start]
        )
        return not (is_decimal or patterns.is_date(written) or patterns.is_amount(text, start, end))
    return thing.kind == "PHONE" or not all(map(spelling.is_common, written.lower().split()))


def _merged(hits: Iterable[_Hit]) -> list[_Hit]:
    """Overlapping hits become one, owned by the longest, or among equals by the first."""
    merged: list[_Hit] = []
    longest = 0
    for hit in sorted(hits, key=lambda hit: (hit.start, -hit.end)):
        if merged and hit.start < merged[-1].end:
            start, end, owner = merged[-1]
            merged[-1] = _Hit(start, max(end, hit.end), hit.owner if hit.end - hit.start > longest else owner)
            longest = max(longest, hit.end - hit.start)
        else:
            merged.append(hit)
            longest = hit.end - hit.start
    return merged


def _label(owner: _Owner, earlier: _Memory, memory: _Memory) -> str:
    if label := earlier.labels.get(owner) or memory.labels.get(owner):
        return label
    kind = _kind(owner)
    while True:
        memory.counts[kind] += 1
        number = str(memory.counts[kind])
        label = f"[{kind}_{number}]"
        if label not in memory.used and label not in earlier.used and number not in earlier.things:
            memory.labels[owner] = label
            memory.used.add(label)
            return label
