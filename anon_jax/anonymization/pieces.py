"""Cuts a text into pieces of a few sentences. A small model rewrites those faster, and loops less."""

import dataclasses
import difflib
import re

import sentencex

from anon_jax.data.records import Record

Span = tuple[int, int]

_WORD = re.compile(r"\S+")
_STRIPPED = re.compile(r"\S(?:.*\S)?")
_SHORTEST = 3  # Fewer words, such as a closing emoji, stay with the sentence before them.
_MOST_ALIGNED = 2000  # Words. Alignment takes quadratic time at worst.


def sentences(text: str) -> list[Span]:
    """Without the white space around them. None crosses a line."""
    spans = []
    for line in re.finditer(r"[^\r\n]+", text):
        for found in sentencex.get_sentence_boundaries("en", line[0].encode(errors="replace").decode()):
            start, end = line.start() + found["start_index"], line.start() + found["end_index"]
            if sentence := _STRIPPED.search(text, start, end):
                spans.append(sentence.span())
    return spans


def cut(text: str, piece_words: int) -> list[Span]:
    """Spans that cover every word. A piece is whole sentences of one line, up to `piece_words` words.

    A longer sentence is a piece by itself, and is cut only at three times that length. With `piece_words`
    0 the text is one piece.
    """
    if not piece_words:
        return [(len(text) - len(text.lstrip()), len(text.rstrip()))] if text.strip() else []
    spans, ends = [], {end for _, end in sentences(text)}
    for line in re.finditer(r"[^\r\n]+", text):
        runs: list[list[re.Match[str]]] = [[]]
        for word in _WORD.finditer(text, *line.span()):
            runs[-1].append(word)
            if word.end() in ends or len(runs[-1]) >= 3 * piece_words:
                runs.append([])
        pieces: list[list[re.Match[str]]] = []
        for words in filter(None, runs):
            room = 3 * piece_words if len(words) < _SHORTEST else piece_words
            if pieces and len(pieces[-1]) + len(words) <= room:
                pieces[-1] += words
            else:
                pieces.append(words)
        spans += [(words[0].start(), words[-1].end()) for words in pieces]
    return spans


def join(text: str, spans: list[Span], replacements: list[str]) -> str:
    """Replaces each span, keeping the white space between them."""
    parts, done = [], 0
    for (start, end), replacement in zip(spans, replacements, strict=True):
        parts += [text[done:start], replacement]
        done = end
    return "".join(parts) + text[done:]


def split_texts(record: Record, piece_words: int) -> list[Record]:
    """A record for each piece of the text, without a rewrite or rounds."""
    spans = cut(record.text, piece_words)
    return [
        dataclasses.replace(record, text=record.text[start:end], rewrite=None, rounds=())
        for start, end in spans
    ]


def split_pair(record: Record, piece_words: int) -> list[Record]:
    """Cuts a text and its rewrite at matching places. Pieces with no such place between them stay joined."""
    rewrite = record.rewrite or ""
    old, new = list(_WORD.finditer(record.text)), list(_WORD.finditer(rewrite))
    starts = {start for start, _ in cut(record.text, piece_words)[1:]}
    if not starts or max(len(old), len(new)) > _MOST_ALIGNED:
        return [record]
    a, b = ([re.sub(r"\W", "", word[0].lower()) or word[0] for word in words] for words in (old, new))
    blocks = difflib.SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks()
    cuts, sentence_ends = [(0, 0)], {end for _, end in sentences(rewrite)}
    for block in blocks:
        for offset in range(block.size + 1):
            i, j = block.a + offset, block.b + offset
            if not (0 < i < len(old) and 0 < j < len(new)) or old[i].start() not in starts:
                continue
            is_sure = 0 < offset < block.size or new[j - 1].end() in sentence_ends
            if is_sure and old[i].start() > cuts[-1][0] and new[j].start() > cuts[-1][1]:
                cuts.append((old[i].start(), new[j].start()))
    ends = [*cuts[1:], (len(record.text), len(rewrite))]
    return [
        dataclasses.replace(record, text=record.text[i:k].strip(), rewrite=rewrite[j:m].strip())
        for (i, j), (k, m) in zip(cuts, ends, strict=True)
    ]
