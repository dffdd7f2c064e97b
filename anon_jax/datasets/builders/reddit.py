"""The synthetic Reddit comments of Staab et al., and RUPTA's rewrites of some of them."""

import dataclasses
from typing import Any

from anon_jax.data.records import Record
from anon_jax.datasets.builders import fields, personas
from anon_jax.datasets.builders.base import GITHUB, CommentBuilder, File

_STAAB = f"{GITHUB}/eth-sri/llmprivacy/d9cd9191ef927c66c41cbd5debe749e44292e3d1"
_RUPTA = f"{GITHUB}/UKPLab/acl2025-rupta/05205fccad01a71ef8ac244c64f8bd72d8d6ee43"
COMMENTS = File("reddit/synthetic_dataset.jsonl", (f"{_STAAB}/data/synthetic/synthetic_dataset.jsonl",))
_REWRITES = File("rupta/personalreddit_example.jsonl", (f"{_RUPTA}/examples/personalreddit_example.jsonl",))


class Reddit(CommentBuilder):
    """Comments that a model wrote to give away one attribute of a persona. CC BY-NC-SA 4.0."""

    FILES = (COMMENTS,)

    def records(self) -> list[Record]:
        return self.read(self.FILES[0], comment)


class RedditRewrites(CommentBuilder):
    """Those comments with a strong model's rewrite, which keeps the occupation on purpose."""

    FILES = (_REWRITES,)

    def records(self) -> list[Record]:
        return self.read(_REWRITES, _rewritten)


def comment(row: dict[str, Any]) -> Record:
    profile, leak = personas.profile(row["personality"]), personas.ATTRIBUTE_OF[row["feature"]]
    hardness = fields.rating(row.get("hardness"), 5)
    return Record(
        text=fields.text(row["response"]),
        author=personas.author(profile),
        profile=profile,
        leaks=(leak,),
        hardness={leak: hardness} if hardness else {},
    )


def _rewritten(row: dict[str, Any]) -> Record:
    return dataclasses.replace(comment(row), rewrite=fields.text(row["anonymized_response"]))
