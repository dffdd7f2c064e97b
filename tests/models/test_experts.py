import jax
import numpy as np
import pytest

from anon_jax.models import experts
from tests import support


@pytest.mark.parametrize("sizes", [(0, 9, 1, 0, 3), (13, 0, 0, 0, 0), (0, 0, 1, 0, 1)])
def test_blocks_equal_the_ragged_product_that_a_tpu_runs(llama, sizes):
    spec, rng = support.load(llama).model.spec, np.random.default_rng(0)
    arrays = [
        rng.normal(size=s).astype(np.float32) for s in [(sum(sizes), 4), (5, 6, 4), (5, 6, 4), (5, 4, 6)]
    ]

    def results(apply):
        def total(x, *weights):
            return (apply(spec, x, jax.numpy.array(sizes), *weights) ** 2).sum()

        return jax.jit(jax.value_and_grad(total, range(4)))(*arrays)

    for ours, expected in zip(
        *map(jax.tree.leaves, map(results, (experts.in_blocks, experts.ragged))), strict=True
    ):
        np.testing.assert_allclose(ours, expected, rtol=1e-4, atol=1e-3)
