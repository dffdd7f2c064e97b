"""Packs examples into fixed-shape rows in which every shared prefix stands once.

A row is a prefix tree of its examples, written depth first. Node j is then an ancestor of node i exactly
when j <= i < end[j], and a node attends to its ancestors alone. So an example sees what it would see
by itself, while an instruction, a GRPO prompt, or a text scored against many answers is computed once,
and collects the gradient of all its branches.

Shapes: R rows, N nodes a row, E = 2 N target entries a row.
"""

import collections
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from anon_jax.tokens.chat import Tokens

# Branches that share a node each have an entry for it, so a row has room for more entries than nodes.
_ENTRIES_PER_NODE = 2
_LOOK_AHEAD = 16  # Groups that may fail to fit before a row is closed.
SHORTEST_APART = 24  # Nodes in the shortest row of `pack_apart`.


class Example(NamedTuple):
    """A prompt of at least one token, and the tokens whose log-probabilities are wanted after it."""

    prompt: Tokens
    target: Tokens

    @property
    def inputs(self) -> Tokens:
        return (self.prompt + self.target)[:-1]


class Rows(NamedTuple):
    """The arrays of one microbatch. Masks come from lengths, never from token ids."""

    tokens: Any  # [R, N]
    positions: Any  # [R, N] depth in the tree
    end: Any  # [R, N] one past a node's last descendant
    predictors: Any  # [R, N] the nodes that predict a target, then -1
    source: Any  # [R, E] an entry's index into `predictors`
    target: Any  # [R, E] an entry's token
    sequence: Any  # [R, E] which of the row's examples an entry belongs to
    mask: Any  # [R, E] true for real entries


class Place(NamedTuple):
    """Where an example lies in its microbatch."""

    example: int  # counted through all groups
    row: int
    nodes: np.ndarray
    entries: slice


@dataclasses.dataclass(frozen=True)
class Packed:
    rows: Rows
    places: list[Place]

    def spread(self, values: Sequence[Any] | np.ndarray) -> np.ndarray:
        """Lays each example's value, a scalar or one per target token, over its entries."""
        out = np.zeros(self.rows.target.shape, np.float32)
        for place in self.places:
            out[place.row, place.entries] = values[place.example]
        return out


def bucket(size: int, smallest: int = 1) -> int:
    """Rounds up to `smallest` times a power of two, so that few shapes are ever compiled."""
    return smallest << max(0, -(-size // smallest) - 1).bit_length()


def pack(groups: Sequence[Sequence[Example]], length: int, rows: int = 1) -> list[Packed]:
    """Packs groups of examples into microbatches of `rows` rows of about `length` nodes.

    A group stays in one row, which is lengthened if it must be. Only a group that would fill more
    than twice the bucket of its longest example is spread over several. Missing rows have zero weight.
    """
    examples = [example for group in groups for example in group]
    counter = itertools.count()
    indexed = [[next(counter) for _ in group] for group in groups if group]
    inputs = [example.inputs for example in examples]

    def size(members: list[int]) -> tuple[int, int]:
        return _size([examples[i] for i in members])

    def split(members: list[int]) -> Iterator[list[int]]:
        limit = max(length, 2 * bucket(max(len(inputs[i]) for i in members)))
        if len(members) == 1 or max(size(members)) <= limit:
            yield members
        else:
            yield from split(members[: len(members) // 2])
            yield from split(members[len(members) // 2 :])

    # First fit, largest first. The prefix common to all examples is paid for once a row.
    common = common_length(min(inputs, default=()), max(inputs, default=()))
    units = sorted(((size(unit), unit) for group in indexed for unit in split(group)), reverse=True)
    bins: list[list[int]] = []
    room = np.zeros((len(units), 2), int)
    for (nodes, entries), unit in units:
        cost = np.array([nodes - common, entries])
        fits = (room[: len(bins)] >= cost).all(axis=1)
        index = int(fits.argmax()) if fits.any() else len(bins)
        if index == len(bins):
            bins.append([])
            room[index] = _row_length(max(nodes, entries, length), length) - np.array([common, 0])
        bins[index] += unit
        room[index] -= cost

    sized = sorted(((max(size(members)), members) for members in bins), reverse=True)
    chunks = (sized[start : start + rows] for start in range(0, len(sized), rows))
    return [
        _lay_out(examples, [members for _, members in chunk], rows, _row_length(chunk[0][0], length))
        for chunk in chunks
    ]


def by_prefix(groups: Sequence[Sequence[Example]], length: int) -> list[list[Example]]:
    """Merges groups that begin alike, until each fills a row.

    `pack` counts only on the prefix that a whole batch shares, and so underfills rows of several prompts.
    """
    ordered = sorted(filter(None, groups), key=lambda group: group[0].inputs)
    waiting = collections.deque((group, group[0].inputs, *_size(group)) for group in ordered)
    merged = []
    while waiting:
        group, last, nodes, entries = waiting.popleft()
        row = list(group)
        passed: list[tuple[Sequence[Example], Tokens, int, int]] = []
        while waiting and len(passed) < _LOOK_AHEAD:
            group, first, more_nodes, more_entries = candidate = waiting.popleft()
            more_nodes -= common_length(last, first)
            if max(nodes + more_nodes, entries + more_entries) <= length:
                row += group
                last, nodes, entries = first, nodes + more_nodes, entries + more_entries
            else:
                passed.append(candidate)
        waiting.extendleft(reversed(passed))
        merged.append(row)
    return merged


def pack_apart(groups: Sequence[Sequence[Example]], tokens: int, devices: int = 1) -> list[Packed]:
    """Gives each group a row to itself, in microbatches of about `tokens` nodes a device.

    A microbatch's shape follows from any one of its rows, so no group changes even how another is rounded.
    """
    examples, counter = [example for group in groups for example in group], itertools.count()
    by_length = collections.defaultdict(list)
    for group in filter(None, groups):
        size = max(_size(group))
        step = max(8, bucket(size) // 8)
        by_length[max(SHORTEST_APART, size + -size % step)].append([next(counter) for _ in group])
    return [
        _lay_out(examples, members[start : start + rows], rows, length)
        for length, members in sorted(by_length.items())
        for rows in [max(1, round(tokens / length)) * devices]
        for start in range(0, len(members), rows)
    ]


def _size(examples: Sequence[Example]) -> tuple[int, int]:
    """The row length that their nodes need, and that their entries need."""
    ordered = sorted(example.inputs for example in examples)
    shared = sum(itertools.starmap(common_length, itertools.pairwise(ordered)))
    entries = sum(len(example.target) for example in examples)
    return sum(map(len, ordered)) - shared, -(-entries // _ENTRIES_PER_NODE)


def _row_length(size: int, length: int) -> int:
    """The first of `length` times 1/2, 1, 1.25, 1.5, 1.75, 2, 2.5, 3, ... that holds `size`."""
    whole = bucket(size, max(1, length // 2))
    return min(n for n in (whole * k // 8 for k in range(5, 9)) if n == whole or length < size <= n)


def common_length(a: Tokens, b: Tokens) -> int:
    return next((i for i, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


def _lay_out(examples: list[Example], members: list[list[int]], rows: int, length: int) -> Packed:
    tokens, positions = np.zeros((2, rows, length), np.int32)
    end = np.tile(np.arange(1, length + 1, dtype=np.int32), (rows, 1))  # Padding attends to itself.
    predictors = np.full((rows, length), -1, np.int32)
    source, target, sequence = np.zeros((3, rows, _ENTRIES_PER_NODE * length), np.int32)
    mask = np.zeros(target.shape, bool)
    places = []
    for row, indices in enumerate(members):
        previous: Tokens = ()
        path, nodes, entries = np.zeros(0, int), 0, 0
        # Sorted order is the tree's depth-first order.
        for number, index in enumerate(sorted(indices, key=lambda i: examples[i].inputs)):
            example, inputs = examples[index], examples[index].inputs
            shared = common_length(previous, inputs)
            new = np.arange(nodes, nodes + len(inputs) - shared)
            path, previous, nodes = np.concatenate([path[:shared], new]), inputs, nodes + len(new)
            tokens[row, new], positions[row, new] = inputs[shared:], np.arange(shared, len(inputs))
            end[row, path] = nodes
            span = slice(entries, entries + len(example.target))
            source[row, span], target[row, span] = path[len(example.prompt) - 1 :], example.target
            sequence[row, span], mask[row, span], entries = number, True, span.stop
            places.append(Place(index, row, path, span))
        unique, source[row, :entries] = np.unique(source[row, :entries], return_inverse=True)
        predictors[row, : len(unique)] = unique
    return Packed(Rows(tokens, positions, end, predictors, source, target, sequence, mask), places)
