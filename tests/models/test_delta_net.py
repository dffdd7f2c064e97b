import jax
import numpy as np
import pytest

from anon_jax.inference.scorer import ancestors
from anon_jax.models import delta_net
from anon_jax.tokens.packing import Example, pack
from tests import support

HEADS, KEY, VALUE = 3, 8, 5


def inputs(length, decay):
    rng = np.random.default_rng(0)
    q, k = (
        x / np.linalg.norm(x, axis=-1, keepdims=True) for x in rng.normal(size=(2, 1, HEADS, length, KEY))
    )
    g, beta = rng.uniform(size=(2, 1, HEADS, length))
    g = -np.where(rng.uniform(size=g.shape) < 0.3, decay, 0.05) * g
    return [np.float32(x) for x in (q, k, rng.normal(size=(1, HEADS, length, VALUE)), g, beta)]


def recurrence(q, k, v, g, beta, parents, start):
    """A token at a time, in float64. Each token starts from its parent's state."""
    states, outputs = {-1: start}, []
    for t, parent in enumerate(parents):
        state = np.exp(np.float64(g[0, :, t, None, None])) * states[parent]
        u = beta[0, :, t, None] * (v[0, :, t] - np.einsum("hk,hkv->hv", k[0, :, t], state))
        states[t] = state + np.einsum("hk,hv->hkv", k[0, :, t], u)
        outputs.append(np.einsum("hk,hkv->hv", q[0, :, t], states[t]))
    return np.stack(outputs, 1), states


@pytest.mark.parametrize("decay", [0.05, 300.0])
def test_the_chunked_form_equals_the_recurrence_on_a_forest(decay):
    rng = np.random.default_rng(0)
    prompts = [support.random_tokens(rng, 70) for _ in range(2)]
    examples = [[Example(p[:n], support.random_tokens(rng, 40)) for n in (70, 70, 33)] for p in prompts]
    mask = np.asarray(ancestors(pack(examples, 400)[0].rows))
    parents = [max(np.flatnonzero(row[:t]), default=-1) for t, row in enumerate(mask[0])]
    arrays = inputs(len(parents), decay)
    expected, _ = recurrence(*arrays, parents, np.zeros((HEADS, KEY, VALUE)))
    assert len(parents) > 4 * delta_net.CHUNK
    np.testing.assert_allclose(jax.jit(delta_net.delta_rule)(*arrays, mask)[0][0], expected, atol=1e-5)


@pytest.mark.parametrize("kept", [0, 2, 5])
def test_a_state_takes_only_the_accepted_tokens(kept):
    q, k, v, g, beta = inputs(5, 1.0)
    start = np.float32(np.random.default_rng(1).normal(size=(1, HEADS, KEY, VALUE)))
    expected, states = recurrence(q, k, v, g, beta, range(-1, 4), start[0])
    outputs, u = delta_net.delta_rule(q, k, v, g, beta, np.tri(5, dtype=bool)[None], start)
    np.testing.assert_allclose(outputs[0], expected, atol=1e-5)

    seen = np.arange(8.0).reshape(1, 8, 1)
    trace = delta_net.Trace(*(x.swapaxes(1, 2) for x in (k, u, g)), seen[:, 3:])
    after = delta_net.advance(delta_net.State(start, seen[:, :3]), trace, np.array([kept]))
    np.testing.assert_allclose(after.matrix[0], states[kept - 1], atol=1e-5)
    np.testing.assert_array_equal(after.recent, seen[:, kept : kept + 3])
