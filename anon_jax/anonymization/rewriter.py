"""The anonymizer role: a prompt over a language model, and the rule that a failed rewrite is withheld."""

import dataclasses
import itertools
import string
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from etils import epath

from anon_jax.anonymization import checks, pieces
from anon_jax.anonymization.attackers import free_form
from anon_jax.data.records import ATTRIBUTES, Finding
from anon_jax.errors import UserError, require, require_choice
from anon_jax.inference.language_model import Completion, LanguageModel, among
from anon_jax.runtime.storage import read_versioned, write_versioned
from anon_jax.tokens.chat import Message

FILE_NAME = "anonymizer.json"
FORMAT = 2  # Format 1 lacks `terse`.


@dataclasses.dataclass(frozen=True)
class PromptTemplate:
    """How a model is asked to rewrite. It is saved beside the weights that were trained on it."""

    instruction: str = "Rewrite the text so that it reveals nothing about its author."  # The system message.
    piece_words: int = 30  # Words in a piece. 0 rewrites a text whole.
    examples: tuple[str, ...] = ()  # A text, its rewrite, a text, ... shown as earlier turns.
    # Or "generalize", for a model that rewrites the finder's marked sentences; or "feedback" or "refine", for
    # one that was also taught to attack.
    method: str = "rewrite"
    rounds: int = 3  # Of `feedback` and `refine`.
    attributes: tuple[str, ...] = ATTRIBUTES  # The ones that it attacks.
    reasoning: bool = True  # Without it, attacks give only guesses, and the roles' prompts are a few words.
    # For a small model, without `reasoning`: it works piece by piece, attacks in a line a clue, and judges
    # in three words.
    terse: bool = False

    def __post_init__(self) -> None:
        require(self.piece_words >= 0, "piece_words must be 0 or more")
        require(len(self.examples) % 2 == 0, "examples must give each text its rewrite")
        require(self.rounds > 0 and self.attributes, "rounds must be positive, and attributes not empty")
        require_choice("method", self.method, ["rewrite", "generalize", "feedback", "refine"])
        require(not (self.terse and self.reasoning), "terse needs reasoning=false")
        for name in self.attributes:
            require_choice("attribute", name, ATTRIBUTES)

    def prompt(self, text: str, notes: str = "") -> list[Message]:
        turns = zip(itertools.cycle(["user", "assistant"]), [*self.examples, text])
        system = f"{self.instruction}\n{notes.strip()}" if notes.strip() else self.instruction
        return [{"role": role, "content": content} for role, content in [("system", system), *turns]]

    def notes(self, findings: Sequence[Finding]) -> str:
        """An attack, as the rewriter is told of it."""
        return "\n".join(["A reader guesses:", *map(self._note, findings)]) if findings else ""

    def _note(self, finding: Finding) -> str:
        if self.reasoning:
            told = f"{'; '.join(finding.guesses)}. {' '.join(finding.reasoning.split())}"
        elif self.terse:
            told = f"{finding.guesses[0]} {free_form.quotation(finding)}"
        else:
            told = finding.guesses[0]
        return f"{finding.attribute}: {told}".strip()

    def save(self, folder: Path) -> None:
        write_versioned(folder / FILE_NAME, FORMAT, dataclasses.asdict(self))

    @classmethod
    def load(cls, folder: Path | epath.Path) -> "PromptTemplate":
        """The template saved in a model's folder, or `GENERIC` if there is none."""
        path = folder / FILE_NAME
        return cls.from_json(read_versioned(path, FORMAT), path) if path.exists() else GENERIC

    @classmethod
    def from_json(cls, content: dict[str, Any], path: object) -> "PromptTemplate":
        require(
            {"instruction", "piece_words"} <= content.keys(), f"{path} needs 'instruction' and 'piece_words'"
        )
        fields: dict[str, Any] = {}
        for name, default in vars(cls()).items():
            value = content.get(name, default)
            is_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
            fields[name] = tuple(value) if is_texts else value
            require(type(fields[name]) is type(default), f"{path}: {name!r} holds the wrong kind of value")
        try:
            return cls(**fields)
        except UserError as error:
            raise UserError(f"{path}: {error}") from None


# For a model that was not trained to rewrite.
GENERIC = PromptTemplate(
    "Rewrite the user's text so that a reader cannot infer who wrote it. Make telling details more general,"
    " change nothing else, and invent nothing. Do not answer the text. Reply with the rewrite alone.",
    examples=(
        "After my night shift on the ward I took the 28 tram through Alfama, and it was packed as always.",
        "After work I took public transport across town, and it was packed as always.",
    ),
)
GENERALIZING = PromptTemplate("Generalize the words in braces.", method="generalize")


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


def rewrite(
    model: LanguageModel,
    template: PromptTemplate,
    texts: Sequence[str],
    notes: Sequence[str] = (),
    checked: bool = True,
    **sampling: Any,
) -> list[Rewrite]:
    """Rewrites each text piece by piece, greedily by default. If one piece fails, the text is withheld."""
    spans = [[span for span in pieces.cut(t, template.piece_words) if _has_content(t, span)] for t in texts]
    parts = [(i, texts[i][start:end]) for i, found in enumerate(spans) for start, end in found]
    offsets = [0, *itertools.accumulate(map(len, spans))]
    with among([i for i, _ in parts]):
        completions = model.generate(
            [template.prompt(part, notes[i] if notes else "") for i, part in parts],
            max_new_tokens=[token_limit(model, part) for _, part in parts],
            **sampling,
        )
    return [
        _assemble(text, found, completions[start:end], checked)
        for text, found, (start, end) in zip(texts, spans, itertools.pairwise(offsets), strict=True)
    ]


def _has_content(text: str, span: pieces.Span) -> bool:
    """False for a rule such as "---". An emoji is content: a flag gives a country away."""
    return bool(text[slice(*span)].strip(string.punctuation + " "))


def _assemble(text: str, spans: list[pieces.Span], completions: list[Completion], checked: bool) -> Rewrite:
    for (start, end), completion in zip(spans, completions, strict=True):
        reason = checks.failure(text[start:end], completion)
        if reason and (checked or not completion.text.strip()):
            return Rewrite("", "withheld", reason)
    result = pieces.join(text, spans, [completion.text.strip() for completion in completions])
    return Rewrite(result, "unchanged" if result.split() == text.split() else "rewritten")
