"""What a recipe will spend, what a ledger has spent, or DP-SGD's epsilon or noise. It also makes ledgers.

  --config=C                       what a new run would spend; --config.KEY=VALUE overrides any key
  --ledger=DIR --create --cap=E    make the ledger for a data set
  --ledger=DIR                     what it has spent
  --sampling_rate, --steps, --delta, and --noise_multiplier or --epsilon

Prints one JSON object.
"""

import json
import math
import os

from absl import flags

from anon_jax.cli import common
from anon_jax.errors import require


def define(values: flags.FlagValues) -> None:
    own = common.Flags(values, __name__)
    own.add("sampling_rate", 0.0, "The expected batch over the number of units.")
    own.add("steps", 0, "Training steps.")
    own.add("delta", 0.0, "Such as 1e-5. It should be below 1 over the number of units.")
    own.add("noise_multiplier", 0.0, "Give this, or --epsilon.")
    own.add("epsilon", 0.0, "Give this, or --noise_multiplier.")
    own.add("rho", 0.0, "Compose with a zCDP mechanism of this rho, such as AIM.")
    own.add("config", "", "Instead, say what this recipe will spend.")
    own.add("ledger", "", "Instead, report on this ledger.")
    own.add("create", False, "With --ledger and --cap: make the ledger first.")
    own.add("cap", 0.0, "The most epsilon for all runs on the data together. It can never be changed.")


def run(values: flags.FlagValues) -> None:
    given = {name for name in values if values[name].present}
    if "config" in given:
        others = {name for name in given if name.partition(".")[0] != "config"}
        require(not others, "--config takes only --config.KEY=VALUE; a ledger is --config.privacy.ledger=DIR")
        print(json.dumps(_forecast(values.config, common.overrides(values))))
        return
    require(not common.overrides(values), "--config.KEY=VALUE goes with --config")
    if given & {"ledger", "create", "cap"}:
        require(values.ledger, "name the ledger's folder with --ledger")
        require(given <= {"ledger", "create", "cap"}, "--ledger takes no other flag than --create and --cap")
        require(values.create == ("cap" in given), "--create and --cap go together")
        if values.create:
            _create(values.ledger, values.cap)
        print(json.dumps(_spent(values.ledger)))
        return
    require(given >= {"sampling_rate", "steps", "delta"}, "give --sampling_rate, --steps and --delta")
    require(len(given & {"noise_multiplier", "epsilon"}) == 1, "give either --noise_multiplier or --epsilon")
    require(0 <= values.rho < math.inf, "--rho must be 0 or more")

    from anon_jax.privacy import accounting

    def make(noise: float) -> accounting.Gaussian:
        return accounting.Gaussian(noise, values.steps, values.sampling_rate)

    beside = [accounting.Zcdp(values.rho)] if values.rho else []
    is_solving = "epsilon" in given
    made = (
        accounting.calibrate(make, values.epsilon, values.delta, beside)
        if is_solving
        else make(values.noise_multiplier)
    )
    result = {"epsilon": accounting.epsilon([*beside, made], values.delta), "delta": values.delta} | vars(
        made
    )
    print(json.dumps(result | {"rho": values.rho, "accountant": accounting.accountant(beside)}))


def _forecast(name: str, overrides: dict[str, str]) -> dict[str, object]:
    from anon_jax.experiment import config
    from anon_jax.experiment.dp import budgeting

    recipe = config.load(name, overrides)
    return budgeting.forecast(recipe.settings.privacy, recipe.spends())


def _create(path: str, cap: float) -> None:
    from anon_jax.privacy.ledger import Ledger
    from anon_jax.runtime import storage

    require(0 < cap < math.inf, "--cap must be above 0 and finite")
    require(
        storage.is_remote(path) or os.path.isabs(os.path.expanduser(path)),
        "--create needs an absolute path, since a relative one would start a new budget in every folder",
    )
    Ledger(path).create(cap)


def _spent(path: str) -> dict[str, object]:
    from anon_jax.privacy import accounting
    from anon_jax.privacy.ledger import Ledger

    ledger = Ledger(path)
    terms = ledger.terms()
    return {
        "epsilon": ledger.epsilon(terms.delta),
        "unit": terms.unit or None,
        "delta": terms.delta or None,
        "cap": terms.cap,
        "mechanisms": [accounting.to_json(mechanism) for mechanism in ledger.mechanisms()],
        "unprotected_uses": ledger.unprotected(),
    }
