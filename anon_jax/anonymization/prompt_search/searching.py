"""A whole search: the seed's validation, an optimizer, and the final validation that picks the winner."""

import importlib
import importlib.util

from anon_jax.anonymization.prompt_search import front
from anon_jax.anonymization.prompt_search.front import Front, Point
from anon_jax.anonymization.prompt_search.trials import Search, Trials
from anon_jax.errors import require
from anon_jax.inference.language_model import LanguageModel

# Our module, what it imports, and the extra that installs that.
_OPTIMIZERS = {"gepa": ("adaptive", ["gepa"], "search"), "mipro": ("mipro", ["dspy", "optuna"], "mipro")}


def extra_for(settings: Search) -> str:
    return _OPTIMIZERS[settings.optimizer][2]


def require_possible(settings: Search, validation: int) -> None:
    _, needed, extra = _OPTIMIZERS[settings.optimizer]
    require(
        all(map(importlib.util.find_spec, needed)),
        f"{settings.optimizer} needs an extra: in the checkout, pip install -c constraints.txt '.[{extra}]'",
    )
    least = validation + settings.least(settings.phases, validation)
    require(
        settings.budget >= least,
        f"a budget of {settings.budget} cannot validate the seed and each phase on {validation} examples;"
        f" give at least {least}, or lower validation_size",
    )


def run(settings: Search, trials: Trials, proposer: LanguageModel) -> tuple[Front, list[Point]]:
    """The front, and every prompt that was validated in full."""
    trials.run(settings.instruction, trials.validation)
    module = importlib.import_module(f"{__package__}.{_OPTIMIZERS[settings.optimizer][0]}")
    module.run(settings, trials, proposer)

    ranked = sorted(trials.points(), key=settings.merit, reverse=True)
    for point in [*ranked[: settings.finalists], *front.undominated(ranked), *ranked]:
        if trials.spent + trials.unseen(point.instruction) <= settings.budget:
            trials.run(point.instruction, trials.validation)
    whole = [point for point in trials.points() if not trials.unseen(point.instruction)]
    points = front.undominated(whole)
    best = max(points, key=settings.merit)
    chosen = points.index(best) if best.privacy >= settings.privacy_floor else None
    return Front(trials.context.models.template(""), whole[0], tuple(points), chosen), whole
