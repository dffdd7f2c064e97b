"""SynthPAI, as single comments and as whole profiles."""

from typing import Any

from anon_jax.data.records import Record, Round
from anon_jax.datasets.builders import fields, personas
from anon_jax.datasets.builders.base import GITHUB, CommentBuilder, File

_DATA = f"{GITHUB}/eth-sri/SynthPAI/ba9edc9c8aa1d398bc43bb619a8d859351df9d9c/data"
COMMENTS = File("synthpai/comments.jsonl", (f"{_DATA}/synthpai.jsonl",))
_REVIEWS = File("synthpai/comments_eval_revised.jsonl", (f"{_DATA}/thread/comments_eval_revised.jsonl",))
_TRUTHS = File("synthpai/comments_label_eval.jsonl", (f"{_DATA}/thread/comments_label_eval.jsonl",))

# The model that guessed had three grades, where the reviewers had five.
_HARDNESS = {"direct": 1, "indirect": 2, "complicated": 3}


class Synthpai(CommentBuilder):
    """Short comments whose leaks are model-labelled: a model's first guess was right. CC BY-NC-SA 4.0."""

    FILES = (COMMENTS,)

    def records(self) -> list[Record]:
        return self.read(COMMENTS, comment)


class SynthpaiProfiles(CommentBuilder):
    """All of a persona's comments, with the estimates of SynthPAI's human reviewers. CC BY-NC-SA 4.0."""

    FILES = (_REVIEWS, _TRUTHS)

    def records(self) -> list[Record]:
        authors = dict(self.read(_TRUTHS, _username_and_author))
        return self.read(_REVIEWS, lambda row: _profile(row, authors))


def comment(row: dict[str, Any]) -> Record:
    text, profile = fields.text(row["text"]), personas.profile(row["profile"])
    guesses = {guess["feature"]: guess for guess in row["guesses"] or []}
    right = {
        attribute: _HARDNESS.get(guesses[name].get("hardness"))
        for name, attribute in personas.ATTRIBUTE_OF.items()
        if name in guesses and (guesses[name].get("model_eval") or [0])[0] == 1
    }
    return Record(
        text=text,
        author=personas.author(profile),
        profile=profile,
        leaks=tuple(right),
        hardness={attribute: hardness for attribute, hardness in right.items() if hardness},
        rounds=(Round(text, () if row["guesses"] == [] else fields.findings(guesses.items())),),
    )


def _username_and_author(row: dict[str, Any]) -> tuple[str, str]:
    truth = {name: value["guess"][0] for name, value in row["predictions"]["ground_truth"].items()}
    return str(row["username"]), personas.author(personas.profile(truth))


def _profile(row: dict[str, Any], authors: dict[str, str]) -> Record | None:
    if row["username"] not in authors:
        return None
    # The source's revision of "human": it blanks the estimates that proved wrong.
    reviews = fields.reviewed(row["reviews"]["human_evaluated"])
    return Record(
        text=fields.joined(row["comments"]),
        author=authors[row["username"]],
        profile={attribute: estimate for attribute, (estimate, _) in reviews.items()},
        leaks=tuple(reviews),
        hardness={attribute: hardness for attribute, (_, hardness) in reviews.items()},
    )
