"""A frontier model's edits of Reddit and SynthPAI comments, as trajectories of one round."""

import dataclasses
import itertools
from typing import Any, NamedTuple

import sentencex

from anon_jax.data.records import ATTRIBUTES, Finding, Record, Round
from anon_jax.datasets.builders import fields, reddit, synthpai, teacher
from anon_jax.datasets.builders.base import CommentBuilder, File

_EDITS = File("edits/edits.jsonl", ())
_PASSAGE_WORDS = 12  # A comment is cut at the first sentence's end after this many.
_CERTAINTY = 4


class _Edit(NamedTuple):
    start: int
    end: int
    attribute: str  # The first that the editor named. The others are often far-fetched.
    replacement: str


class Edits(CommentBuilder):
    """Passages of comments before and after a model's span edits. The texts are CC BY-NC-SA 4.0."""

    FILES = (_EDITS, reddit.COMMENTS, synthpai.COMMENTS)

    def records(self) -> list[Record]:
        known = self.read(reddit.COMMENTS, reddit.comment) + self.read(synthpai.COMMENTS, synthpai.comment)
        owners = teacher.Owners(known)
        return [record for found in self.read(_EDITS, lambda row: _passages(row, owners)) for record in found]


def _passages(row: dict[str, Any], owners: teacher.Owners) -> list[Record] | None:
    text = row["text"]
    if not (whole := owners.find(fields.text(text))):
        return None
    edits = sorted(_Edit(e["start"], e["end"], e["attributes"][0], e["replacement"]) for e in row["edits"])
    bounds = [0, *(place for edit in edits for place in (edit.start, edit.end)), len(text)]
    if bounds != sorted(bounds) or any(edit.attribute not in ATTRIBUTES for edit in edits):
        raise ValueError
    cuts = [0]
    for sentence in sentencex.get_sentence_boundaries("en", text):
        end = sentence["end_index"]
        is_long = min(len(text[cuts[-1] : end].split()), 2 * len(text[end:].split())) >= _PASSAGE_WORDS
        if is_long and not any(edit.start < end < edit.end for edit in edits):
            cuts.append(end)
    return [
        _passage(whole, text, start, end, [edit for edit in edits if start <= edit.start < end])
        for start, end in itertools.pairwise([*cuts, len(text)])
    ]


def _passage(whole: Record, text: str, start: int, end: int, edits: list[_Edit]) -> Record:
    """The edits stand in for an attack: each gives the truth away, and the edited text gives nothing."""
    rewrite, quotes = text[start:end], dict[str, str]()
    for edit in reversed(edits):
        rewrite = rewrite[: edit.start - start] + edit.replacement + rewrite[edit.end - start :]
        quote = text[edit.start : edit.end].replace('"', "").strip()
        quotes[edit.attribute] = f'"{quote}" {quotes.get(edit.attribute, "")}'.strip()
    leaks = tuple(name for name in ATTRIBUTES if name in quotes)
    findings = tuple(Finding(name, (whole.profile[name],), _CERTAINTY, quotes[name]) for name in leaks)
    original, rewrite = text[start:end].strip(), rewrite.strip()
    rounds = (Round(original, findings), *([Round(rewrite, ())] if edits and rewrite else []))
    return dataclasses.replace(whole, text=original, leaks=leaks, rewrite=rewrite or None, rounds=rounds)
