"""Samples many prompts through a few decode slots, refilling each slot as its sequence ends.

Prompts are computed on packed rows, where a shared instruction and a group's prompt stand once, and each
sequence's keys are copied from there into its slot. The host is needed only to refill, and to resize.
Each replica computes the prompts for its own slots, so keys never move between devices.
"""

import collections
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
_REFILL_SHARE = 8  # The loop returns to the host once each replica has one slot in this many free.
_TRIAL = 128  # Steps, summed over the slots, before drafts are judged.
_PACKED_TOGETHER = 64  # Prompts, at least. Packing many at once fills rows better, and takes quadratic time.
_MOST_READY = 2  # Microbatches whose keys are held for replicas that lag. The others then wait.

_empty_cache = jax.jit(cache.empty, static_argnums=(0, 1, 2))


class Sample(NamedTuple):
    tokens: Tokens  # With the stop token, if one was drawn.
    log_probs: np.ndarray  # At the sampling temperature, before bans, top-k and top-p.
    finished: bool  # False if cut off by the token limit.
    passes: int  # Fewer than its tokens, where drafts were right.


class _Job(NamedTuple):
    """A sequence to draw, and where its prompt's keys lie."""

    prompt: int
    sample: int
    place: packing.Place


class _Prefilled(NamedTuple):
    """A microbatch of computed prompts."""

    keys: list[cache.Update]
    jobs: list[collections.deque[_Job]]  # Each replica's, that have not begun.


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
    replicas = sharding.ways(mesh, "batch")
    needs = [len(prompt) + limit + room for prompt, limit in zip(prompts, limits, strict=True)]
    most, _ = batching.slots(len(prompts) * samples, _MIN_CAPACITY, mesh)
    for capacity, wave in _waves(needs, few=2 * most):
        slots, width = batching.slots(len(wave) * samples, capacity, mesh)
        # A step reads the whole cache, and most replies end far short of their limit, so it starts small.
        longest = max(len(prompts[i]) + min(limits[i], _FIRST_TOKENS) for i in wave)
        pool = _Pool(model, prompts, limits, banned, slots, capacity_for(longest + room))
        coming, waiting = _prefill(model, prompts, wave, samples, batching, slots), len(wave) * samples
        # Long sequences end unevenly enough to pay for one more program, with half the slots.
        half, half_width = batching.slots(slots // 2, capacity, mesh)
        half = half if capacity > 2 * _MIN_CAPACITY and 2 < half < slots else 0
        while waiting or pool.slots.active.any():
            preemption.check()
            is_tried = waiting and pool.passes >= _TRIAL
            if is_tried and not batching.drafts_pay(pool.drawn / pool.passes, slots, width, mesh):
                width = half_width = 1  # These replies copy too little.
            waiting -= pool.admit(coming)
            if not waiting and pool.slots.most_active(replicas) <= half // replicas:
                slots, width, half = half, half_width, 0
            pool.resize(slots, room)
            busy = slots // replicas - pool.refill if waiting else half // replicas
            for index, number, drawn in pool.run(key, busy, sampling, stop_ids, width):
                results[index, number] = drawn
                progress(1)
        del pool, coming  # Frees the cache before the next is made.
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
) -> Iterator[_Prefilled]:
    """Computes a microbatch of prompts only when a slot wants one of them. Each replica packs its own."""
    mesh, size = model.spec.mesh, max(_PACKED_TOGETHER, 2 * slots)
    length = batching.prompt_length(prompts, mesh)

    def microbatches(share: dict[int, list[int]]) -> Iterator[tuple[packing.Rows, list[_Job]]]:
        chosen = list(share)
        packs = packing.pack([[packing.Example(prompts[i], ())] for i in chosen], length, batching.rows)
        for packed in sorted(packs, key=lambda p: min(place.example for place in p.places)):
            places = {chosen[place.example]: place for place in packed.places}
            yield packed.rows, [_Job(i, number, place) for i, place in places.items() for number in share[i]]

    for start in range(0, len(wave), size):
        shares = _deal(wave[start : start + size], samples, sharding.ways(mesh, "batch"))
        for parts in itertools.zip_longest(*map(microbatches, shares), fillvalue=(None, [])):
            rows = sharding.shard_batch(_stacked([rows for rows, _ in parts]), mesh)
            yield _Prefilled(_key_values(model, rows), [collections.deque(jobs) for _, jobs in parts])


def _deal(prompts: list[int], samples: int, replicas: int) -> list[dict[int, list[int]]]:
    """Each replica's prompts, with the samples that it draws of each.

    All get as many sequences, both long and short. A prompt is computed on as few replicas as that allows.
    """
    order = [prompt for replica in range(replicas) for prompt in prompts[replica::replicas]]
    shares: list[dict[int, list[int]]] = [{} for _ in range(replicas)]
    for i, (prompt, number) in enumerate(itertools.product(order, range(samples))):
        shares[i * replicas // (len(order) * samples)].setdefault(prompt, []).append(number)
    return shares


def _stacked(parts: Sequence[packing.Rows | None]) -> packing.Rows:
    """The replicas' rows, padded to one length and without targets. A replica with none gets padding."""
    count, length = max(part.tokens.shape for part in parts if part)
    tokens, positions, end = np.zeros((3, len(parts) * count, length), np.int32)
    end += np.arange(1, length + 1)  # Padding attends to itself.
    for replica, part in enumerate(parts):
        if part:
            own = np.s_[replica * count : (replica + 1) * count, : part.tokens.shape[1]]
            tokens[own], positions[own], end[own] = part.tokens, part.positions, part.end
    return packing.Rows(tokens, positions, end, None, None, None, None, None)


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
        self._replicas = sharding.ways(model.spec.mesh, "batch")
        self._ready: list[_Prefilled] = []
        self.refill = max(1, slots // self._replicas // _REFILL_SHARE)  # Of a replica's slots.
        self.slots = decoding.Slots.idle(slots, capacity, bool(banned))
        self.drawn = self.passes = 0  # Tokens, and the steps that they took, summed over the slots.

    def admit(self, coming: Iterator[_Prefilled]) -> int:
        """Starts jobs in the free slots, and returns how many it started."""
        before = self.slots.active.sum()
        self._start_ready()
        while not self.slots.active.all() and len(self._ready) < _MOST_READY:
            if (prefilled := next(coming, None)) is None:
                break
            self._ready.append(prefilled)
            self._start_ready()
        return int(self.slots.active.sum() - before)

    def _start_ready(self) -> None:
        for prefilled in self._ready:
            while any(taken := self._take(prefilled)):
                self._start(taken, prefilled.keys)
        self._ready = [prefilled for prefilled in self._ready if any(prefilled.jobs)]

    def _take(self, prefilled: _Prefilled) -> list[dict[int, _Job]]:
        """For each replica, its next few jobs, by the free slot that each will have."""
        idle = ~self.slots.active.reshape(self._replicas, -1)
        return [
            {slot: jobs.popleft() for slot in np.flatnonzero(free)[: min(len(jobs), self.refill)].tolist()}
            for free, jobs in zip(idle, prefilled.jobs, strict=True)
        ]

    def _start(self, taken: list[dict[int, _Job]], keys: list[cache.Update]) -> None:
        spec, (size, capacity) = self._model.spec, self.slots.tokens.shape
        each, count = size // self._replicas, self.refill * self._replicas
        where, (rows, lengths) = np.full(count, each, np.int32), np.zeros((2, count), np.int32)
        nodes = np.zeros((count, capacity), np.int32)
        for replica, jobs in enumerate(taken):
            for i, (slot, job) in enumerate(jobs.items(), replica * self.refill):
                self._assign(replica * each + slot, job)
                where[i], rows[i], lengths[i] = slot, job.place.row, len(job.place.nodes)
                nodes[i, : lengths[i]] = job.place.nodes
        paths = sharding.shard_batch(cache.Paths(where, rows, nodes, lengths), spec.mesh)
        self._cache = [
            _paced(cache.fill(spec, entry, packed, paths))
            for entry, packed in zip(self._cache, keys, strict=True)
        ]

    def _assign(self, slot: int, job: _Job) -> None:
        slots, prompt = self.slots, self._prompts[job.prompt]
        slots.tokens[slot, : len(prompt)], slots.stream[slot] = prompt, (job.prompt, job.sample)
        slots.length[slot], slots.end[slot] = len(prompt), len(prompt) + self._limits[job.prompt]
        slots.passes[slot] = 0
        if self._banned:
            banned = self._banned[job.prompt][: decoding.MOST_BANNED]
            slots.banned[slot] = (*banned, *[-1] * (decoding.MOST_BANNED - len(banned)))

    def resize(self, size: int, room: int) -> None:
        """Drops idle slots beyond `size`, and doubles the capacity if a slot has less than `room` left."""
        spec, slots, (had, capacity) = self._model.spec, self.slots, self.slots.tokens.shape
        idle = ~slots.active
        slots.length[idle] = slots.end[idle] = 1
        more = max(0, capacity_for(int(slots.length.max()) + room) - capacity)
        if more or size < had:
            order = np.argsort(idle.reshape(self._replicas, -1), kind="stable").astype(np.int32)
            own = order[:, : size // self._replicas]
            kept = own + np.arange(0, had, had // self._replicas)[:, None]
            slots = jax.tree.map(lambda x: x[kept.ravel()], slots)
            tokens, log_probs = (np.pad(x, [(0, 0), (0, more)]) for x in (slots.tokens, slots.log_probs))
            self.slots = slots._replace(tokens=tokens, log_probs=log_probs)
            own = sharding.shard_batch(own.ravel(), spec.mesh)
            for layer, entry in enumerate(self._cache):  # One at a time, so that no second cache is held.
                self._cache[layer] = _paced(cache.resize(spec, capacity + more, entry, own))

    def run(
        self, key: jax.Array, busy: int, sampling: Sampling, stop_ids: Tokens, width: int
    ) -> Iterator[tuple[int, int, Sample]]:
        """Decodes until no replica has over `busy` active slots. Yields each ended sample, indices first."""
        model, before = self._model, self.slots
        slots = sharding.shard_batch(self.slots, model.spec.mesh)
        self._cache, slots = decoding.decode(model, self._cache, slots, key, busy, sampling, stop_ids, width)
        self.slots = slots = jax.tree.map(np.array, hosts.fetch(slots))
        self.drawn += int((slots.length - before.length).sum())
        self.passes += int((slots.passes - before.passes).sum())
        for slot in np.flatnonzero(before.active & ~slots.active):
            index, number = slots.stream[slot].tolist()
            reply = slice(len(self._prompts[index]), slots.length[slot])
            tokens, log_probs = tuple(slots.tokens[slot, reply].tolist()), slots.log_probs[slot, reply].copy()
            require(
                np.isfinite(log_probs).all(), "the model gives non-finite logits; its weights may be damaged"
            )
            yield index, number, Sample(tokens, log_probs, tokens[-1] in stop_ids, int(slots.passes[slot]))


@jax.jit
def _key_values(model: Model, rows: packing.Rows) -> list[cache.Update]:
    return [cache.pin(model.spec, update) for update in scorer.run_rows(model.decoder(), rows)[1]]


def _paced(entry: cache.Entry) -> cache.Entry:
    """CPU devices share their threads, and can deadlock if every layer's program is queued at once."""
    return jax.block_until_ready(entry) if jax.default_backend() == "cpu" else entry
