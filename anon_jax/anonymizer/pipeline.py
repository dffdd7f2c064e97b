"""The anonymizer: mask the identifiers, find the cues, and rewrite the sentences that hold them."""

import bisect
import collections
import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Hashable, Sequence

from anon_jax.anonymization import checks, language, marks, pieces
from anon_jax.anonymization.pii import identifiers, restoring, well_known
from anon_jax.anonymization.pii.rules import Rules
from anon_jax.anonymizer import generalizer, verbatim
from anon_jax.anonymizer.finder import Cue, Finder, Reading, phrases
from anon_jax.anonymizer.generalizer import Generalizer, Marked
from anon_jax.data.entities import Entity

MAX_CHARACTERS = 200_000  # Of one text.
FOREIGN = "[OTHER_LANGUAGE]"
_PASSAGE_WORDS = 150  # For a first pass.
_PIECE_WORDS, _LONGEST_PIECE = 24, 1000  # Prose stays well under so many characters.
_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Result:
    """`status` is "rewritten", "unchanged" or "withheld". A withheld result has no text, and a reason.

    Leakage is the finder's highest probability that a word is a cue. It is None where it was not measured.
    `spans` are the identifiers in the original, each labelled with its placeholder, and `mapping` has each
    placeholder's original.
    """

    text: str = dataclasses.field(repr=False)
    status: str
    reason: str | None = None
    leakage_before: float | None = None
    leakage_after: float | None = None
    spans: tuple[Entity, ...] = dataclasses.field(default=(), repr=False)
    mapping: dict[str, str] = dataclasses.field(default_factory=dict, repr=False, hash=False)

    def restore(self, text: str) -> str:
        """Puts this result's originals into a text, such as a model's answer to it."""
        return restoring.restore(text, self.mapping)


@dataclasses.dataclass(frozen=True)
class Pipeline:
    finder: Finder
    generalizer: Generalizer | None  # None puts a tag in place of every cue.
    # Another method, which rewrites whole passages before the finder reads them. None is a failure.
    first_pass: Callable[[Sequence[str]], Sequence[str | None]] | None = None
    tag_names: Callable[[Sequence[str]], Sequence[list[Entity]]] | None = None  # Beside the finder.
    languages: tuple[str, ...] = ("en",)
    repairs: bool = True  # Otherwise a text is withheld if the first pass fails on a passage.
    rules: Rules = dataclasses.field(default_factory=Rules)

    def anonymize(self, texts: Sequence[str], rows: Sequence[Hashable] | None = None) -> list[Result]:
        """Texts that share one of `rows` share their placeholders."""
        results = [self._unreadable(text) for text in texts]
        readable = [i for i, result in enumerate(results) if result is None]
        originals = [texts[i] for i in readable]
        known = dict(zip(originals, self.finder.read(originals), strict=True))

        def read(wanted: Sequence[str]) -> list[Reading]:
            new = [text for text in wanted if text not in known]
            known.update(zip(new, self.finder.read(new) if new else [], strict=True))
            return [known[text] for text in wanted]

        groups = grouped([rows[i] for i in readable] if rows else readable)
        masks = self._mask(originals, read(originals), groups)
        edited = [mask.text for mask in masks]
        if self.finder.hiding.hide:
            drafts = self._after_first_pass(edited)
            edited = [*map(identifiers.Masked.scrub, masks, self.generalize(drafts, read(drafts)))]
        finals = [*map(self._without_foreign, edited)]
        before, after = (
            [reading.leakage for reading in read(own)] if self.finder.hiding.hide else [None] * len(own)
            for own in (originals, finals)
        )
        done = [*map(_result, originals, masks, edited, finals, before, after)]
        for group in groups:
            mapped = with_mappings([originals[i] for i in group], [done[i] for i in group])
            for i, result in zip(group, mapped, strict=True):
                results[readable[i]] = result
        return [*filter(None, results)]

    def _mask(
        self, texts: Sequence[str], readings: Sequence[Reading], rows: list[list[int]]
    ) -> list[identifiers.Masked]:
        distinct = [*dict.fromkeys(texts)]
        names = dict(zip(distinct, self.tag_names(distinct), strict=True)) if self.tag_names else {}
        found = [
            [*reading.identifiers, *(e for e in names.get(text, ()) if not well_known.is_public(text, e))]
            for text, reading in zip(texts, readings, strict=True)
        ]
        masks: dict[int, identifiers.Masked] = {}
        for row in rows:
            own = identifiers.mask_row([texts[i] for i in row], [found[i] for i in row], self.rules)
            masks.update(zip(row, own, strict=True))
        return [masks[i] for i in range(len(texts))]

    def generalize(self, texts: Sequence[str], readings: Sequence[Reading]) -> list[str]:
        """A sentence without a mark comes through byte for byte."""
        return self._edit(texts, [reading.words for reading in readings])

    def explain(self, texts: Sequence[str]) -> list[tuple[list[Entity], list[Cue]]]:
        """Each text's identifiers, and the cues that the finder marks once those are masked."""
        masks = self._mask(texts, self.finder.read(texts), grouped(range(len(texts))))
        found = [mask.found for mask in masks]
        return [*zip(found, self.cues(texts, found), strict=True)]

    def cues(self, texts: Sequence[str], found: Sequence[Sequence[Entity]]) -> list[list[Cue]]:
        """What the finder marks once these identifiers are masked, by its place in the original."""
        if not self.finder.hiding.hide:
            return [[] for _ in texts]
        masked = [
            pieces.join(text, [(e.start, e.end) for e in own], [e.label for e in own])
            for text, own in zip(texts, found, strict=True)
        ]
        return [
            [_unmasked(cue, own) for cue in phrases(text, self._unspared(text, reading.words))]
            for text, own, reading in zip(masked, found, self.finder.read(masked), strict=True)
        ]

    def together(self, results: Sequence[Result]) -> list[Result]:
        """Reads one author's results side by side, and edits the words that only then reach the limit."""
        texts = [result.text for result in results]
        if not self.finder.hiding.hide or sum(bool(text.strip()) for text in texts) < 2:
            return list(results)
        (reading,) = self.finder.read(["\n".join(texts)])
        sure = [word for word in reading.words if word.probability >= self.finder.hiding.limit]
        starts = itertools.accumulate((len(text) + 1 for text in texts[:-1]), initial=0)
        words = [_within(sure, start, start + len(text)) for start, text in zip(starts, texts, strict=True)]
        changed = {i: new for i, new in enumerate(self._edit(texts, words)) if new != texts[i]}
        results = list(results)
        for (i, text), after in zip(changed.items(), self.finder.read([*changed.values()]), strict=True):
            results[i] = dataclasses.replace(
                results[i], text=text, status="rewritten", leakage_after=after.leakage
            )
        return results

    def _edit(self, texts: Sequence[str], words: Sequence[list[Cue]]) -> list[str]:
        each = list(map(marked_sentences, texts, map(self._unspared, texts, words)))
        sentences = [sentence for own in each for sentence in own.values()]
        if self.generalizer:
            rewrites = iter(self.generalizer.rewrite(sentences))
        else:
            rewrites = map(generalizer.tagged, sentences)
        return [
            pieces.join(text, list(own), [next(rewrites) for _ in own])
            for text, own in zip(texts, each, strict=True)
        ]

    def _unspared(self, text: str, words: list[Cue]) -> list[Cue]:
        spared = self.rules.spared(text)
        return [word for word in words if not marks.overlapping(spared, word.start, word.end)]

    def _unreadable(self, text: str) -> Result | None:
        if not text.strip():
            return Result(text, "unchanged")
        if len(text) > MAX_CHARACTERS:
            return Result("", "withheld", "too_long")
        if self._is_foreign(text):
            return Result("", "withheld", "language")
        if len(text) <= _LONGEST_PIECE or not self.finder.hiding.hide:
            return None
        prose = " ".join(filter(None, verbatim.blanked(identifiers.mask(text, []).text).split(" ")))
        if any(end - start > _LONGEST_PIECE for start, end in pieces.cut(prose, _PIECE_WORDS)):
            return Result("", "withheld", "not_prose")
        return None

    def _is_foreign(self, text: str) -> bool:
        """A key or an address can outweigh the English around it. The finder is asked only of short texts."""
        if not language.mostly_foreign(verbatim.blanked(text), self.languages):
            return False
        found = self.finder.read([text])[0].identifiers if len(text) <= _LONGEST_PIECE else []
        rest = verbatim.blanked(identifiers.mask(text, found).text)
        return not ("en" in self.languages and language.plainly_english(rest))

    def _without_foreign(self, text: str) -> str:
        """A sentence that is still in another language cannot be checked, so a tag takes its place.

        The result is empty if the other language shows only across lines.
        """
        prose = verbatim.blanked(text)
        if not language.foreign(prose, self.languages):
            return text
        lines = [line.span() for line in re.finditer(r"\S(?:[^\r\n]*\S)?", prose)]
        for spans in (
            marks.sentences(prose),
            lines,
        ):  # Short sentences may show their language only together.
            if found := [span for span in spans if language.foreign(prose[slice(*span)], self.languages)]:
                return self._without_foreign(pieces.join(text, found, [FOREIGN] * len(found)))
        return ""

    def _after_first_pass(self, texts: list[str]) -> list[str]:
        """A passage whose rewrite is of no use stays as it was. Without repairs, its text is left empty."""
        if not self.first_pass:
            return texts
        spans = [_passages(text) for text in texts]
        passages = [text[start:end] for text, own in zip(texts, spans, strict=True) for start, end in own]
        drafts = self._usable(passages, self.first_pass(passages))
        if self.repairs:
            if failed := drafts.count(None):
                _log.warning(
                    "%d of the model's %d rewrites were of no use; the default edits those.",
                    failed,
                    len(drafts),
                )
            drafts = [new or old for old, new in zip(passages, drafts, strict=True)]
        remaining = iter(drafts)
        parts = ([next(remaining) or "" for _ in own] for own in spans)
        return [
            pieces.join(text, own, new) if all(new) else ""
            for text, own, new in zip(texts, spans, parts, strict=True)
        ]

    def _usable(self, passages: list[str], rewrites: Sequence[str | None]) -> list[str | None]:
        """None for a rewrite that is unsound, or that no longer shows an attribute that is to be kept."""
        drafts = [
            new if new and _is_sound(old, new) else None for old, new in zip(passages, rewrites, strict=True)
        ]
        for attribute in self.finder.hiding.keep:
            hiding = dataclasses.replace(self.finder.hiding, hide=(attribute,), keep=())
            reader = dataclasses.replace(self.finder, hiding=hiding)
            before, after = reader.read(passages), reader.read([draft or "" for draft in drafts])
            drafts = [
                None if old.leakage >= hiding.limit > new.leakage else draft
                for draft, old, new in zip(drafts, before, after, strict=True)
            ]
        return drafts


def grouped(keys: Sequence[Hashable]) -> list[list[int]]:
    """The places of each distinct key."""
    places = collections.defaultdict(list)
    for i, key in enumerate(keys):
        places[key].append(i)
    return [*places.values()]


def with_mappings(texts: Sequence[str], results: Sequence[Result]) -> list[Result]:
    """One row's results, with the originals that their spans point to."""
    found = identifiers.originals(texts, [result.spans for result in results])
    return [dataclasses.replace(r, mapping={e.label: found[e.label] for e in r.spans}) for r in results]


def marked_sentences(text: str, words: Sequence[Cue]) -> dict[pieces.Span, Marked]:
    """The sentences that hold any of these words, by their place in the text."""
    spans = [verbatim.after_bullet(text, span) for span in marks.sentences(text)] if words else []
    found = {span: _within(words, *span) for span in spans}
    return {span: Marked(text[slice(*span)], tuple(own)) for span, own in found.items() if own}


def _within(words: Sequence[Cue], start: int, end: int) -> list[Cue]:
    """The words in a span, cut to it and counted from its start."""
    first = bisect.bisect_right(words, start, key=lambda word: word.end)
    last = bisect.bisect_left(words, end, key=lambda word: word.start)
    return [
        word._replace(start=max(word.start, start) - start, end=min(word.end, end) - start)
        for word in words[first:last]
    ]


def _unmasked(cue: Cue, placeholders: Sequence[Entity]) -> Cue:
    """A cue of the masked text, at its place in the original."""
    shift = 0
    for start, end, label in placeholders:
        if start > cue.start + shift:
            break
        shift += end - start - len(label)
    return cue._replace(start=cue.start + shift, end=cue.end + shift)


def _passages(text: str) -> list[pieces.Span]:
    """Without the lines of code blocks."""
    prose = verbatim.blanked(text)
    return [span for span in pieces.cut(text, _PASSAGE_WORDS) if prose[slice(*span)].strip()]


def _result(
    text: str, mask: identifiers.Masked, edited: str, final: str, before: float | None, after: float | None
) -> Result:
    if not final:
        return Result("", "withheld", "language" if edited else "failed", before)
    if final.split() == text.split():
        return Result(text, "unchanged", None, before, after)
    return Result(final, "rewritten", None, before, after, tuple(mask.found))


def _is_sound(original: str, rewrite: str) -> bool:
    """It invents nothing, keeps its line and its code, and neither makes up nor garbles a placeholder."""
    found = [{match[0] for match in identifiers.PLACEHOLDER.finditer(text)} for text in (original, rewrite)]
    brackets = [identifiers.PLACEHOLDER.sub("", text).count("[") for text in (original, rewrite)]
    return (
        not checks.invents(original, rewrite)
        and not checks.appeals(original, rewrite)
        and "\n" not in rewrite
        and found[1] <= found[0]
        and brackets[1] <= brackets[0]
        and all(part in rewrite for part in verbatim.code(original))
    )
