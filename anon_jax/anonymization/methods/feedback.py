"""Adversarial feedback: attack the text, rewrite it given the findings, and repeat.

The other iterative methods change only what the rewriter is told, and when it stops.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar

from anon_jax.anonymization import checks, judge, rewriter
from anon_jax.anonymization.attackers.free_form import SURE_AT_FIRST, Attacker, FreeFormAttacker, Question
from anon_jax.anonymization.attackers.likelihood import OptionAttacker
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods import piecewise
from anon_jax.anonymization.methods.base import ModelName, Trajectory
from anon_jax.data.records import Record, Round
from anon_jax.errors import require
from anon_jax.inference.language_model import Completion, among

Path = list[Round]  # The original, then each rewrite so far.


@dataclasses.dataclass(frozen=True)
class Feedback:
    model: ModelName = ""  # The rewriter. Empty is the default model.
    attacker: ModelName = ""  # Empty is the rewriter itself.
    judge: ModelName = ""  # If set, it rates each round.
    scoring: bool = False  # Attack by scoring lists of options, which suits a small untrained model.
    rounds: int = 3  # Of attack and rewriting.
    temperature: float = 0.0  # Of the rewriter.

    forced: ClassVar[bool] = True

    def __post_init__(self) -> None:
        require(self.rounds > 0, "rounds must be positive")
        require(self.temperature >= 0, "temperature must be 0 or more")

    def run(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        template = context.models.template(self.model)
        if template.terse:
            return piecewise.run(lambda parts: self.run_whole(parts, context), records, template.piece_words)
        return self.run_whole(records, context)

    def run_whole(self, records: Sequence[Record], context: Context) -> list[Trajectory]:
        """A round that fails ends its trajectory. If it was the first, the text is withheld."""
        paths = [[Round(record.text)] for record in records]
        reasons: dict[int, str] = {}
        live = [i for i, record in enumerate(records) if record.text.strip()]
        for step in range(self.rounds):
            with among(live):
                self.attack([records[i] for i in live], [paths[i] for i in live], context)
                notes = self.advise([records[i] for i in live], [paths[i] for i in live], context)
            told = {i: note for i, note in zip(live, notes, strict=True) if note is not None}
            with among(list(told)):
                versions = self.rewrite([paths[i] for i in told], list(told.values()), context, step)
            for i, version in zip(told, versions, strict=True):
                if isinstance(version, Round):
                    paths[i].append(version)
                elif step == 0:
                    reasons[i] = version
            live = [i for i in told if len(paths[i]) == step + 2 and self.goes_on(paths[i])]
        if context.is_training:
            last = [i for i, path in enumerate(paths) if len(path) > 1 and path[-1].findings is None]
            with among(last):
                self.attack([records[i] for i in last], [paths[i] for i in last], context)
        return [Trajectory(tuple(path), reasons.get(i)) for i, path in enumerate(paths)]

    def attack(self, records: Sequence[Record], paths: Sequence[Path], context: Context) -> None:
        """Gives each path's last round its findings."""
        name = self.attacker or self.model
        template = context.models.template(name)
        attacker: Attacker
        if self.scoring:
            attacker = OptionAttacker(context.model(name), forced=self.forced)
        elif template.terse:
            is_first = all(len(path) == 1 for path in paths)
            sure = SURE_AT_FIRST if is_first else FreeFormAttacker.sure
            attacker = FreeFormAttacker(context.model(name), reasoning=False, forced=False, sure=sure)
        else:
            attacker = FreeFormAttacker(context.model(name), template.reasoning, self.forced)
        questions = [
            Question(p[-1].text, self.asked(r, context)) for r, p in zip(records, paths, strict=True)
        ]
        for path, findings in zip(paths, attacker.infer(questions), strict=True):
            path[-1] = dataclasses.replace(path[-1], findings=findings)

    def asked(self, record: Record, context: Context) -> tuple[str, ...]:
        """Only a teacher is told which attributes a text leaks."""
        labelled = tuple(name for name in context.attributes if name in record.leaks)
        return labelled if labelled and context.is_training and self.forced else context.attributes

    def advise(self, records: Sequence[Record], paths: Sequence[Path], context: Context) -> list[str | None]:
        """What to tell the rewriter about each text, or None to stop.

        The first round is always made: a small model's attack misses much.
        """
        template = context.models.template(self.model)
        stops_early = template.terse or not self.forced
        return [
            None
            if stops_early and path[-1].findings == () and len(path) > 1
            else template.notes(path[-1].findings or ())
            for path in paths
        ]

    def goes_on(self, path: Path) -> bool:
        """A greedy rewriter that changed nothing would do so again."""
        return bool(self.temperature) or path[-1].text != path[-2].text

    def judged_by(self) -> str | None:
        return self.judge or None

    def fault(self, original: str, version: Round) -> str | None:
        """Why a round is of no use. Small steps can add up to a text that is far from the original."""
        return checks.failure(original, Completion(version.text, finished=True))

    def rewrite(
        self, paths: Sequence[Path], notes: list[str], context: Context, step: int
    ) -> list[Round | str]:
        """Each path's next round, or why there is none."""
        sampling: dict[str, Any] = (
            {"temperature": self.temperature, "seed": (context.seed + step) % 2**32}
            if self.temperature
            else {}
        )
        texts = [path[-1].text for path in paths]
        results = rewriter.rewrite(
            context.model(self.model), context.models.template(self.model), texts, notes, **sampling
        )
        done = [i for i, result in enumerate(results) if not result.reason]
        ratings = {}
        if (name := self.judged_by()) is not None:
            pairs, style = [(paths[i][0].text, results[i].text) for i in done], context.models.template(name)
            with among(done):
                rated = judge.rate(context.model(name), pairs, style.reasoning, style.terse)
            ratings = dict(zip(done, rated, strict=True))
        versions = [Round(result.text, None, ratings.get(i)) for i, result in enumerate(results)]
        return [
            r.reason or self.fault(p[0].text, v) or v
            for p, r, v in zip(paths, results, versions, strict=True)
        ]
