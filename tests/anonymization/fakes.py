"""Language models whose behaviour can be worked out by hand."""

import numpy as np

from anon_jax.inference.language_model import Completion


def user_turn(prompt):
    return next(message["content"] for message in prompt if message["role"] == "user")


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
