"""Has a language model reword the cue sentences, and keeps only the replies that lose and add nothing."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence

from anon_jax.datasets.reanon import questions
from anon_jax.datasets.reanon.drafts import RecordDraft
from anon_jax.datasets.reanon.phrasings import Sentence
from anon_jax.tokens.chat import Message

# Chat prompts to replies, with None for a failure.
Writer = Callable[[list[list[Message]]], list[str | None]]

_INSTRUCTION = (
    "The sentence below is part of a message in which someone asks for help with a question. Reword it so "
    "that it sounds natural. Write one sentence in the first person, add no facts, answer nothing, and reply "
    "with the sentence alone. Keep these words exactly as they are:"
)
_FIRST_PERSON = re.compile(r"\b(i|me|my|mine|we|us|our)\b", re.IGNORECASE)
_NEGATION = re.compile(r"\b(no|not|never)\b|n['’]t\b", re.IGNORECASE)
_SPARE_WORDS = 20


def reword(drafts: Sequence[RecordDraft], writer: Writer) -> list[RecordDraft]:
    """The drafts after one call to `writer`. "written" says whether every cue of a draft is the writer's."""
    prompts = [_prompt(cue) for draft in drafts for cue in draft.cues]
    replies = writer(prompts)
    if len(replies) != len(prompts):
        raise ValueError(f"the writer gave {len(replies)} replies to {len(prompts)} prompts")
    remaining = iter(replies)
    return [_reworded(draft, remaining) for draft in drafts]


def _prompt(cue: Sentence) -> list[Message]:
    keep = "".join(f"\n- {words}" for words in cue.keep)
    return [{"role": "user", "content": f"{_INSTRUCTION}{keep}\n\nSentence: {_bare(cue.text)}"}]


def _reworded(draft: RecordDraft, replies: Iterator[str | None]) -> RecordDraft:
    details = draft.record.details
    options = [*details["choices"], *(o for probe in details["probes"].values() for o in probe["options"])]
    pieces, written = list(draft.pieces), True
    for i, piece in enumerate(pieces):
        if isinstance(piece, Sentence):
            reply = _bare((next(replies) or "").strip())
            if _is_faithful(reply, piece, options):
                pieces[i] = dataclasses.replace(piece, text=f"({reply})" if piece.text[0] == "(" else reply)
            else:
                written = False
    return RecordDraft(dataclasses.replace(draft.record, details={**details, "written": written}), pieces)


def _bare(sentence: str) -> str:
    """The sentence without brackets or quotes around the whole of it."""
    is_wrapped = sentence[:1] + sentence[-1:] in ("()", '""', "“”") and sentence[0] not in sentence[1:-1]
    return sentence[1:-1] if is_wrapped else sentence


def _is_faithful(reply: str, cue: Sentence, options: Sequence[str]) -> bool:
    """Whether the reply keeps the value and the fact, and adds no denial, number, answer or probe option."""
    return (
        bool(_FIRST_PERSON.search(reply))
        and questions.is_finished(reply)
        and reply.count("\n") <= cue.text.count("\n")
        and len(reply.split()) <= len(cue.text.split()) + _SPARE_WORDS
        and all(_mentions(reply, words) for words in cue.keep)
        and len(_NEGATION.findall(reply)) <= len(_NEGATION.findall(cue.text))
        and set(questions.NUMBER.findall(reply)) <= set(questions.NUMBER.findall(cue.text))
        and not any(_mentions(reply, option) and not _mentions(cue.text, option) for option in options)
    )


def _mentions(text: str, words: str) -> bool:
    pattern = re.escape(words.replace("’", "'").removesuffix("."))
    return bool(re.search(rf"(?<!\w){pattern}(?!\w)", text.replace("’", "'"), re.IGNORECASE))
