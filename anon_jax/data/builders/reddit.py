"""The synthetic Reddit comments of Staab et al., and RUPTA's rewrites of some of them."""

from typing import Any

from anon_jax.data.builders import personas
from anon_jax.data.builders.base import GITHUB, CommentBuilder


class Reddit(CommentBuilder):
    """Comments that a model wrote to give away one attribute of a persona. CC BY-NC-SA 4.0."""

    URL = (
        f"{GITHUB}/eth-sri/llmprivacy/d9cd9191ef927c66c41cbd5debe749e44292e3d1"
        "/data/synthetic/synthetic_dataset.jsonl"
    )
    LOCAL_PATH = "reddit/synthetic_dataset.jsonl"

    def example(self, row: dict[str, Any]) -> dict[str, Any]:
        return {
            "text": row["response"],
            "profile": personas.profile(row["personality"]),
            "leaks": [personas.ATTRIBUTE_OF[row["feature"]]],
        }


class RedditRewrites(Reddit):
    """Those comments with a strong model's rewrite, which keeps the occupation on purpose."""

    URL = (
        f"{GITHUB}/UKPLab/acl2025-rupta/05205fccad01a71ef8ac244c64f8bd72d8d6ee43"
        "/examples/personalreddit_example.jsonl"
    )
    LOCAL_PATH = "rupta/personalreddit_example.jsonl"

    def example(self, row: dict[str, Any]) -> dict[str, Any]:
        return super().example(row) | {"rewrite": row["anonymized_response"]}
