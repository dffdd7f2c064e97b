"""Language models whose behaviour can be worked out by hand."""

import itertools
import re
import types

import numpy as np

from anon_jax.anonymization import annotations
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.data.entities import Entity
from anon_jax.inference.language_model import Completion
from anon_jax.inference.tagger import Tagged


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


class Generalizing:
    """A rewriter of marked sentences, and the checker: a word takes one nat, and "blorp" a thousand.

    `edit(text)` gives a string, a `Completion`, or a list: the greedy draft, then the sampled ones, of which
    the shortest is the likeliest.
    """

    def __init__(self, edit=lambda text: re.sub(r"\{.*?\}", "town", text)):
        self.edit, self.prompts, self.banned = edit, [], []

    def generate(self, prompts, *, max_new_tokens, banned, temperature, samples, seed):
        assert len(prompts) == len(banned) == len(max_new_tokens)
        self.prompts += prompts
        self.banned += banned
        replies = []
        for drafts in map(self.edit, map(user_turn, prompts)):
            greedy, *sampled = drafts if isinstance(drafts, list) else [drafts, drafts]
            replies += itertools.islice(itertools.cycle(sampled if temperature else [greedy]), samples)
        return [Completion(r, True, log_probs=-np.ones(len(r))) if isinstance(r, str) else r for r in replies]

    def score(self, prompts, candidates):
        return [np.array([-self.count_tokens(t) - 1e3 * t.count("blorp") for t in own]) for own in candidates]

    def count_tokens(self, text):
        return len(text.split())


class Marker:
    """The finder's tagger. It is sure of `PATTERNS`, and of tulips in a text that also has windmills.

    Each of `more` is a pattern, a label and a probability.
    """

    PATTERNS = (
        *(("Bergen|fjord", "location"), ("scalpel|surgeon|night nurse", "occupation"), ("34", "age")),
        *(("rosary", "religion"), ("Ingrid Solheim|Tomasz", "person"), ("Nordlys Bakery", "organisation")),
    )
    labels = annotations.LABELS

    def __init__(self, *more):
        self.patterns = [*((*pair, 1.0) for pair in self.PATTERNS), *more]

    def tag(self, texts):
        return [self.tagged(text) for text in texts]

    def tagged(self, text):
        """A token is at most four letters, so that words must be put together."""
        offsets = np.array([m.span() for m in re.finditer(r"\w{1,4}|\S", text)], int).reshape(-1, 2)
        values = np.zeros((len(offsets), len(self.labels)))
        joint = [("tulips", "location", 1.0)] if "windmills" in text else []
        for pattern, label, probability in (*self.patterns, *joint):
            gate = "cue" if label in annotations.CUE_ATTRIBUTES else "identifier"
            for found in re.finditer(pattern, text):
                inside = (offsets[:, 0] < found.end()) & (found.start() < offsets[:, 1])
                values[inside, self.labels.index(gate)] = probability
                values[inside, self.labels.index(label)] = 1
        return Tagged(offsets, values)


class Tagger:
    """An encoder. It tags two names, and finds the words of each of `TOPICS` alike, and no others."""

    labels = ("O", "B-PER")
    TOPICS = (("vegan", "tofu"), ("halal",), ("kosher",))

    def embed(self, texts):
        return np.array([[float(text in topic) for topic in self.TOPICS] for text in texts])

    def entities(self, texts):
        return [[Entity(*m.span(), "PER") for m in re.finditer("Ingrid Solheim|Tomasz", t)] for t in texts]


class Verifier:
    """The moon is never sound, and a village barely."""

    def __init__(self, tagger=None):
        pass

    def soundness(self, pairs):
        return np.array([0.0 if "moon" in new else 0.4 if "village" in new else 1.0 for _, new in pairs])


def registry(model=None, encoder=None):
    return types.SimpleNamespace(
        model=lambda name: model,
        template=lambda name: PromptTemplate("Hide.", 0),
        encoder=lambda name: encoder,
    )


def context(model=None, encoder=None, **changes):
    return Context(registry(model, encoder), ("location",), **changes)
