"""The ways in which DP-SGD goes silently wrong."""

import itertools
import json

import jax.numpy as jnp
import numpy as np
import opacus
import peft
import pytest
import torch
from etils import epath

from anon_jax.errors import UserError
from anon_jax.inference.batching import Batching
from anon_jax.models import hf_export
from anon_jax.privacy import randomness
from anon_jax.privacy.randomness import Entropy
from anon_jax.tokens import packing
from anon_jax.tokens.packing import Example
from anon_jax.training import dpsgd, sft
from anon_jax.training.dpsgd import Clipping, Noise
from anon_jax.training.gradients import LossTerm
from anon_jax.training.optimizer import Optimization
from tests import support

BATCHING, CLIPPING = Batching(row_length=48), Clipping(norm=1.5, loss_tokens=40)


def units(count, seed=0, examples=1):
    """They share a prefix, and repeat tokens."""
    rng = np.random.default_rng(seed)
    return [
        [
            Example((1, 2), support.random_tokens(rng, rng.integers(1, 1 + 20 // examples), 12))
            for _ in range(examples)
        ]
        for _ in range(count)
    ]


def gradient(model, data, multiplier=0.0, divisor=1, batching=BATCHING, clipping=CLIPPING, seed=None):
    noise = Noise(multiplier, 1.0, Entropy(seed))
    terms = dpsgd.batches(data, clipping, noise, batching)(0, model).terms
    return dpsgd.private_gradient(model, terms, clipping, noise, divisor)[0]


def flat(tree):
    return np.concatenate([np.ravel(tree[name]) for name in sorted(tree)])


def by_loop(oracle, data):
    total, norms = {}, []
    for unit in data:
        oracle.zero_grad()
        (-sum(support.oracle_log_probs(oracle, x).sum() for x in unit) / CLIPPING.loss_tokens).backward()
        own = {name: weight.grad.numpy() for name, weight in oracle.named_parameters()}
        norms.append(np.linalg.norm(flat(own)))
        total = {name: total.get(name, 0) + g * min(1, CLIPPING.norm / norms[-1]) for name, g in own.items()}
    assert min(norms) < CLIPPING.norm < max(norms)
    return total


@pytest.fixture(scope="module")
def model(llama):
    return support.with_random_lora(support.load(llama).model, scale=0.2)


def test_the_clipped_sum_matches_opacus(llama, model, tmp_path):
    loaded = support.load(llama)
    support.save(type(loaded)(model, loaded.tokenizer, loaded.config, str(llama)), tmp_path / "adapter")
    theirs = peft.PeftModel.from_pretrained(
        support.oracle(llama), tmp_path / "adapter", is_trainable=True
    ).train()
    named = {k.replace(".default", ""): w for k, w in theirs.named_parameters() if w.requires_grad}
    wrapped, data = opacus.GradSampleModule(theirs, loss_reduction="sum"), units(7)
    optimizer = opacus.optimizers.DPOptimizer(
        torch.optim.SGD(named.values(), 0),
        noise_multiplier=0,
        max_grad_norm=CLIPPING.norm,
        expected_batch_size=1,
    )
    tokens = torch.nn.utils.rnn.pad_sequence([torch.tensor(x.prompt + x.target) for (x,) in data], True, -100)
    logits = wrapped(tokens.clamp(min=0)).logits[:, 1:-1].transpose(1, 2)
    (
        torch.nn.functional.cross_entropy(logits, tokens[:, 2:], reduction="sum") / CLIPPING.loss_tokens
    ).backward()
    norms = sum(w.grad_sample.flatten(1).square().sum(1) for w in named.values()).sqrt()
    assert norms.min() < CLIPPING.norm < norms.max()
    optimizer.clip_and_accumulate()
    ours = {hf_export.hf_name(name): g for name, g in gradient(model, data).items()}
    support.assert_trees_close(ours, {name: w.summed_grad.numpy() for name, w in named.items()}, 2e-5)


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 2, 2)])
def test_a_tied_model_with_users_matches_a_plain_loop_on_any_mesh(tmp_path, shape):
    folder, data = support.save_llama(tmp_path, tie_word_embeddings=True), units(4) + units(3, 1, examples=3)
    ours = gradient(support.load(folder, support.mesh(*shape)).model, data)
    expected = by_loop(support.oracle(folder), data)
    support.assert_trees_close({hf_export.hf_name(name): g for name, g in ours.items()}, expected, 3e-5)


def test_batch_sizes_vary_as_poisson_sampling_has_them():
    entropy = Entropy(0)
    drawn = [entropy.poisson(200, 0.3) for _ in range(3000)]
    sizes = [len(indices) for indices in drawn]
    assert (np.mean(sizes), np.var(sizes)) == (pytest.approx(60, abs=0.5), pytest.approx(42, rel=0.1))
    assert np.bincount(np.concatenate(drawn)) / 3000 == pytest.approx(0.3, abs=0.04)


def test_the_source_samples_each_unit_at_the_rate(model):
    source = dpsgd.batches(units(40), CLIPPING, Noise(0.0, 0.25, Entropy(0)), BATCHING)
    sizes = [
        sum(rows.mask.any(1).sum() for rows in source(0, model).terms[0].microbatches) for _ in range(400)
    ]
    assert (np.mean(sizes), np.var(sizes)) == (pytest.approx(10, abs=0.5), pytest.approx(7.5, rel=0.25))


@pytest.mark.parametrize("examples", [1, 20], ids=["record", "user"])
def test_one_more_unit_adds_its_clipped_gradient_over_b_and_nothing_else(model, examples):
    data, extra, tight = units(6), units(1, 5, examples), Clipping(0.01, examples=20)
    few, more, alone = (
        flat(gradient(model, d, divisor=8, clipping=tight)) for d in (data, extra + data, extra)
    )
    np.testing.assert_allclose(more - few, alone, atol=1e-9)
    assert np.linalg.norm(more - few) == pytest.approx(0.01 / 8, rel=1e-4)


def test_no_unit_shares_a_row_or_changes_another_ones_shape():
    rng = np.random.default_rng(0)
    data = [
        [Example((1, 2), support.random_tokens(rng, n))] * k for n in rng.integers(1, 300, 40) for k in (1, 2)
    ]

    def layouts(groups):
        return {
            place.example: (packed.rows.tokens.shape, [array[place.row].tolist() for array in packed.rows])
            for packed in packing.pack_apart(groups, 256, 2)
            for place in packed.places
        }

    together, starts = layouts(data), itertools.accumulate(map(len, data), initial=0)
    assert len(together) == 120
    assert all(together[start] == layouts([unit])[0] for start, unit in zip(starts, data, strict=False))


def test_rows_share_the_frozen_head(model):
    rows = packing.pack_apart(units(7), 7 * 24)[0].rows
    program = dpsgd.accumulate.lower(sft.objective, CLIPPING, model, rows, model.split()[0]).as_text()
    head = "{}x{}xf32".format(*model.weights["embed_tokens.weight"].shape)
    assert head in program and f"7x{head}" not in program


def test_experts_do_not_couple_records(tmp_path):
    sizes = {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 8, "head_dim": 8}
    experts = support.load(support.save_model(tmp_path, "qwen3_moe", num_hidden_layers=1, **sizes)).model
    first, second = units(2)
    apart = flat(gradient(experts, [first])) + flat(gradient(experts, [second]))
    np.testing.assert_allclose(flat(gradient(experts, [first, second])), apart, atol=1e-6)


def test_a_nan_record_adds_zero(model):
    poisoned = model.update({"embed_tokens.weight": model.weights["embed_tokens.weight"].at[99].set(jnp.nan)})
    data = units(3)
    ours = gradient(poisoned, [[Example((1, 99), (3, 4))], *data])
    support.assert_trees_close(ours, gradient(model, data), 1e-6)


def nothing(model, rows):
    mean = sft.objective(model, rows)["loss"]
    return {"loss": mean._replace(total=0 * mean.total)}


@pytest.mark.parametrize(
    ("shape", "microbatches"), [((1, 1, 1), 0), ((1, 1, 1), 3), ((2, 2, 1), 0), ((1, 2, 2), 0)]
)
def test_noise_is_drawn_once_and_is_independent_everywhere(llama, shape, microbatches):
    model, charges = support.load(llama, support.mesh(*shape)).model, []
    terms = [LossTerm(nothing, [packing.pack_apart(units(1), 24)[0].rows] * microbatches)]
    noise = Noise(2.0, 1.0, Entropy(0), lambda: charges.append(1))
    first, second = (dpsgd.private_gradient(model, terms, CLIPPING, noise, 10)[0] for _ in range(2))
    assert len(charges) == 2 and first.keys() == model.weights.keys()
    assert flat(first).std() == pytest.approx(2.0 * CLIPPING.norm / 10, rel=0.02) and flat(first).all()
    pieces = []
    for array in (x for step in (first, second) for x in step.values() if x.size >= 1024):
        shards = {}
        for shard in array.addressable_shards:
            np.testing.assert_array_equal(shards.setdefault(str(shard.index), shard.data), shard.data)
        pieces += [np.ravel(data)[:256] for data in shards.values()]
    assert np.abs(np.corrcoef(pieces) - np.eye(len(pieces))).max() < 0.33


def test_noise_has_float32_tails_in_a_bfloat16_model(llama):
    draws = np.asarray(randomness.noised(jnp.zeros(10**6, jnp.bfloat16), Entropy(0).keys(1)[0], 1.0))
    assert draws.dtype == np.float32 and np.abs(draws).max() > 4 and len(np.unique(draws)) > 900_000
    short = support.with_random_lora(support.load(llama, dtype="bfloat16").model)
    assert {g.dtype for g in gradient(short, units(1), 1.0).values()} == {np.dtype("float32")}


def test_keys_are_fresh_and_all_of_their_bits_count():
    keys = np.concatenate([Entropy().keys(50) for _ in range(2)])
    assert len(np.unique(keys)) > 197
    assert (
        len({float(randomness.noised(jnp.zeros(()), jnp.uint32(k), 1.0)) for k in ([0, 1], [1, 1], [1, 0])})
        == 3
    )


def run(model, data, folder, noise, steps=4):
    settings = Optimization(steps, 2, 1e-2, checkpoint_every=2)
    return dpsgd.train(model, data, settings, CLIPPING, noise, BATCHING, epath.Path(folder))


def test_logs_hold_nothing_but_the_noised_gradient(model, tmp_path, capsys):
    """The extra record has no finite gradient, so the noised gradients of the two runs are equal.

    An event file's first 40 bytes say when the stage began.
    """
    poisoned = model.update({"embed_tokens.weight": model.weights["embed_tokens.weight"].at[99].set(jnp.nan)})
    logs = []
    for name, data in (("a", units(3)), ("b", [*units(3), [Example((1, 99), (3, 4))]])):
        run(poisoned, data, folder := tmp_path / name / "sft", Noise(1.0, 1.0, Entropy(0)))
        files = sorted(path for path in folder.iterdir() if path.is_file())
        logs.append(
            [
                [path.read_bytes()[40 * ("events" in path.name) :] for path in files],
                capsys.readouterr().err.split("\r")[-1],
            ]
        )
    assert logs[0] == logs[1] and len(logs[0][0]) == 2
    assert json.loads(logs[0][0][1].splitlines()[0]).keys() == {"step", "gradient_norm", "learning_rate"}


def test_steps_lost_in_a_crash_are_forfeited(model, tmp_path):
    charges = []

    def charge():
        charges.append(1)
        if len(charges) == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run(model, units(3), tmp_path, Noise(1.0, 0.5, Entropy(), charge), steps=6)
    with pytest.raises(UserError, match="ledger holds fewer steps"):
        run(model, units(3), tmp_path, Noise(1.0, 0.5, Entropy(), charge, charged=1), steps=6)
    run(model, units(3), tmp_path, Noise(1.0, 0.5, Entropy(), charge, charged=4), steps=6)
    steps = [json.loads(line)["step"] for line in (tmp_path / "metrics.jsonl").read_text().splitlines()]
    assert (len(charges), steps) == (6, [1, 2, 5, 6])


def test_a_larger_batch_runs_more_of_the_same_microbatch(model):
    source = [dpsgd.batches(units(n), CLIPPING, Noise(0.0, 1.0, Entropy()), BATCHING) for n in (2, 60)]
    few, many = ([rows.tokens.shape for rows in each(0, model).terms[0].microbatches] for each in source)
    assert many == few * 30
