"""More general wording for a cue: the model's own proposal or a listed one, whichever reads best."""

from collections.abc import Sequence

import numpy as np
import regex

from anon_jax.anonymization import checks, utility
from anon_jax.anonymization.evidence.reader import Cue, content_words
from anon_jax.inference.language_model import LanguageModel, generate_distinct

_EXAMPLES = (
    "Each detail, and a vaguer word for it.\n\n"
    "Marseille: the city\nwelder: worker\nlaksa: food\nzloty: money\nstethoscope: equipment\n"
    "Norwegian: local\ngrading: reviewing\npassengers: people\n"
    "Thames: river\nCarnaval: festival\nblueprints: plans\n"
)
_AHEAD = 3  # Words after the cue that a filler must lead into.
_WORD_CREDIT = 7.0  # Nats for any filler, or deleting would always read best.
_MODIFIER_CREDIT = 4.0  # The same before another content word, where deleting seldom breaks the sentence.
_PROPOSAL_CREDIT = 3.0  # The model's own word keeps more of the meaning than a listed one.


def fill(model: LanguageModel, places: Sequence[tuple[str, Cue]], proposing: bool) -> list[str]:
    """A filler for each (text, cue). An empty one deletes the cue."""
    proposals = _proposed(model, places) if proposing else [None] * len(places)
    options = [
        [
            f
            for f in dict.fromkeys([*filter(None, [own]), *cue.secret.fillers])
            if f != text[cue.start : cue.end].lower()
        ]
        for (text, cue), own in zip(places, proposals, strict=True)
    ]
    prompts, endings = [], []
    for (text, cue), fillers in zip(places, options, strict=True):
        ahead = regex.match(rf"\S*(?:\s+\S+){{0,{_AHEAD}}}", text[cue.end :])[0]
        versions = [f" {put(text[: cue.end] + ahead, cue, filler)}" for filler in fillers]
        shared = len(regex.sub(r"(?i)(?:\s+an?)?\s*$", "", f" {text[: cue.start]}"))
        prompts.append(f"A comment:{versions[0][:shared]}")
        endings.append([version[shared:] or " " for version in versions])
    chosen = []
    scored = zip(places, options, proposals, model.score(prompts, endings), strict=True)
    for (text, cue), fillers, own, scores in scored:
        is_modifier = any(
            not text[cue.end : start].strip(" ") for start, _ in content_words(text) if start > cue.end
        )
        for_a_word = _MODIFIER_CREDIT if is_modifier else _WORD_CREDIT
        credit = [for_a_word * bool(f) + _PROPOSAL_CREDIT * (f == own) for f in fillers]
        chosen.append(fillers[int(np.argmax(scores + credit))])
    return chosen


def put(text: str, cue: Cue, filler: str) -> str:
    """Keeps a sentence's capital, and makes "a" or "an" agree."""
    before, after = text[: cue.start], text[cue.end :]
    if not filler:
        before, after = (before.rstrip(" "), after) if before.strip() else (before, after.lstrip(" ,"))
    elif text[cue.start].isupper() and regex.search(r"(?:^|[.!?])\s*$", before[-4:]):
        filler = filler[0].upper() + filler[1:]
    if filler:  # A sign, as in "£20", touches its number.
        before, after = before + " " * before[-1:].isalnum(), " " * after[:1].isalnum() + after
    if following := regex.match(r"\s*(\p{L})", filler + after):
        before = regex.sub(
            r"\b([Aa])n?(\s*)$", r"\1n\2" if following[1].lower() in "aeiou" else r"\1\2", before
        )
    return before + filler + after


def _proposed(model: LanguageModel, places: Sequence[tuple[str, Cue]]) -> list[str | None]:
    """None unless it is one or two plain words that bring in no fact and keep no part of the cue."""
    details = [text[cue.start : cue.end] for text, cue in places]
    replies = generate_distinct(model, [f"{_EXAMPLES}{detail}:" for detail in details], [4] * len(details))
    found: list[str | None] = []
    for detail, reply in zip(details, replies, strict=True):
        words = (regex.match(r" ?([a-z]+(?: [a-z]+)?)\n", reply.text) or ["", ""])[1]
        is_kept = {word[:4] for word in utility.words(words)} & {word[:4] for word in utility.words(detail)}
        found.append(None if not words or is_kept or checks.invents("", words) else words)
    return found
