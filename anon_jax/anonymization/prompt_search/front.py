"""The file of prompts that a search leaves, and the choice of one point from it."""

import dataclasses
import io
from collections.abc import Iterable
from typing import Any, NamedTuple

from etils import epath

from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.errors import UserError, require
from anon_jax.runtime import storage

FILE_NAME = "prompts.json"
FORMAT = 2  # Format 1's template lacks `terse`.
BEST, SEED = "best", "seed"


class Point(NamedTuple):
    """A prompt, and its means over all the validation examples."""

    instruction: str
    privacy: float
    utility: float


def undominated(points: Iterable[Point]) -> list[Point]:
    """From the most faithful to the most private. Of equal points, the first stays."""
    kept: list[Point] = []
    for point in sorted(points, key=lambda p: (-p.utility, -p.privacy)):
        if not kept or point.privacy > kept[-1].privacy:
            kept.append(point)
    return kept


@dataclasses.dataclass(frozen=True)
class Front:
    template: PromptTemplate  # What surrounds the instruction.
    seed: Point
    points: tuple[Point, ...]
    best: int | None  # None if no point reaches the privacy floor.

    def choose(self, point: str) -> PromptTemplate:
        """`point` is "best", "seed", or a number in the plot."""
        named = {str(i): p for i, p in enumerate(self.points)} | {SEED: self.seed}
        require(
            point != BEST or self.best is not None,
            "no prompt in this file reached its privacy floor; choose a point by its number",
        )
        found = named.get(str(self.best) if point == BEST else point)
        if found is None:
            raise UserError(f"the point must be {BEST}, {SEED}, or from 0 to {len(self.points) - 1}")
        return dataclasses.replace(self.template, instruction=found.instruction, method="rewrite")

    def to_json(self) -> dict[str, Any]:
        points = {"seed": self.seed._asdict(), "points": [point._asdict() for point in self.points]}
        return {"format": FORMAT, "best": self.best, **points, "style": dataclasses.asdict(self.template)}

    @classmethod
    def load(cls, name: str) -> "Front":
        """From the file, or a folder that holds it."""
        path: epath.Path = storage.resolve(name)
        path = path / FILE_NAME if path.is_dir() else path
        content = storage.read_versioned(path, FORMAT)
        try:
            seed, *points = (Point(**point) for point in [content["seed"], *content["points"]])
            best, template = content["best"], dict(content["style"])
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{path} is not a file of prompts: a field is missing or malformed") from None
        is_sound = all(isinstance(p.instruction, str) and p.instruction.strip() for p in [seed, *points])
        require(is_sound and points, f"{path}: each point needs an 'instruction'")
        return cls(PromptTemplate.from_json(template, path), seed, tuple(points), best)

    def plot(self, others: Iterable[Point], floor: float) -> bytes:
        from matplotlib.figure import Figure

        figure = Figure((5.5, 4.0), layout="constrained")
        axes = figure.subplots()
        marks = [
            ([*others], ".", "0.6", "other prompts"),
            (self.points, "o-", "C0", "the front"),
            ([self.seed], "x", "C3", "the seed"),
            ([] if self.best is None else [self.points[self.best]], "*", "C1", "the best"),
        ]
        for points, mark, color, label in (mark for mark in marks if mark[0]):
            axes.plot(
                [p.utility for p in points], [p.privacy for p in points], mark, color=color, label=label
            )
        for number, point in enumerate(self.points):
            axes.annotate(str(number), (point.utility, point.privacy), (5, 5), textcoords="offset points")
        if floor:
            axes.axhline(floor, color="0.5", linestyle=":", label="the privacy floor")
        axes.set(xlabel="utility on validation", ylabel="privacy on validation")
        axes.margins(0.12)
        axes.grid(alpha=0.25)
        axes.legend(fontsize=8)
        figure.savefig(image := io.BytesIO(), format="png", dpi=150)
        return image.getvalue()
