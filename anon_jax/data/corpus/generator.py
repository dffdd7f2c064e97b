"""Assembles phrasings into comments."""

import itertools
import random

from anon_jax.data.corpus import notation, phrasings, tables
from anon_jax.data.corpus.personas import Persona, personas
from anon_jax.data.records import ATTRIBUTES, SPLITS, Record
from anon_jax.errors import require_choice

_SIZES = {"train": 3000, "validation": 300, "test": 400}
_NEUTRAL_SHARE = 0.15
_SECOND_CUE_SHARE = 0.28
_MAX_WORDS = 55


def generate(split: str) -> list[Record]:
    """Returns the split's records, the same ones in the same shuffled order on every call."""
    require_choice("split", split, SPLITS)
    rng = random.Random(f"records-{split}")
    people, cues = personas(split), phrasings.cues(split)
    speakers = [[person for person in people if cue.fits(person.slots)] for cue in cues]
    turns = itertools.cycle(zip(cues, speakers, strict=True))
    size = _SIZES[split]
    records: dict[str, Record] = {}
    while len(records) < size:
        if len(records) < _NEUTRAL_SHARE * size:
            person, chosen = rng.choice(people), []
        else:
            cue, candidates = next(turns)
            person, chosen = rng.choice(candidates), [cue]
            if rng.random() < _SECOND_CUE_SHARE:
                chosen += _second_cue(rng, cues, cue, person)
        record = _comment(rng, person, chosen, phrasings.neutral_sentences(split))
        if len(record.text.split()) <= _MAX_WORDS:
            records.setdefault(record.text, record)
    return rng.sample(list(records.values()), size)


def _second_cue(
    rng: random.Random, cues: tuple[phrasings.Cue, ...], first: phrasings.Cue, person: Persona
) -> list[phrasings.Cue]:
    """At most one cue that is true of `person` and about something else than `first`."""
    candidates = rng.sample(cues, 12)
    return [cue for cue in candidates if set(cue.leaks).isdisjoint(first.leaks) and cue.fits(person.slots)][
        :1
    ]


def _comment(
    rng: random.Random, person: Persona, cues: list[phrasings.Cue], neutral: tuple[str, ...]
) -> Record:
    padding = rng.choice(((1, 2, 2, 2, 3), (0, 0, 0, 1, 1, 1, 1, 2), (0, 0, 0, 1))[len(cues)])
    sentences = [notation.render(cue.template, person.slots) for cue in cues]
    sentences += [(sentence, sentence) for sentence in rng.sample(neutral, padding)]
    rng.shuffle(sentences)
    text, rewrite = _voice(rng, [" ".join(side) for side in zip(*sentences, strict=True)])
    leaks = tuple(attribute for attribute in ATTRIBUTES if any(attribute in cue.leaks for cue in cues))
    return Record(text, person.author, person.profile, leaks, rewrite)


def _voice(rng: random.Random, texts: list[str]) -> list[str]:
    """Gives all `texts` the same forum habits."""
    voice = tables.load("voice")
    opener = rng.choice(voice["openers"]) if rng.random() < 0.15 else ""
    ending = rng.choice(voice["endings"]) if rng.random() < 0.35 else "."
    texts = [opener + (text[:-1] + ending if text.endswith(".") else text) for text in texts]
    if rng.random() < 0.1:
        apostrophe = rng.choice(("’", ""))
        texts = [_respell(text, apostrophe) for text in texts]
    return [text.lower() for text in texts] if rng.random() < 0.25 else texts


def _respell(text: str, apostrophe: str) -> str:
    return text.replace("'", apostrophe) if apostrophe else text.replace("n't", "nt").replace("I'm", "Im")
