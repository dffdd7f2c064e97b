"""The gated delta net, a recurrent layer that takes the place of attention.

Each head keeps a matrix S. A token decays it, corrects what it recalls for the token's key, and reads it:

    u_t = beta_t (v_t - exp(g_t) S^T k_t),    S <- exp(g_t) S + k_t u_t^T,    o_t = S^T q_t

Unrolled, S is the sum over the token's ancestors j of exp(G_t - G_j) k_j u_j^T, where G sums g along the
path. So the u of a chunk solve a triangular system, which the ancestor mask extends to a prefix tree.

Shapes: B rows, T tokens, H heads, K key size, V value size, C channels, W the convolution's tokens.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx

from anon_jax.models import layers
from anon_jax.models.architecture import DeltaShape
from anon_jax.models.sharding import constrain
from anon_jax.models.spec import Spec

CHUNK = 64


class State(NamedTuple):
    matrix: jax.Array  # [B, H, K, V]
    recent: jax.Array  # [B, W - 1, C] the convolution's last inputs


class Trace(NamedTuple):
    """What each token would add to a state. Drafts and branches are why it is not added at once."""

    k: jax.Array  # [B, T, H, K]
    u: jax.Array  # [B, T, H, V]
    g: jax.Array  # [B, T, H]
    inputs: jax.Array  # [B, T, C]


def empty(shape: DeltaShape, rows: int, dtype: str) -> State:
    matrix = jnp.zeros((rows, shape.heads, shape.key_dim, shape.value_dim))
    return State(matrix, jnp.zeros((rows, shape.kernel - 1, shape.channels), dtype))


def advance(state: State, trace: Trace, count_B: jax.Array) -> State:
    """The state after the first `count` tokens of each row, which follow one another."""
    taken = (jnp.arange(trace.g.shape[1]) < count_B[:, None])[..., None]
    g = jnp.where(taken, trace.g, 0.0)
    since = jax.lax.cumsum(g, 1, reverse=True) - g
    added = _product("bthk,bthv->bhkv", trace.k * (taken * jnp.exp(since))[..., None], trace.u)
    last = count_B[:, None] + jnp.arange(state.recent.shape[1])
    recent = jnp.take_along_axis(jnp.concatenate([state.recent, trace.inputs], 1), last[..., None], 1)
    return State(jnp.exp(g.sum(1))[..., None, None] * state.matrix + added, recent)


def delta_rule(
    q_BHTK: jax.Array,
    k_BHTK: jax.Array,
    v_BHTV: jax.Array,
    g_BHT: jax.Array,
    beta_BHT: jax.Array,
    ancestors_BTT: jax.Array,
    start_BHKV: jax.Array | None = None,
) -> tuple[jax.Array, jax.Array]:
    """Returns o and u. In a tree no one state precedes a chunk, so earlier chunks reach it by their keys."""
    # G grows into the thousands. Its coarse part sums exactly in float32, so that differences stay precise.
    coarse = jax.lax.stop_gradient(jnp.round(g_BHT * 8) / 8)
    high, low = (_product("bhj,btj->bht", x, ancestors_BTT.astype(x.dtype)) for x in (coarse, g_BHT - coarse))
    out = jnp.zeros_like(v_BHTV)
    if start_BHKV is not None:
        kept = jnp.exp(high + low)[..., None]
        v_BHTV -= kept * _product("bhtk,bhkv->bhtv", k_BHTK, start_BHKV)
        out = kept * _product("bhtk,bhkv->bhtv", q_BHTK, start_BHKV)

    length = q_BHTK.shape[2]
    size, u, read = max(CHUNK, length // 8), v_BHTV[:, :, :0], []
    for start in range(0, length, size):
        t, j = slice(start, start + size), slice(start + size)
        gap = (high[..., t, None] - high[..., None, j]) + (low[..., t, None] - low[..., None, j])
        decay = jnp.exp(jnp.where(ancestors_BTT[:, None, t, j], gap, -jnp.inf))
        beta = beta_BHT[..., t, None]
        recalls = beta * decay * _product("bhtk,bhjk->bhtj", k_BHTK[:, :, t], k_BHTK[:, :, j])
        wanted = beta * v_BHTV[:, :, t] - _product("bhtj,bhjv->bhtv", recalls[..., :start], u)
        solved = jax.lax.linalg.triangular_solve(
            recalls[..., start:], wanted, left_side=True, lower=True, unit_diagonal=True
        )
        u = jnp.concatenate([u, solved], 2)
        reads = decay * _product("bhtk,bhjk->bhtj", q_BHTK[:, :, t], k_BHTK[:, :, j])
        read.append(_product("bhtj,bhjv->bhtv", reads, u))
    return out + jnp.concatenate(read, 2), u


class Convolution(nnx.Module):
    """Mixes each channel over a token and its nearest ancestors."""

    def __init__(self, shape: DeltaShape):
        self.weight = layers.weight((shape.channels, 1, shape.kernel), ("mlp", shape.channels), None, None)

    def __call__(self, x_BTC: jax.Array, recent: jax.Array, ancestors_BTT: jax.Array) -> jax.Array:
        (B, T, _), past = x_BTC.shape, recent.shape[1]
        node = jnp.arange(T)
        parent = jnp.where(ancestors_BTT & (node < node[:, None]), node, -1).max(-1) + past
        parent = jnp.concatenate([jnp.tile(jnp.arange(past) - 1, (B, 1)), parent], 1)
        inputs, at = jnp.concatenate([recent, x_BTC], 1), jnp.tile(node + past, (B, 1))
        taps = self.weight[...][:, 0].astype(jnp.float32)
        total = x_BTC * taps[:, -1]
        for tap in reversed(range(past)):
            at = jnp.take_along_axis(parent, at, 1)
            total += jnp.take_along_axis(inputs, at[..., None], 1) * taps[:, tap]
        return total


class DeltaNet(nnx.Module):
    def __init__(self, spec: Spec, shape: DeltaShape):
        self.spec, self.shape = spec, shape
        heads = (shape.heads, ("heads", shape.heads))
        values = (shape.heads * shape.value_dim, heads[1])
        self.in_proj_qkv = spec.linear("in_proj_qkv", (shape.channels, ("mlp", shape.channels)), spec.width)
        self.in_proj_z = spec.linear("in_proj_z", values, spec.width)
        self.in_proj_a = spec.linear("in_proj_a", heads, spec.width)
        self.in_proj_b = spec.linear("in_proj_b", heads, spec.width)
        self.conv1d = Convolution(shape)
        self.dt_bias = layers.weight((shape.heads,), None)
        self.A_log = layers.weight((shape.heads,), None)
        self.norm = layers.RMSNorm(shape.value_dim, spec.arch.norm_eps)
        self.out_proj = spec.linear("out_proj", spec.width, values)

    def __call__(self, x: jax.Array, visible_BTS: jax.Array, state: State | None) -> tuple[jax.Array, Trace]:
        """Tokens that continue a state follow one another, so they need no mask."""
        (B, T, _), shape, spec = x.shape, self.shape, self.spec
        ancestors = visible_BTS if state is None else jnp.tile(jnp.tri(T, dtype=bool), (B, 1, 1))
        inputs = self.in_proj_qkv(x).astype(spec.dtype)
        mixed = jax.nn.silu(self.conv1d(inputs, (state or empty(shape, B, spec.dtype)).recent, ancestors))
        keys = shape.key_heads * shape.key_dim
        q, k, v = jnp.split(mixed, [keys, 2 * keys], -1)

        def unit(y: jax.Array) -> jax.Array:
            y = y.reshape(B, T, shape.key_heads, -1).repeat(shape.heads // shape.key_heads, 2)
            return y * jax.lax.rsqrt((y * y).sum(-1, keepdims=True) + 1e-6)

        q, k, v = unit(q) * shape.key_dim**-0.5, unit(k), v.reshape(B, T, shape.heads, -1)
        rate = jnp.exp(self.A_log[...].astype(jnp.float32))
        g = -rate * jax.nn.softplus(self.in_proj_a(x) + self.dt_bias[...])
        beta = jax.nn.sigmoid(self.in_proj_b(x))
        q_, k_, v_, g_, beta_ = (
            constrain(y.swapaxes(1, 2), spec.mesh, "batch", "heads") for y in (q, k, v, g, beta)
        )
        o, u = delta_rule(q_, k_, v_, g_, beta_, ancestors, state.matrix if state else None)
        gated = self.norm(o.swapaxes(1, 2)).reshape(B, T, -1) * jax.nn.silu(self.in_proj_z(x))
        return self.out_proj(gated), Trace(k, u.swapaxes(1, 2), g, inputs)


def _product(spec: str, a: jax.Array, b: jax.Array) -> jax.Array:
    """In float32 whatever the model's type, because a recurrence compounds rounding."""
    return layers.product(spec, a, b, "float32")
