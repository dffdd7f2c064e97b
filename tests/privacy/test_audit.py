import json

import numpy as np
import pytest

from anon_jax.privacy import audit


@pytest.mark.parametrize(
    ("counts", "bound"),
    [
        ((100, 100, 75, 0), 0.7022),
        ((1000, 100, 100, 1e-5), 3.4654),
        ((1000, 200, 180, 1e-5), 1.7963),
        ((100, 100, 50, 0), 0),
        ((100, 10, 0, 1e-5), 0),
    ],
)
def test_known_bounds(counts, bound):
    assert audit.lower_bound(*counts) == pytest.approx(bound, abs=1e-3)


def test_guesses_come_from_both_ends():
    included = np.array([False, True, True, False, True, True])
    assert audit.right_guesses(np.arange(6.0), included, 4) == 3
    assert audit.right_guesses(np.arange(6.0), included, 1) == 1


def test_the_control_is_caught_and_the_private_run_is_not(command):
    status, out, _ = command("audit", "--canaries=120", "--guesses=60", "--steps=8", "--epsilon=1.5")
    result = json.loads(out)
    assert status == 0 and result["control"]["lower_bound"] > 1.5 > result["lower_bound"]
