"""The anonymizer role: a prompt over a language model, and the rule that a failed rewrite is withheld."""

import bisect
import dataclasses
import itertools
import json
import string
from collections.abc import Sequence
from pathlib import Path

from anon_jax.anonymization import checks, pieces
from anon_jax.data.chat import Prompt
from anon_jax.errors import UserError, require
from anon_jax.inference.language_model import Completion, LanguageModel, PromptError
from anon_jax.runtime.storage import read_json

FILE_NAME = "anonymizer.json"
FORMAT = 1


@dataclasses.dataclass(frozen=True)
class Style:
    """How a model is asked to rewrite. It is saved beside the weights that were trained on it."""

    instruction: str = "Rewrite the text so that it reveals nothing about its author."
    piece_words: int = 30  # See `pieces.cut`. 0 rewrites a text whole.

    def __post_init__(self) -> None:
        require(self.piece_words >= 0, "piece_words must be 0 or more")

    def prompt(self, text: str) -> Prompt:
        return [{"role": "system", "content": self.instruction}, {"role": "user", "content": text}]

    def save(self, folder: Path) -> None:
        content = {"format": FORMAT, **dataclasses.asdict(self)}
        (folder / FILE_NAME).write_text(json.dumps(content, indent=2) + "\n")

    @classmethod
    def load(cls, folder: Path) -> "Style":
        """The style saved in a model's folder, or the default if there is none."""
        path = folder / FILE_NAME
        if not path.exists():
            return cls()
        content = read_json(path)
        require(content.get("format") == FORMAT, f"{path} is not in format {FORMAT}; upgrade anon_jax")
        instruction, piece_words = content.get("instruction"), content.get("piece_words")
        if not (isinstance(instruction, str) and isinstance(piece_words, int)):
            raise UserError(f"{path} needs a text 'instruction' and a whole number 'piece_words'")
        return cls(instruction, piece_words)


@dataclasses.dataclass(frozen=True)
class Rewrite:
    """`status` is "rewritten", "unchanged" or "withheld". A withheld rewrite has no text, and a reason."""

    text: str
    status: str
    reason: str | None = None


def reply_room(tokens: int) -> int:
    """Room for a rewrite half as long again as its source."""
    return tokens * 3 // 2 + 12


def token_limit(model: LanguageModel, text: str) -> int:
    return reply_room(model.count_tokens(text))


def rewrite(model: LanguageModel, style: Style, texts: Sequence[str]) -> list[Rewrite]:
    """Rewrites each text greedily, piece by piece. If one piece fails, the whole text is withheld."""
    spans = [[span for span in pieces.cut(t, style.piece_words) if _has_content(t, span)] for t in texts]
    parts = [text[start:end] for text, found in zip(texts, spans, strict=True) for start, end in found]
    offsets = [0, *itertools.accumulate(map(len, spans))]
    try:
        completions = model.generate(
            [style.prompt(part) for part in parts],
            max_new_tokens=[token_limit(model, part) for part in parts],
        )
    except PromptError as error:
        raise PromptError(bisect.bisect(offsets, error.index) - 1, error.cause) from None
    return [
        _assemble(text, found, completions[start:end])
        for text, found, (start, end) in zip(texts, spans, itertools.pairwise(offsets), strict=True)
    ]


def _has_content(text: str, span: pieces.Span) -> bool:
    """False for a rule such as "---". An emoji is content: a flag gives a country away."""
    return bool(text[slice(*span)].strip(string.punctuation + " "))


def _assemble(text: str, spans: list[pieces.Span], completions: list[Completion]) -> Rewrite:
    for (start, end), completion in zip(spans, completions, strict=True):
        if reason := checks.failure(text[start:end], completion):
            return Rewrite("", "withheld", reason)
    result = pieces.join(text, spans, [completion.text.strip() for completion in completions])
    return Rewrite(result, "unchanged" if result.split() == text.split() else "rewritten")
