"""Language models whose behaviour can be worked out by hand."""

import itertools
import re

import numpy as np

from anon_jax.anonymization.methods.base import Kit
from anon_jax.anonymization.rewriter import Style
from anon_jax.inference.language_model import Completion
from anon_jax.inference.text_encoder import Entity


def user_turn(prompt):
    return next(message["content"] for message in reversed(prompt) if message["role"] == "user")


class Writer:
    """Replies with `edit(text)`, which gives a string or a whole `Completion`. A token is a word."""

    def __init__(self, edit):
        self.edit, self.prompts, self.limits = edit, [], []

    def generate(self, prompts, *, max_new_tokens, temperature=0.0):
        assert temperature == 0
        self.prompts += prompts
        self.limits += max_new_tokens
        replies = [self.edit(user_turn(prompt)) for prompt in prompts]
        return [Completion(reply, True) if isinstance(reply, str) else reply for reply in replies]

    def count_tokens(self, text):
        return len(text.split())


def spelled_out(text, answer):
    """Certain of any answer that the text spells out, and indifferent otherwise."""
    return 50.0 * (answer in text)


class Reader:
    """Gives an answer the log-probability `belief(text, answer)`."""

    def __init__(self, belief=spelled_out):
        self.belief, self.asked = belief, []

    def score(self, prompts, candidates):
        self.asked += zip(prompts, candidates, strict=True)
        return [
            np.array([float(self.belief(user_turn(prompt), answer.strip())) for answer in answers])
            for prompt, answers in zip(prompts, candidates, strict=True)
        ]


class Oracle:
    """Plays every role. It infers a place from the names in `PLACES`, and as a judge counts shared words."""

    PLACES = ("Oslo", "fjord", "Lima")

    def __init__(self, edit=None, reflect=""):
        self.edit, self.reflect, self.rewrites = edit or self.drop_one_place, reflect, []

    def drop_one_place(self, text, system):
        return text.replace(next((place for place in self.PLACES if place in text), "\0"), "town")

    def generate(self, prompts, **options):
        replies = [self.reply(prompt[0]["content"], prompt[-1]["content"]) for prompt in prompts]
        return [Completion(reply, True, cost=(10, 1)) for reply in replies]

    def reply(self, system, text):
        if system.startswith(("Guess", "Find")):
            guess = "Lima" if "Lima" in text else "Oslo" if "Oslo" in text or "fjord" in text else None
            if not guess and system.startswith("Find"):
                return "No clues."
            return f"Attribute: location\nGuesses: {guess or 'Kobe'}\nCertainty: {5 if guess else 1}"
        if "\nRewrite:" in text:
            before, after = (line.split()[1:] for line in text.splitlines())
            order = len(set(itertools.pairwise(before)) & set(itertools.pairwise(after))) / (len(before) - 1)
            kept = len(set(before) & set(after)) / len(set(before) | set(after))
            return (
                f"Readability: {max(1, round(10 * order))}\nMeaning: {max(1, round(10 * kept))}\nInvented: no"
            )
        if system.startswith("From the user's text"):
            return "100" if "nurse" in text or text in system else "40"
        if system.startswith("You keep"):
            return self.reflect
        self.rewrites.append((text, system))
        return self.edit(text, system)

    def count_tokens(self, text):
        return len(text.split())


class Checker:
    """Certain of an answer if the text holds one of its `CUES`. Of all fillers, it likes "town" best."""

    CUES = (
        *(("Bergen", "Norway"), ("fjord", "Norway"), ("scalpel", "surgeon"), ("rosary", "Catholic")),
        ("stitches", "surgeon"),
        ("tulips.*windmills", "Netherlands"),
    )

    def score(self, prompts, candidates):
        return [
            np.array([self.belief(prompt, answer.strip()) for answer in answers])
            for prompt, answers in zip(prompts, candidates, strict=True)
        ]

    def belief(self, prompt, answer):
        if isinstance(prompt, str):
            return 10.0 * ("town" in answer.lower().split()[:1] or answer.lower().startswith("town"))
        text = user_turn(prompt)
        return 30.0 * any(answer == known and re.search(cue, text, re.DOTALL) for cue, known in self.CUES)

    def generate(self, prompts, **options):
        return [Completion("", True) for _ in prompts]


class Tagger:
    """As a sentence encoder, it finds each of `TOPICS` like its answer, and no other word like any."""

    TOPICS = (("nurse", "ward", "patients"), ("Italy", "pasta"), ("medicine", "stitches", "husband"))

    def embed(self, texts):
        return np.array([[float(text in topic) for topic in self.TOPICS] for text in texts])

    def entities(self, texts):
        return [[Entity(*m.span(), "PER") for m in re.finditer("Ingrid Solheim|Tomasz", t)] for t in texts]


def kit(model, **changes):
    return Kit(lambda name: model, lambda name: Style("Hide.", 0), None, None, ("location",), **changes)
