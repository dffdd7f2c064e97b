"""The compiled decoding loop, which drafts from the source text and verifies exactly.

A step feeds each slot its last token and a draft of the next few, and draws a token after every one of them.
Draws are kept for as long as the draft foretold them, and so is the first that it did not. A draw's random
key is made from the seed, the prompt's index, the sample's index and the position. So a draft, like the rest
of the batch, decides how soon a token comes and, rounding aside, never which.

Shapes: B slots, T tokens a slot a step, S tokens that a slot can hold, V vocabulary.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import PartitionSpec

from anon_jax.inference.sampling import Sampling, categorical, greedy, tempered, truncate
from anon_jax.models import sharding
from anon_jax.models.cache import Cache, accept, overwrite
from anon_jax.models.model import Model
from anon_jax.tokens.chat import Tokens

MOST_BANNED = 128  # Tokens, for one prompt.
_CONTEXT = 8  # Tokens compared to find the place being copied.


class Slots(NamedTuple):
    """One sequence a slot. All but its last token are in the cache."""

    tokens: Any  # [B, S] the prompt, then the reply
    log_probs: Any  # [B, S]
    length: Any  # [B]
    end: Any  # [B] the length at which it stops
    passes: Any  # [B] the steps that it has taken
    stream: Any  # [B, 2] the prompt's index and the sample's
    banned: Any = None  # [B, MOST_BANNED] tokens that may not be drawn, then -1

    @classmethod
    def idle(cls, slots: int, capacity: int, bans: bool = False) -> "Slots":
        return cls(
            tokens=np.zeros((slots, capacity), np.int32),
            log_probs=np.zeros((slots, capacity), np.float32),
            length=np.ones(slots, np.int32),
            end=np.ones(slots, np.int32),
            passes=np.zeros(slots, np.int32),
            stream=np.zeros((slots, 2), np.int32),
            banned=np.full((slots, MOST_BANNED), -1, np.int32) if bans else None,
        )

    @property
    def active(self) -> Any:
        return self.length < self.end

    def most_active(self, replicas: int) -> Any:
        """How many slots are active in the busiest replica."""
        return self.active.reshape(replicas, -1).sum(1).max()


def draft(tokens_S: jax.Array, length: jax.Array, count: int) -> jax.Array:
    """The tokens that followed the earlier place most like the present one.

    A match k tokens back counts 2^-k. A mismatch does not end the comparison, so the copy is picked up again
    straight after a replaced word.
    """
    index, back = jnp.arange(len(tokens_S)), jnp.arange(1, _CONTEXT + 1)[:, None]
    same = (tokens_S[index - back] == tokens_S[length - back]) & (index >= back) & (index < length)
    return tokens_S[(same * 0.5**back).sum(0).argmax() + jnp.arange(count)]


def _draw(
    sampling: Sampling,
    key: jax.Array,
    logits_BTV: jax.Array,
    allowed_B1V: jax.Array | None,
    stream_B2: jax.Array,
    positions_BT: jax.Array,
) -> tuple[jax.Array, jax.Array]:
    """A token after each position, and its log-probability before bans and truncation."""

    def one(log_probs: jax.Array, stream: jax.Array, position: jax.Array) -> jax.Array:
        if sampling.temperature == 0:
            return greedy(log_probs)
        own = functools.reduce(jax.random.fold_in, (stream[0], stream[1], position), key)
        weights = jnp.exp(truncate(log_probs, sampling))
        return categorical(weights, jax.random.uniform(own, (2,)))

    choices = log_probs = tempered(logits_BTV, sampling)
    if allowed_B1V is not None:
        choices = jax.nn.log_softmax(jnp.where(allowed_B1V, log_probs, -jnp.inf))
    drawn = jax.vmap(jax.vmap(one, (0, None, 0)))(choices, stream_B2, positions_BT)
    return drawn, jnp.take_along_axis(log_probs, drawn[..., None], -1)[..., 0]


@functools.partial(jax.jit, static_argnames=("sampling", "stop_ids", "width"), donate_argnames="cache")
def decode(
    model: Model,
    cache: Cache,
    slots: Slots,
    key: jax.Array,
    busy: jax.Array,
    sampling: Sampling,
    stop_ids: Tokens,
    width: int,
) -> tuple[Cache, Slots]:
    """Steps while a replica has more than `busy` active slots, and every slot has room."""
    decoder = model.decoder()
    index, offset = jnp.arange(slots.tokens.shape[1]), jnp.arange(width)
    allowed = None
    if slots.banned is not None:
        every = jnp.ones(model.spec.arch.vocab + 1, bool)  # The last place takes the padding.
        allowed = jax.vmap(lambda banned: every.at[banned].set(False))(slots.banned)[:, None, :-1]

    # Each replica draws for its own slots. For top-k, the compiler would gather the logits of all.
    own = PartitionSpec(sharding.RULES["batch"])
    draw = jax.shard_map(
        functools.partial(_draw, sampling),
        mesh=model.spec.mesh,
        in_specs=(PartitionSpec(), own, own, own, own),
        out_specs=own,
        check_vma=False,
    )

    def step(state: tuple[Cache, Slots]) -> tuple[Cache, Slots]:
        cache, slots = state
        last = slots.length - 1
        drafts = jax.vmap(draft, (0, 0, None))(slots.tokens, slots.length, width - 1)
        inputs = jnp.concatenate([jnp.take_along_axis(slots.tokens, last[:, None], 1), drafts], 1)
        positions = last[:, None] + offset
        hidden, updates = decoder(inputs, positions, index <= positions[..., None], cache, last)
        drawn, chosen = draw(key, decoder.logits(hidden), allowed, slots.stream, positions)

        stops = jnp.isin(drawn, jnp.array(stop_ids, int))
        foretold = (drawn[:, :-1] == drafts) & ~stops[:, :-1]
        count = jnp.minimum(1 + jnp.cumprod(foretold, 1).sum(1), slots.end - slots.length)
        stopped = (stops & (offset < count[:, None])).any(1)
        slots = slots._replace(
            tokens=overwrite(slots.tokens, drawn, slots.length, axis=1),
            log_probs=overwrite(slots.log_probs, chosen, slots.length, axis=1),
            length=slots.length + count,
            end=jnp.where(stopped, slots.length + count, slots.end),
            passes=slots.passes + slots.active,
        )
        return [accept(model.spec, old, new, count) for old, new in zip(cache, updates, strict=True)], slots

    def goes_on(state: tuple[Cache, Slots]) -> jax.Array:
        _, slots = state
        most = slots.most_active(sharding.ways(model.spec.mesh, "batch"))
        return (most > busy) & (slots.length.max() + width <= len(index))

    return jax.lax.while_loop(goes_on, step, (cache, slots))
