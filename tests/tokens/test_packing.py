import numpy as np
import pytest

from anon_jax.tokens.packing import Example, by_prefix, pack
from tests import support


@pytest.mark.parametrize("seed", range(20))
def test_each_example_sees_exactly_itself(seed):
    """A vocabulary of three makes duplicates, and examples that are prefixes of others."""
    groups = support.random_groups(seed, groups=1 + seed % 6, size=1 + seed % 9, vocab=3)
    examples, seen = [example for group in groups for example in group], []
    for packed in pack(groups, length=[8, 32, 100][seed % 3], rows=1 + seed % 2):
        rows = packed.rows
        assert rows.mask.sum() == sum(len(examples[place.example].target) for place in packed.places)
        for index, row, nodes, entries in packed.places:
            example, last = examples[index], nodes[-1]
            visible = [j for j in range(last + 1) if last < rows.end[row, j]]
            assert visible == list(nodes)
            assert tuple(rows.tokens[row, visible]) == example.inputs
            assert list(rows.positions[row, visible]) == list(range(len(nodes)))
            assert tuple(rows.target[row, entries]) == example.target
            assert list(rows.predictors[row, rows.source[row, entries]]) == visible[len(example.prompt) - 1 :]
            assert (rows.mask[row] & (rows.sequence[row] == rows.sequence[row, entries.start])).sum() == len(
                example.target
            )
            seen.append(index)
    assert sorted(seen) == list(range(len(examples)))


def test_a_groups_prompt_stands_once():
    prompt = tuple(range(100, 140))
    (packed,) = pack([[Example(prompt, (1, 2, k, 9)) for k in range(3, 11)]], length=64)
    assert np.isin(packed.rows.tokens, prompt).sum() == len(prompt)
    assert max(place.nodes.max() for place in packed.places) + 1 == len(prompt) + 2 + 8


def test_missing_rows_have_zero_weight():
    (packed,) = pack([[Example((1, 2), (3,))]], length=8, rows=4)
    assert packed.rows.mask.sum(axis=1).tolist() == [1, 0, 0, 0]


def test_many_lengths_give_few_shapes():
    lengths = {pack([[Example((1,) * n, (2,))]], 256)[0].rows.tokens.shape[1] for n in range(1, 1025, 7)}
    assert lengths == {128, 256, 320, 384, 448, 512, 640, 768, 896, 1024}


def test_nothing_to_pack():
    assert pack([[], []], 64) == []


def test_merging_by_prefix_keeps_every_example_and_pays_for_each_instruction_once_a_row():
    examples = [Example((role,) * 20 + (10 + i,) * 8, (1, 2, 3)) for i in range(4) for role in (5, 6)]
    merged = by_prefix([[example] for example in examples], 64)
    assert sorted(example for group in merged for example in group) == sorted(examples)
    assert len(pack(merged, 64)) == 2 < len(pack([[example] for example in examples], 64))
