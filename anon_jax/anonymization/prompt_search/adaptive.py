"""Adaptive Text Anonymization's two stages, on the gepa library.

1. Scalar feedback and full validation, until the best score stalls.
2. From the best prompt: written feedback, validating on the least-evaluated share of the examples.
"""

import dataclasses
import math
import random
import types
from collections.abc import Mapping, Sequence
from typing import Any

import gepa
from gepa.strategies.eval_policy import FullEvaluationPolicy

from anon_jax.anonymization.prompt_search import proposer
from anon_jax.anonymization.prompt_search.trials import ExampleIndex, Search, Trial, Trials
from anon_jax.anonymization.tasks.base import SIDES
from anon_jax.inference.language_model import LanguageModel

_KEY = "instruction"


def run(settings: Search, trials: Trials, model: LanguageModel) -> None:
    """`model` proposes. `trials` holds the results."""
    for index in range(len(settings.phases)):
        phase: Any  # gepa's protocols ask for more than it calls.
        phase, start = (
            _Phase(settings, trials, model, settings.phases[index:]),
            max(trials.points(), key=settings.merit),
        )
        gepa.optimize(
            {_KEY: start.instruction},
            trials.train,
            trials.validation,
            adapter=phase,
            frontier_type="hybrid",
            reflection_minibatch_size=settings.minibatch,
            skip_perfect_score=False,
            val_evaluation_policy=_RoundRobin(
                settings.validated(settings.phases[index], len(trials.validation))
            ),
            stop_callbacks=phase.is_over,
            logger=types.SimpleNamespace(log=lambda message: None),  # Its lines quote texts.
            track_best_outputs=False,
            seed=trials.context.seed,
        )
        if phase.failure:
            raise phase.failure


@dataclasses.dataclass
class _RoundRobin(FullEvaluationPolicy):
    size: int

    def get_eval_batch(self, loader: Any, state: Any, target_program_idx: Any = None) -> list[Any]:
        seen = state.valset_evaluations
        return sorted(sorted(loader.all_ids(), key=lambda i: len(seen.get(i, ())))[: self.size])

    def get_seed_eval_batch(self, loader: Any) -> list[Any]:
        return list(loader.all_ids())


@dataclasses.dataclass
class _Phase:
    """gepa's adapter, proposer and stopper."""

    settings: Search
    trials: Trials
    model: LanguageModel
    phases: tuple[str, ...]  # This one, and those to come.
    failure: Exception | None = None  # gepa would swallow a proposer's error, and go on.
    _record: float = -math.inf
    _stalled: int = 0

    @property
    def rich(self) -> bool:
        return self.phases[0] == "rich"

    def evaluate(
        self, batch: list[ExampleIndex], candidate: dict[str, str], capture_traces: bool = False
    ) -> Any:
        done = self.trials.run(candidate[_KEY], batch)
        scores = [self.settings.score(trial.privacy, trial.utility) for trial in done]
        sides = [{"privacy": trial.privacy, "utility": trial.utility} for trial in done]
        return gepa.EvaluationBatch(done, scores, done if capture_traces else None, sides)

    def make_reflective_dataset(self, candidate: Any, eval_batch: Any, components_to_update: Any) -> Any:
        return {_KEY: [trial._asdict() for trial in eval_batch.trajectories]}

    def propose_new_texts(
        self, candidate: dict[str, str], dataset: Mapping[str, Sequence[Mapping[str, Any]]], *_: Any
    ) -> dict[str, str]:
        done, old = [Trial(**row) for row in dataset[_KEY]], candidate[_KEY]
        cases = [proposer.case(t, self.settings.score(t.privacy, t.utility), self.rich) for t in done]
        seed = (self.trials.context.seed + self.trials.spent) % 2**32
        texts = [text for t in done for text in (t.text, t.rewrite or "")]

        def propose() -> str:
            if self.settings.proposals == "reflect":
                return proposer.reflect(self.model, old, cases, seed, texts)
            # With written feedback, a side is chosen by how much it lost.
            privacy_lost, utility_lost = sum(1 - t.privacy for t in done), sum(1 - t.utility for t in done)
            odds = (privacy_lost, utility_lost) if self.rich and privacy_lost + utility_lost else None
            (weak,) = random.Random(-seed - 1).choices(SIDES, odds)
            return proposer.add_rule(self.model, old, cases, seed, texts, weak)

        try:
            return {_KEY: old if self.failure else self.trials.memo(["proposal", old, cases, seed], propose)}
        except Exception as error:
            self.failure = error
            return candidate

    def is_over(self, state: Any) -> bool:
        settings, best = self.settings, max(state.program_full_scores_val_set)
        has_gained = best > self._record and best >= self._record + settings.min_gain
        self._record, self._stalled = (best, 0) if has_gained else (self._record, self._stalled + 1)
        is_stalled = not self.rich and self._stalled >= settings.patience
        needed = settings.least(self.phases, len(self.trials.validation))
        return bool(self.failure) or is_stalled or self.trials.spent + needed > settings.budget
