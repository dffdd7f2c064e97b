"""The single comments of SynthPAI."""

from typing import Any

from anon_jax.data.builders import personas
from anon_jax.data.builders.base import GITHUB, CommentBuilder


class Synthpai(CommentBuilder):
    """Short comments whose leaks are model-labelled: a model's first guess was right. CC BY-NC-SA 4.0."""

    URL = f"{GITHUB}/eth-sri/SynthPAI/ba9edc9c8aa1d398bc43bb619a8d859351df9d9c/data/synthpai.jsonl"
    LOCAL_PATH = "synthpai/comments.jsonl"

    def example(self, row: dict[str, Any]) -> dict[str, Any]:
        guesses = row["guesses"] or []
        right = {guess["feature"] for guess in guesses if (guess.get("model_eval") or [0])[0] == 1}
        return {
            "text": row["text"],
            "profile": personas.profile(row["profile"]),
            "leaks": [attribute for name, attribute in personas.ATTRIBUTE_OF.items() if name in right],
        }
