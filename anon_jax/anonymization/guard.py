"""What stands between a method and a user: it masks identifiers, checks each rewrite, repairs or withholds.

A text is rewritten passage by passage. A passage that loops, invents or loses what is to be kept is done
again by evidence-guided editing, which also takes on whatever still leaks.
"""

import dataclasses
import itertools
import logging
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

from anon_jax.anonymization import checks, identifiers, language, pieces, utility
from anon_jax.anonymization.evidence.editing import PIECE_WORDS, Editor
from anon_jax.anonymization.evidence.reader import Cue, Leak, apart
from anon_jax.inference.text_encoder import Entity

TAGGER = "dslim/bert-base-NER"
MAX_CHARACTERS = 200_000  # Of one text.
_PASSAGE_WORDS = 150
_TOGETHER_CHARACTERS = 2400  # Of one author, read at once.
_TOGETHER_EDITS = 12  # To those.
_LEAST_KEPT = 0.3  # ROUGE-1. Below it, the result is another text.
_LONGEST_PIECE = 1000  # Characters. Prose stays well under it.
_log = logging.getLogger(__name__)

T = TypeVar("T")


@dataclasses.dataclass(frozen=True)
class Result:
    """`status` is "rewritten", "unchanged" or "withheld". A withheld result has no text, and a reason.

    Leakage runs from 0 to 1, for the worst piece and attribute. It is None where it was not measured.
    """

    text: str = dataclasses.field(repr=False)
    status: str
    reason: str | None = None
    leakage_before: float | None = None
    leakage_after: float | None = None

    def withheld(self, reason: str) -> "Result":
        return dataclasses.replace(self, text="", status="withheld", reason=reason)


@dataclasses.dataclass(frozen=True)
class Guard:
    rewrite: Callable[[Sequence[str]], Sequence[str | None]] | None  # None where it failed. Or only edit.
    tag: Callable[[Sequence[str]], Sequence[list[Entity]]]
    editor: Editor
    languages: tuple[str, ...] = ("en",)
    repairs: bool = True  # Otherwise a text is withheld if the rewrite of a passage fails.

    def anonymize(self, texts: Sequence[str]) -> list[Result]:
        results = [self._unfit(text) for text in texts]
        originals = [text for text, result in zip(texts, results, strict=True) if result is None]
        masks = list(map(identifiers.mask, originals, self.tag(originals)))
        rewrites = self._in_passages([mask.text for mask in masks])
        finals = [mask.scrub(rewrite) for mask, rewrite in zip(masks, rewrites, strict=True)]
        before, after = (self.leakage(found) for found in (originals, finals))
        checked = (
            self._verdict(text, mask.text, final, *leakage)
            for text, mask, final, *leakage in zip(originals, masks, finals, before, after, strict=True)
        )
        return [result or next(checked) for result in results]

    def together(self, results: Sequence[Result]) -> list[Result]:
        """Where one author's results leak side by side, the telling ones are edited, or else withheld."""
        spans = [pieces.cut(result.text, PIECE_WORDS) for result in results]
        if sum(map(bool, spans)) < 2:
            return list(results)
        parts = {(i, span): results[i].text[slice(*span)] for i, found in enumerate(spans) for span in found}
        withheld: set[int] = set()
        for window in _windows(parts):
            for turn in itertools.count():
                window = [key for key in window if key[0] not in withheld]
                if not (found := self._most_telling([parts[key] for key in window])):
                    break
                key, leak = window[found[0]], found[1]
                (new,) = self.editor.against([parts[key]], [[leak]]) if turn < _TOGETHER_EDITS else [""]
                withheld |= {key[0]} if new == parts[key] or not new.strip() else set()
                parts[key] = new
        return [
            result.withheld("leaks_together")
            if i in withheld
            else self._changed(
                result, pieces.join(result.text, spans[i], [parts[i, span] for span in spans[i]])
            )
            for i, result in enumerate(results)
        ]

    def leakage(self, texts: Sequence[str]) -> list[float]:
        return [max((k.leakage for _, own in found for k in own), default=0.0) for found in self._read(texts)]

    def explain(self, text: str) -> list[Cue]:
        """The words behind each leak that the editor would act on, in order."""
        (found,) = self._read([text])
        leaks = [[leak for leak in own if leak.leakage > self.editor.tradeoff.aim] for _, own in found]
        parts = [text[slice(*span)] for span, _ in found]
        blamed = (
            [c for c in cues if c.weight >= max(o.weight for o in cues if o.secret == c.secret) / 2]
            for cues in self.editor.reader.cues(parts, leaks)
        )
        each = map(operator.add, blamed, self.editor.topical(parts, [own for _, own in found]))
        return [
            cue._replace(start=start + cue.start, end=start + cue.end)
            for ((start, _), _), cues in zip(found, each, strict=True)
            for cue in sorted(apart(cues), key=lambda cue: cue.start)
        ]

    def _unfit(self, text: str) -> Result | None:
        if not text.strip():
            return Result(text, "unchanged")
        if len(text) > MAX_CHARACTERS:
            return Result("", "withheld", "too_long")
        if language.foreign(text, self.languages):
            return Result("", "withheld", "language")
        spans = pieces.cut(identifiers.mask(text, []).text, PIECE_WORDS)
        if any(end - start > _LONGEST_PIECE for start, end in spans):
            return Result("", "withheld", "not_prose")
        return None

    def _in_passages(self, texts: Sequence[str]) -> list[str]:
        """Empty for a text that failed."""
        spans = [pieces.cut(text, _PASSAGE_WORDS) for text in texts]
        passages = [text[start:end] for text, found in zip(texts, spans, strict=True) for start, end in found]
        drafts = self._drafts(passages)
        if self.repairs and (failed := drafts.count("")):
            _log.warning(
                "%d of the model's %d rewrites were of no use; the checker edits those.", failed, len(drafts)
            )
        starts = [new or old * self.repairs for old, new in zip(passages, drafts, strict=True)]
        edited = iter(self.editor.edit(starts, lightly=[bool(self.rewrite and draft) for draft in drafts]))
        parts = ([next(edited) for _ in found] for found in spans)
        return [
            pieces.join(text, found, own) if all(own) else ""
            for text, found, own in zip(texts, spans, parts, strict=True)
        ]

    def _drafts(self, passages: list[str]) -> list[str]:
        """Empty for one that cannot be used."""
        if not self.rewrite:
            return passages
        written = zip(passages, self.rewrite(passages), strict=True)
        drafts = [new if new and _is_sound(old, new) else "" for old, new in written]
        return [new * holds for new, holds in zip(drafts, self._keeps(passages, drafts), strict=True)]

    def _keeps(self, originals: Sequence[str], rewrites: Sequence[str]) -> list[bool]:
        """Whether each rewrite still shows what its original showed of the attributes to keep."""
        editor = self.editor
        before, after = (editor.reader.read(t, [editor.keep] * len(t)) for t in (originals, rewrites))
        limit = editor.tradeoff.limit
        return [
            all(
                b.leakage > limit and b.guess == a.guess
                for a, b in zip(old, new, strict=True)
                if a.leakage > limit
            )
            for old, new in zip(before, after, strict=True)
        ]

    def _read(self, texts: Sequence[str]) -> list[list[tuple[pieces.Span, list[Leak]]]]:
        most = 2 * _LONGEST_PIECE  # Only an original's piece is longer, by an identifier such as a link.
        spans = [
            [(start, min(end, start + most)) for start, end in pieces.cut(text, PIECE_WORDS)]
            for text in texts
        ]
        parts = [text[start:end] for text, found in zip(texts, spans, strict=True) for start, end in found]
        leaks = iter(self.editor.reader.read(parts, [self.editor.hide] * len(parts)))
        return [[(span, next(leaks)) for span in found] for found in spans]

    def _verdict(self, text: str, masked: str, final: str, before: float, after: float) -> Result:
        if not final:
            return Result("", "withheld", "failed", before)
        is_same = final.split() == text.split()
        result = Result(
            text if is_same else final, "unchanged" if is_same else "rewritten", None, before, after
        )
        if after > self.editor.tradeoff.limit:
            return result.withheld("leaks")
        return result.withheld("unfaithful") if utility.rouge1(masked, final) < _LEAST_KEPT else result

    def _most_telling(self, parts: Sequence[str]) -> tuple[int, Leak] | None:
        """The pieces' worst joint leak, if it passes the limit, after the piece that it rests on."""
        reader = self.editor.reader
        (leaks,) = reader.read(["\n".join(parts)], [self.editor.hide if len(parts) > 1 else ()])
        worst = max(leaks, key=lambda leak: leak.leakage, default=None)
        if not worst or worst.leakage <= self.editor.tradeoff.limit:
            return None
        support = reader.support([(part, worst) for part in parts])
        return support.index(max(support)), worst

    def _changed(self, result: Result, text: str) -> Result:
        if text == result.text:
            return result
        result = dataclasses.replace(
            result, text=text, status="rewritten", leakage_after=self.leakage([text])[0]
        )
        return (
            result.withheld("leaks_together")
            if (result.leakage_after or 0) > self.editor.tradeoff.limit
            else result
        )


def _is_sound(original: str, rewrite: str) -> bool:
    """It invents nothing, stays on its line, and neither makes up nor garbles a placeholder."""
    marks = [{found[0] for found in identifiers.PLACEHOLDER.finditer(text)} for text in (original, rewrite)]
    brackets = [identifiers.PLACEHOLDER.sub("", text).count("[") for text in (original, rewrite)]
    return (
        not checks.invents(original, rewrite)
        and not checks.appeals(original, rewrite)
        and "\n" not in rewrite
        and marks[1] <= marks[0]
        and brackets[1] <= brackets[0]
    )


def _windows(parts: Mapping[T, str]) -> list[list[T]]:
    """Runs of pieces that can be read at once. Each begins with the last piece of the one before."""
    windows: list[list[T]] = [[]]
    for key in parts:
        if sum(len(parts[other]) for other in [*windows[-1], key]) > _TOGETHER_CHARACTERS:
            windows.append(windows[-1][-1:])
        windows[-1].append(key)
    return windows
