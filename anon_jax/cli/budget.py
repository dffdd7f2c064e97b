"""The epsilon that DP-SGD's noise gives, or the noise that an epsilon needs; or what a ledger has spent.

Prints one JSON object.
"""

import json

from absl import flags

from anon_jax.cli.common import Flags
from anon_jax.errors import require


def define(values: flags.FlagValues) -> None:
    own = Flags(values, __name__)
    own.add("sampling_rate", 0.0, "The expected batch over the number of units.")
    own.add("steps", 0, "Training steps.")
    own.add("delta", 0.0, "Such as 1e-5. It should be below 1 over the number of units.")
    own.add("noise_multiplier", 0.0, "Give this, or --epsilon.")
    own.add("epsilon", 0.0, "Give this, or --noise_multiplier.")
    own.add("rho", 0.0, "Compose with a zCDP mechanism of this rho, such as AIM.")
    own.add("ledger", "", "Instead, report on this ledger.")


def run(values: flags.FlagValues) -> None:
    given = {name for name in values if values[name].present}
    if "ledger" in given:
        require(len(given) == 1, "--ledger takes no other flag")
        print(json.dumps(_spent(values.ledger)))
        return
    require(given >= {"sampling_rate", "steps", "delta"}, "give --sampling_rate, --steps and --delta")
    require(len(given & {"noise_multiplier", "epsilon"}) == 1, "give either --noise_multiplier or --epsilon")
    require(0 <= values.rho < float("inf"), "--rho must be 0 or more")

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


def _spent(path: str) -> dict[str, object]:
    from anon_jax.privacy import accounting
    from anon_jax.privacy.ledger import Ledger

    ledger = Ledger(path)
    terms, mechanisms = ledger.terms(), ledger.mechanisms()
    require(terms, f"there is no ledger at {path}")
    assert terms
    return (
        {"epsilon": accounting.epsilon(mechanisms, terms.delta)}
        | vars(terms)
        | {
            "mechanisms": [accounting.to_json(mechanism) for mechanism in mechanisms],
            "unprotected_uses": ledger.unprotected(),
        }
    )
