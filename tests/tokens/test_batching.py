import numpy as np
import pytest

from anon_jax.tokens.mixtures import Mixture


def stream(mixture, size, count):
    return [item for step in range(count // size) for item in mixture.batch(step, size)]


@pytest.mark.parametrize("seed", range(10))
def test_the_stream_is_the_same_at_any_batch_size_and_follows_the_weights(seed):
    rng = np.random.default_rng(seed)
    sets = [[(which, i) for i in range(rng.integers(1, 20))] for which in range(1 + seed % 5)]
    weights = tuple(10 ** rng.uniform(-2, 1, len(sets)))
    items = Mixture(sets, weights, seed).batch(0, 420)
    assert (
        items == stream(Mixture(sets, weights, seed), 1, 420) == stream(Mixture(sets, weights, seed), 7, 420)
    )
    counts = np.bincount([which for which, _ in items], minlength=len(sets))
    np.testing.assert_allclose(counts, 420 * np.array(weights) / sum(weights), atol=2)


def test_each_epoch_has_every_item_once_in_a_new_order():
    mixture = Mixture([range(30), range(30, 40)])
    first, second = mixture.batch(0, 40), mixture.batch(1, 40)
    assert sorted(first) == sorted(second) == list(range(40))
    assert first != second
    assert first != Mixture([range(30), range(30, 40)], seed=1).batch(0, 40)
