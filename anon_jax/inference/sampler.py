"""Samples many prompts through a few decode slots, refilling each slot as its sequence ends.

Prompts are computed on packed rows, where a shared instruction and a group's prompt stand once, and each
sequence's keys are copied from there into its slot. The host is needed only to refill, and to resize.
"""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from anon_jax.errors import require
from anon_jax.inference import decoding, resharding, scorer
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling
from anon_jax.models import cache, sharding
from anon_jax.models.model import Model
from anon_jax.runtime import hosts, preemption
from anon_jax.tokens import packing
from anon_jax.tokens.chat import Tokens

_MIN_CAPACITY = 128
_FIRST_TOKENS = 48  # The room for a reply that a new cache has.
_REFILL_SHARE = 8  # The loop returns to the host once one slot in this many has finished.
_SHORT_ROW = 64  # Tokens. A lone sentence would otherwise wait mostly for padding.
_PACKED_TOGETHER = 64  # Prompts, at least. Packing many at once fills rows better, and takes quadratic time.

_empty_cache = jax.jit(cache.empty, static_argnums=(0, 1, 2))
_fill = jax.jit(cache.fill, static_argnums=0, donate_argnums=1)
_resize = jax.jit(cache.resize, static_argnums=(0, 1))


class Sample(NamedTuple):
    tokens: Tokens  # With the stop token, if one was drawn.
    log_probs: np.ndarray  # At the sampling temperature, before bans, top-k and top-p.
    finished: bool  # False if cut off by the token limit.
    passes: int  # Fewer than its tokens, where drafts were right.


class _Job(NamedTuple):
    """A sequence to draw, and where its prompt's keys lie."""

    prompt: int
    sample: int
    keys: list[cache.Update]
    place: packing.Place


def sample(
    model: Model,
    prompts: Sequence[Tokens],
    limits: Sequence[int],
    sampling: Sampling,
    stop_ids: Tokens,
    batching: Batching,
    samples: int = 1,
    seed: int = 0,
    progress: Callable[[int], object] = lambda count: None,
    banned: Sequence[Tokens] = (),
) -> list[list[Sample]]:
    """Draws `samples` continuations of each prompt, each of at most that prompt's limit.

    `banned` is empty, or has the tokens that each prompt's continuations may not hold.
    """
    model = resharding.for_sampling(model, batching)
    key, results = jax.random.key(seed), {}
    mesh, room = model.spec.mesh, batching.draft + 1
    needs = [len(prompt) + limit + room for prompt, limit in zip(prompts, limits, strict=True)]
    most, _ = batching.slots(len(prompts) * samples, _MIN_CAPACITY, mesh)
    for capacity, wave in _waves(needs, few=2 * most):
        slots, width = batching.slots(len(wave) * samples, capacity, mesh)
        # A step reads the whole cache, and most replies end far short of their limit, so it starts small.
        longest = max(len(prompts[i]) + min(limits[i], _FIRST_TOKENS) for i in wave)
        pool = _Pool(model, prompts, limits, banned, slots, capacity_for(longest + room))
        jobs, waiting = _prefill(model, prompts, wave, samples, batching, slots), len(wave) * samples
        # Long sequences end unevenly enough to pay for one more program, with half the slots.
        half, half_width = batching.slots(slots // 2, capacity, mesh)
        half = half if capacity > 2 * _MIN_CAPACITY and 2 < half < slots else 0
        while waiting or pool.slots.active.any():
            preemption.check()
            waiting -= pool.admit(jobs)
            if not waiting and pool.slots.active.sum() <= half:
                slots, width, half = half, half_width, 0
            pool.resize(slots, room)
            for index, number, drawn in pool.run(
                key, slots - pool.refill if waiting else half, sampling, stop_ids, width
            ):
                results[index, number] = drawn
                progress(1)
        del pool, jobs  # Frees the cache before the next is made.
    return [[results[index, number] for number in range(samples)] for index in range(len(prompts))]


def capacity_for(tokens: int) -> int:
    return packing.bucket(tokens, _MIN_CAPACITY)


def _waves(needs: Sequence[int], few: int) -> Iterator[tuple[int, list[int]]]:
    """Groups the prompts by the capacity that their slots need, so that one long prompt does not slow all.

    The longest go first, so that slots end together. A wave ends with idle slots, so it takes in somewhat
    shorter prompts while it has few or would leave few.
    """
    order = collections.deque(sorted(range(len(needs)), key=lambda index: -needs[index]))
    while order:
        capacity, wave = capacity_for(needs[order[0]]), [order.popleft()]
        while order:
            if capacity_for(needs[order[0]]) < (
                capacity // 4 if min(len(wave), len(order)) < few else capacity
            ):
                break
            wave.append(order.popleft())
        yield capacity, wave


def _prefill(
    model: Model, prompts: Sequence[Tokens], wave: list[int], samples: int, batching: Batching, slots: int
) -> Iterator[_Job]:
    """Computes a microbatch of prompts only when a slot wants one of them."""
    size = max(_PACKED_TOGETHER, 2 * slots)
    if not batching.row_length and len(prompts) == 1 and len(prompts[0]) <= _SHORT_ROW:
        batching = dataclasses.replace(batching, row_length=_SHORT_ROW * 2)  # Half a row is the shortest.
    for start in range(0, len(wave), size):
        chosen = wave[start : start + size]
        microbatches = batching.pack([[packing.Example(prompts[i], ())] for i in chosen], model.spec.mesh)
        for packed in sorted(microbatches, key=lambda p: min(place.example for place in p.places)):
            keys = _key_values(model, sharding.shard_batch(packed.rows, model.spec.mesh))
            for place in packed.places:
                yield from (_Job(chosen[place.example], number, keys, place) for number in range(samples))


class _Pool:
    """The slots, with their cache on the devices and their tokens on the host."""

    def __init__(
        self,
        model: Model,
        prompts: Sequence[Tokens],
        limits: Sequence[int],
        banned: Sequence[Tokens],
        slots: int,
        capacity: int,
    ):
        self._model, self._prompts, self._limits, self._banned = model, prompts, limits, banned
        self._cache = _empty_cache(model.spec, slots, capacity)
        self.refill = max(1, slots // _REFILL_SHARE)
        self.slots = decoding.Slots.idle(slots, capacity, bool(banned))

    def admit(self, jobs: Iterator[_Job]) -> int:
        """Starts a job in each free slot, and returns how many it started."""
        count, pairs = 0, zip(np.flatnonzero(~self.slots.active).tolist(), jobs, strict=False)
        for _, together in itertools.groupby(pairs, lambda pair: id(pair[1].keys)):
            while chunk := list(itertools.islice(together, self.refill)):
                self._start(chunk)
                count += len(chunk)
        return count

    def _start(self, chunk: list[tuple[int, _Job]]) -> None:
        slots, (size, capacity) = self.slots, self.slots.tokens.shape
        where, (rows, counts) = np.full(self.refill, size), np.zeros((2, self.refill), int)
        nodes = np.zeros((self.refill, capacity), int)
        for i, (slot, job) in enumerate(chunk):
            prompt = self._prompts[job.prompt]
            slots.tokens[slot, : len(prompt)], slots.stream[slot] = prompt, (job.prompt, job.sample)
            slots.length[slot], slots.end[slot] = len(prompt), len(prompt) + self._limits[job.prompt]
            slots.passes[slot] = 0
            if self._banned:
                banned = self._banned[job.prompt][: decoding.MOST_BANNED]
                slots.banned[slot] = (*banned, *[-1] * (decoding.MOST_BANNED - len(banned)))
            where[i], rows[i], counts[i] = slot, job.place.row, len(prompt) - 1
            nodes[i, : counts[i]] = job.place.nodes
        self._cache = [
            _paced(_fill(self._model.spec, entry, packed, where, rows, nodes, counts))
            for entry, packed in zip(self._cache, job.keys, strict=True)
        ]

    def resize(self, size: int, room: int) -> None:
        """Drops idle slots beyond `size`, and doubles the capacity if a slot has less than `room` left."""
        slots, (had, capacity) = self.slots, self.slots.tokens.shape
        idle = ~slots.active
        slots.length[idle] = slots.end[idle] = 1
        more = max(0, capacity_for(int(slots.length.max()) + room) - capacity)
        if more or size < had:
            kept = np.argsort(idle, kind="stable")[:size]
            slots = jax.tree.map(lambda x: x[kept], slots)
            tokens, log_probs = (np.pad(x, [(0, 0), (0, more)]) for x in (slots.tokens, slots.log_probs))
            self.slots = slots._replace(tokens=tokens, log_probs=log_probs)
            for layer, entry in enumerate(self._cache):  # One at a time, so that no second cache is held.
                self._cache[layer] = _paced(_resize(self._model.spec, capacity + more, entry, kept))

    def run(
        self, key: jax.Array, busy: int, sampling: Sampling, stop_ids: Tokens, width: int
    ) -> Iterator[tuple[int, int, Sample]]:
        """Decodes until at most `busy` slots are active. Yields each ended sample after its two indices."""
        model, was_active = self._model, self.slots.active
        slots = sharding.shard_batch(self.slots, model.spec.mesh)
        self._cache, slots = decoding.decode(model, self._cache, slots, key, busy, sampling, stop_ids, width)
        self.slots = slots = jax.tree.map(np.array, hosts.fetch(slots))
        for slot in np.flatnonzero(was_active & ~slots.active):
            index, number = slots.stream[slot].tolist()
            reply = slice(len(self._prompts[index]), slots.length[slot])
            tokens, log_probs = tuple(slots.tokens[slot, reply].tolist()), slots.log_probs[slot, reply].copy()
            require(
                np.isfinite(log_probs).all(), "the model gives non-finite logits; its weights may be damaged"
            )
            yield index, number, Sample(tokens, log_probs, tokens[-1] in stop_ids, int(slots.passes[slot]))


@jax.jit
def _key_values(model: Model, rows: packing.Rows) -> list[cache.Update]:
    return scorer.run_rows(model.decoder(), rows)[1]


def _paced(entry: cache.Entry) -> cache.Entry:
    """CPU devices share their threads, and can deadlock if every layer's program is queued at once."""
    return jax.block_until_ready(entry) if jax.default_backend() == "cpu" else entry
