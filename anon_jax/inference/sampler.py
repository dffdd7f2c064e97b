"""Samples many prompts through a few decoding lanes, refilling each lane as its sequence ends.

Prompts are computed on packed rows, where a shared instruction and a group's prompt stand once, and each
sequence's keys are copied from there into its lane. The host is needed only to refill, and to resize.
"""

import collections
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from anon_jax.errors import require
from anon_jax.inference import decoding, scorer
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling
from anon_jax.models import cache, sharding
from anon_jax.models.model import Model
from anon_jax.runtime import hosts, preemption
from anon_jax.tokens import packing
from anon_jax.tokens.chat import Tokens

_FEWEST_SLOTS = 128
_FIRST_TOKENS = 48  # The room for a reply that a new cache has.
_REFILL_SHARE = 8  # The loop returns to the host once one lane in this many has finished.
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
    key, results = jax.random.key(seed), {}
    mesh, room = model.spec.mesh, batching.draft + 1
    needs = [len(prompt) + limit + room for prompt, limit in zip(prompts, limits, strict=True)]
    most, _ = batching.lanes(len(prompts) * samples, _FEWEST_SLOTS, mesh)
    for slots, wave in _waves(needs, few=2 * most):
        lanes, width = batching.lanes(len(wave) * samples, slots, mesh)
        # A step reads all slots, and most replies end far short of their limit, so the cache starts small.
        longest = max(len(prompts[i]) + min(limits[i], _FIRST_TOKENS) for i in wave)
        pool = _Pool(model, prompts, limits, banned, lanes, slots_for(longest + room))
        jobs, waiting = _prefill(model, prompts, wave, samples, batching, lanes), len(wave) * samples
        # Long sequences end unevenly enough to pay for one more program, with half the lanes.
        half, half_width = batching.lanes(lanes // 2, slots, mesh)
        half = half if slots > 2 * _FEWEST_SLOTS and 2 < half < lanes else 0
        while waiting or pool.lanes.active.any():
            preemption.check()
            waiting -= pool.admit(jobs)
            if not waiting and pool.lanes.active.sum() <= half:
                lanes, width, half = half, half_width, 0
            pool.resize(lanes, room)
            for index, number, drawn in pool.run(
                key, lanes - pool.refill if waiting else half, sampling, stop_ids, width
            ):
                results[index, number] = drawn
                progress(1)
        del pool, jobs  # Frees the cache before the next is made.
    return [[results[index, number] for number in range(samples)] for index in range(len(prompts))]


def slots_for(tokens: int) -> int:
    return packing.bucket(tokens, _FEWEST_SLOTS)


def _waves(needs: Sequence[int], few: int) -> Iterator[tuple[int, list[int]]]:
    """Groups the prompts by the slots that their lanes need, so that one long prompt does not slow them all.

    The longest go first, so that lanes end together. A wave ends with idle lanes, so it takes in somewhat
    shorter prompts while it has few or would leave few.
    """
    order = collections.deque(sorted(range(len(needs)), key=lambda index: -needs[index]))
    while order:
        slots, wave = slots_for(needs[order[0]]), [order.popleft()]
        while order:
            if slots_for(needs[order[0]]) < (slots // 4 if min(len(wave), len(order)) < few else slots):
                break
            wave.append(order.popleft())
        yield slots, wave


def _prefill(
    model: Model, prompts: Sequence[Tokens], wave: list[int], samples: int, batching: Batching, lanes: int
) -> Iterator[_Job]:
    """Computes a microbatch of prompts only when a lane wants one of them."""
    size = max(_PACKED_TOGETHER, 2 * lanes)
    for start in range(0, len(wave), size):
        chosen = wave[start : start + size]
        microbatches = batching.pack([[packing.Example(prompts[i], ())] for i in chosen], model.spec.mesh)
        for packed in sorted(microbatches, key=lambda p: min(place.example for place in p.places)):
            keys = _key_values(model, sharding.shard_batch(packed.rows, model.spec.mesh))
            for place in packed.places:
                yield from (_Job(chosen[place.example], number, keys, place) for number in range(samples))


class _Pool:
    """The lanes, with their cache on the devices and their tokens on the host."""

    def __init__(
        self,
        model: Model,
        prompts: Sequence[Tokens],
        limits: Sequence[int],
        banned: Sequence[Tokens],
        lanes: int,
        slots: int,
    ):
        self._model, self._prompts, self._limits, self._banned = model, prompts, limits, banned
        self._cache = _empty_cache(model.spec, lanes, slots)
        self.refill = max(1, lanes // _REFILL_SHARE)
        self.lanes = decoding.Lanes.idle(lanes, slots, bool(banned))

    def admit(self, jobs: Iterator[_Job]) -> int:
        """Starts a job in each free lane, and returns how many it started."""
        count, pairs = 0, zip(np.flatnonzero(~self.lanes.active).tolist(), jobs, strict=False)
        for _, together in itertools.groupby(pairs, lambda pair: id(pair[1].keys)):
            while chunk := list(itertools.islice(together, self.refill)):
                self._start(chunk)
                count += len(chunk)
        return count

    def _start(self, chunk: list[tuple[int, _Job]]) -> None:
        lanes, (size, slots) = self.lanes, self.lanes.tokens.shape
        where, (rows, counts) = np.full(self.refill, size), np.zeros((2, self.refill), int)
        nodes = np.zeros((self.refill, slots), int)
        for i, (lane, job) in enumerate(chunk):
            prompt = self._prompts[job.prompt]
            lanes.tokens[lane, : len(prompt)], lanes.stream[lane] = prompt, (job.prompt, job.sample)
            lanes.length[lane], lanes.end[lane] = len(prompt), len(prompt) + self._limits[job.prompt]
            lanes.passes[lane] = 0
            if self._banned:
                banned = self._banned[job.prompt][: decoding.MOST_BANNED]
                lanes.banned[lane] = (*banned, *[-1] * (decoding.MOST_BANNED - len(banned)))
            where[i], rows[i], counts[i] = lane, job.place.row, len(prompt) - 1
            nodes[i, : counts[i]] = job.place.nodes
        self._cache = [
            _paced(_fill(self._model.spec, entry, packed, where, rows, nodes, counts))
            for entry, packed in zip(self._cache, job.keys, strict=True)
        ]

    def resize(self, size: int, room: int) -> None:
        """Drops idle lanes beyond `size`, and doubles the slots if a lane has less than `room` left."""
        lanes, (had, slots) = self.lanes, self.lanes.tokens.shape
        idle = ~lanes.active
        lanes.length[idle] = lanes.end[idle] = 1
        more = max(0, slots_for(int(lanes.length.max()) + room) - slots)
        if more or size < had:
            kept = np.argsort(idle, kind="stable")[:size]
            lanes = jax.tree.map(lambda x: x[kept], lanes)
            tokens, log_probs = (np.pad(x, [(0, 0), (0, more)]) for x in (lanes.tokens, lanes.log_probs))
            self.lanes = lanes._replace(tokens=tokens, log_probs=log_probs)
            for layer, entry in enumerate(self._cache):  # One at a time, so that no second cache is held.
                self._cache[layer] = _paced(_resize(self._model.spec, slots + more, entry, kept))

    def run(
        self, key: jax.Array, busy: int, sampling: Sampling, stop_ids: Tokens, width: int
    ) -> Iterator[tuple[int, int, Sample]]:
        """Decodes until at most `busy` lanes are active. Yields each ended sample after its two indices."""
        model, was_active = self._model, self.lanes.active
        lanes = sharding.shard_batch(self.lanes, model.spec.mesh)
        self._cache, lanes = decoding.decode(model, self._cache, lanes, key, busy, sampling, stop_ids, width)
        self.lanes = lanes = jax.tree.map(np.array, hosts.fetch(lanes))
        for lane in np.flatnonzero(was_active & ~lanes.active):
            index, number = lanes.stream[lane].tolist()
            reply = slice(len(self._prompts[index]), lanes.length[lane])
            tokens, log_probs = tuple(lanes.tokens[lane, reply].tolist()), lanes.log_probs[lane, reply].copy()
            require(
                np.isfinite(log_probs).all(), "the model gives non-finite logits; its weights may be damaged"
            )
            yield index, number, Sample(tokens, log_probs, tokens[-1] in stop_ids, int(lanes.passes[lane]))


@jax.jit
def _key_values(model: Model, rows: packing.Rows) -> list[cache.Update]:
    return scorer.run_rows(model.decoder(), rows)[1]


def _paced(entry: cache.Entry) -> cache.Entry:
    """CPU devices share their threads, and can deadlock if every layer's program is queued at once."""
    return jax.block_until_ready(entry) if jax.default_backend() == "cpu" else entry
