import types

import jax
import numpy as np
import pytest

from anon_jax.models import experts
from anon_jax.models.sharding import MeshShape
from tests import support

SIZES = np.array([(0, 90, 7, 0, 53), (150, 0, 0, 0, 0), (30, 30, 30, 30, 30)])  # On a GPU, 2, 3 and 1 rounds.


@pytest.mark.parametrize("kind", ["TPU v6 lite", "NVIDIA H100"])
def test_an_accelerators_grouped_product_equals_blocks_for_each_unit(kind):
    """Under `vmap` with shared weights, as DP-SGD runs it."""
    arch, rng = types.SimpleNamespace(activation="silu"), np.random.default_rng(0)
    spec = types.SimpleNamespace(arch=arch, dtype="float32", mesh=MeshShape().abstract(1, kind))
    arrays = [
        rng.normal(size=s).astype(np.float32) / 2 for s in [(3, 150, 4), (5, 6, 4), (5, 6, 4), (5, 4, 6)]
    ]

    def results(apply):
        def total(sizes, x, *weights):
            return (apply(spec, x, sizes, *weights) ** 2).sum()

        each = jax.vmap(jax.value_and_grad(total, (1, 2, 3, 4)), (0, 0, None, None, None))
        return dict(enumerate(jax.tree.leaves(jax.jit(each)(SIZES, *arrays))))

    support.assert_trees_close(results(experts.in_groups), results(experts.in_blocks), 1e-4)
