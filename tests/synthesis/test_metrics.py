import math

import numpy as np
import pytest
import torch
from etils import epath

from anon_jax.inference.local import LocalModel
from anon_jax.synthesis import metrics, next_token
from anon_jax.synthesis.generator import Generator, SamplingSettings
from anon_jax.training.optimizer import Optimization
from tests import support


def rows(values):
    return [{"a": value} for value in values]


def test_the_frontier_of_disjoint_sets_has_a_beta_integrals_area():
    """The curve is ((1 - w)^5, w^5), whose area is 5 B(6, 5)."""
    assert metrics.frontier_area(np.array([1.0, 0]), np.array([0, 1.0])) == pytest.approx(1 / 252, rel=0.05)
    assert metrics.frontier_area(*[np.array([0.2, 0.8])] * 2) == pytest.approx(1)


def test_mauve_falls_with_a_shift_and_with_collapse():
    real, other = np.random.default_rng(0).normal(size=(2, 300, 8))
    same, shifted, collapsed = (metrics.mauve(real, x) for x in (other, other + 0.5, other[[0] * 300]))
    assert same > 0.9 and 0.7 > shifted > collapsed


def test_js_distance_is_a_root_in_nats():
    assert metrics.js_distance(rows("xx"), rows("yyy"), "a") == pytest.approx(math.sqrt(math.log(2)))
    assert metrics.js_distance(rows("xy"), rows("yxyx"), "a") == 0


def test_the_floor_of_ifacc_is_that_of_shuffled_prompts():
    rng, found = np.random.default_rng(0), rows("xxxy" * 5)
    shuffled = [metrics.followed(rng.permutation(found), found, "a").mean() for _ in range(500)]
    assert (
        metrics.followed_by_chance(found, found, "a") == 0.625 == pytest.approx(np.mean(shuffled), abs=0.02)
    )


def test_f1_is_tested_on_the_real_labels():
    texts, real = ["cut finger", "sore knee"] * 3, ["his finger", "her knee", "my knee"]
    scores = [metrics.macro_f1(texts, list(labels * 3), real, list("hll")) for labels in ("hl", "lh", "ll")]
    assert scores == pytest.approx([1, 0, 0.4])


def test_next_token_accuracy_matches_transformers_and_rises_with_training(llama, tmp_path):
    loaded, oracle = support.load(llama), support.oracle(llama)
    plain, model = Generator((), (), 30), LocalModel(loaded.model, loaded.tokenizer)
    real = ["the user by the sea", "the user in a town", *plain.write(model, [{}], SamplingSettings(0.0), 0)]
    hits = []
    for example in (plain.example(loaded.tokenizer, {}, text) for text in real):
        with torch.no_grad():
            likeliest = oracle(torch.tensor([example.inputs])).logits[0, len(example.prompt) - 1 :].argmax(-1)
        hits += (likeliest == torch.tensor(example.target)).tolist()
    settings = Optimization(25, 3, 2e-2)
    before, after = (
        next_token.accuracy(model, x, real, settings, 30, epath.Path(tmp_path)) for x in ([], real)
    )
    assert before == pytest.approx(np.mean(hits)) and after > before + 0.3
