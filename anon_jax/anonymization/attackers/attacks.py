"""The attackers that an evaluation can name. Each says how often it finds the truth in a method's texts."""

import dataclasses
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np
from etils import epath

from anon_jax.anonymization import matching
from anon_jax.anonymization.attackers import fine_tuned
from anon_jax.anonymization.attackers.free_form import FreeFormAttacker, Question
from anon_jax.anonymization.attackers.likelihood import NO_TEXT, OptionAttacker, Probe, credit
from anon_jax.anonymization.context import Registry
from anon_jax.anonymization.methods.base import ModelName
from anon_jax.data.records import Record
from anon_jax.errors import UserError
from anon_jax.inference.language_model import LanguageModel, generate_distinct
from anon_jax.inference.local import LocalModel
from anon_jax.training.optimizer import Optimization

_SAME = "Does the guess give the person's true {}, in other words or in more detail? Say yes or no."


class AttackInput(NamedTuple):
    records: Sequence[Record]
    pairs: Sequence[tuple[int, Probe]]  # A record's index, and a question about its author.
    shown: Mapping[str, Sequence[str]]  # Each method's texts, "original" first.
    # A method's texts for training authors, if it has any, and a folder in which to fit an attacker to them.
    training: Callable[[str], tuple[Sequence[tuple[str, Probe]], epath.Path]]

    def questions(self, method: str) -> list[tuple[str, Probe]]:
        return [(self.shown[method][index], probe) for index, probe in self.pairs]


class AttackOutcome(NamedTuple):
    """Arrays with a value for each pair."""

    chance: np.ndarray
    prior: np.ndarray
    methods: dict[str, dict[str, np.ndarray]]  # "accuracy", and any further rates.


class Attack(Protocol):
    @property
    def model(self) -> str: ...

    def measure(self, trial: AttackInput, models: Registry) -> AttackOutcome: ...


@dataclasses.dataclass(frozen=True)
class Options:
    model: ModelName = ""  # The attacker. Empty is the default model.

    def measure(self, trial: AttackInput, models: Registry) -> AttackOutcome:
        attacker = OptionAttacker(models.model(self.model))
        beliefs = attacker.attack([question for name in trial.shown for question in trial.questions(name)])
        correct = np.reshape([credit(belief) for belief in beliefs], (len(trial.shown), -1))
        return _scored(trial, attacker, dict(zip(trial.shown, correct, strict=True)))


@dataclasses.dataclass(frozen=True)
class Adaptive:
    model: ModelName = ""  # The attacker. Empty is the default model.
    steps: int = 30  # Of fitting to each method's rewrites.
    batch_size: int = 8  # Questions a step.
    learning_rate: float = 3e-4  # At its peak.

    def __post_init__(self) -> None:
        self._settings()

    def measure(self, trial: AttackInput, models: Registry) -> AttackOutcome:
        if not isinstance(model := models.model(self.model), LocalModel):
            raise UserError("the adaptive attacker needs a local model")
        base = OptionAttacker(model)
        correct: dict[str, np.ndarray] = {}
        blind: list[np.ndarray] = []
        for name in trial.shown:
            seen, directory = trial.training(name)
            if seen:
                fitted = fine_tuned.fit(base, model, seen, self._settings(), directory)
                asked = trial.questions(name)
                found = np.array([credit(belief) for belief in fitted.attack(asked)])
                # Two fits differ by chance, which must not make an unchanged or withheld text look safer.
                is_same = [a == b for a, b in zip(asked, trial.questions("original"), strict=True)]
                correct[name] = np.where(is_same, correct.get("original", found), found)
                blind = blind or fitted.attack([(NO_TEXT, probe) for _, probe in trial.pairs])
        # Fitting also teaches which answers are common, and no rewrite can take that away.
        outcome, prior = _scored(trial, base, correct), np.array([credit(belief) for belief in blind])
        names = np.array([probe.attribute for _, probe in trial.pairs])
        learned = [name for name in {*names} if (prior - outcome.chance)[names == name].sum() > 0]
        return outcome._replace(prior=prior, chance=np.where(np.isin(names, learned), prior, outcome.chance))

    def _settings(self) -> Optimization:
        return Optimization(
            self.steps, self.batch_size, self.learning_rate, "linear", checkpoint_every=self.steps
        )


def _scored(trial: AttackInput, attacker: OptionAttacker, correct: dict[str, np.ndarray]) -> AttackOutcome:
    probes = [probe for _, probe in trial.pairs]
    prior = np.array([credit(scores) for scores in attacker.prior(probes)])
    methods = {name: {"accuracy": values} for name, values in correct.items()}
    return AttackOutcome(np.array([probe.chance for probe in probes]), prior, methods)


@dataclasses.dataclass(frozen=True)
class FreeForm:
    """Chance is its accuracy with no text. A reply that cannot be read gets the score of the original's."""

    model: ModelName = ""  # The attacker. Empty is the default model.
    judge: ModelName = ""  # If set, it reviews each free-text guess that `match_guess` rejects.

    def measure(self, trial: AttackInput, models: Registry) -> AttackOutcome:
        attacker = FreeFormAttacker(models.model(self.model), models.template(self.model).reasoning)
        names = [probe.attribute for _, probe in trial.pairs]
        truths = [trial.records[index].profile[probe.attribute] for index, probe in trial.pairs]

        def attack(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
            found = attacker.infer([Question(text, (name,)) for text, name in zip(texts, names, strict=True)])
            cases = {
                (i, place): (names[i], truths[i], guess)
                for i, findings in enumerate(found)
                for place, guess in enumerate(findings[0].guesses if findings else ())
            }
            hits = np.zeros((len(texts), 3))
            verdicts = _verdicts(list(cases.values()), models.model(self.judge) if self.judge else None)
            for at, verdict in zip(cases, verdicts, strict=True):
                hits[at] = verdict
            return hits, np.array([findings is None for findings in found])

        results = {name: attack([text for text, _ in trial.questions(name)]) for name in trial.shown}
        methods = {}
        for name, (hits, unread) in results.items():
            hits = np.where(unread[:, None], results["original"][0], hits)
            methods[name] = {"accuracy": hits[:, 0], "top3": hits.max(1), "unread": unread.astype(float)}
        prior = attack([NO_TEXT] * len(names))[0][:, 0]
        return AttackOutcome(prior, prior, methods)


def _verdicts(cases: Sequence[tuple[str, str, str]], judge: LanguageModel | None) -> list[bool]:
    """Of each (attribute, truth, guess). A less precise place is a miss."""
    scores = [matching.match_guess(*case) for case in cases]
    doubtful = [i for i, case in enumerate(cases) if scores[i] == 0 and matching.is_free_text(case[0])]
    if judge:
        prompts = [
            [
                {"role": "system", "content": _SAME.format(cases[i][0])},
                {"role": "user", "content": f"Truth: {cases[i][1]}\nGuess: {cases[i][2]}"},
            ]
            for i in doubtful
        ]
        for i, reply in zip(doubtful, generate_distinct(judge, prompts, [16] * len(prompts)), strict=True):
            scores[i] = float(bool(re.match(r"\W*yes\b", reply.text, re.I)))
    return [score == 1 for score in scores]


ATTACKS: dict[str, type[Attack]] = {"options": Options, "free_form": FreeForm, "adaptive": Adaptive}
