"""The `reward` section of a GRPO stage."""

import dataclasses
from collections.abc import Iterator

from anon_jax.anonymization.environment import Guards
from anon_jax.anonymization.rewards.base import Term
from anon_jax.anonymization.rewards.grasp import Judge
from anon_jax.anonymization.rewards.terms import Privacy, Similarity
from anon_jax.errors import require
from anon_jax.experiment.sections import RewardTermSection, TaskSection

# For each kind of term, the keys of the section that stand in for its own settings, if it leaves those out.
SHARED = {
    "privacy": {"attacker": "model", "options": "options"},
    "fluency": {"attacker": "model"},
    "misses": {"critic": "model"},
    "concealment": {"critic": "model"},
    "judge": {"critic": "model", "judge_floor": "floor"},
    "similarity": {"encoder": "encoder"},
    "utility": {"utility_metrics": "metrics"},
}


@dataclasses.dataclass(frozen=True)
class Reward(Guards):
    # Each scores from 0 to 1.
    terms: tuple[RewardTermSection, ...] = (RewardTermSection("privacy"), RewardTermSection("utility"))
    weights: tuple[float, ...] = (0.5, 0.5)  # One for each of `terms`.
    task: TaskSection = TaskSection()  # For the terms `task_privacy` and `task_utility`.
    attacker: str = ""  # The `model` of `privacy`, `fluency` and `min_leakage`. Empty is `untrained`.
    options: int = Privacy.options  # Those of `privacy` and `min_leakage`.
    # The `model` of `misses`, `concealment` and `judge`, and of any attack in the prompt. Empty is `latest`.
    critic: str = ""
    judge_floor: float = Judge.floor  # The `floor` of `judge`.
    encoder: str = Similarity.encoder  # That of `similarity`.

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.terms and len(self.terms) == len(self.weights), "give one weight for each of the terms")
        require(min(self.weights) >= 0 and max(self.weights) > 0, "weights must be 0 or more, and not all 0")
        has_task = any(term.kind in ("task_privacy", "task_utility") for term in self.terms)
        require(has_task == bool(self.task), "set task together with the term task_privacy or task_utility")
        object.__setattr__(self, "terms", tuple(map(self._filled, self.terms)))

    @property
    def privacy(self) -> RewardTermSection:
        """The one that screens texts for `min_leakage`, even if it is not among the terms."""
        own = [term for term in self.terms if term.kind == "privacy"]
        return own[0] if own else self._filled(RewardTermSection("privacy"))

    def named(self) -> dict[str, Term]:
        """As the metrics name them: by kind, and a repeated kind by its place too."""
        kinds = [term.kind for term in self.terms]
        names = [kind if kinds.count(kind) == 1 else f"{kind}_{i}" for i, kind in enumerate(kinds)]
        return {name: term.settings for name, term in zip(names, self.terms, strict=True)}

    def _filled(self, term: RewardTermSection) -> RewardTermSection:
        shared = {own: getattr(self, key) for key, own in SHARED.get(term.kind, {}).items()}
        return term.with_defaults({own: value for own, value in shared.items() if value != ""})


def shared_keys(term: RewardTermSection) -> Iterator[str]:
    """The keys of the section that this term takes."""
    return (key for key, own in SHARED.get(term.kind, {}).items() if own not in term.given)
