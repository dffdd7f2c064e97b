import jax
import numpy as np
import pytest
import scipy.stats
import torch
import transformers

from anon_jax.errors import UserError
from anon_jax.inference import sampler
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling, categorical, truncate
from anon_jax.tokens.packing import Example
from tests import support

BATCHING = Batching(row_length=32)
PROMPTS = [support.random_tokens(np.random.default_rng(n), n) for n in (9, 1, 40, 17, 3)]


@pytest.fixture(scope="module")
def model(llama):
    return support.load(llama).model


def draw(model, prompts=PROMPTS, limit=12, sampling=Sampling(), stop_ids=(), batching=BATCHING, **options):  # noqa: B008
    limits = np.broadcast_to(limit, len(prompts)).tolist()
    groups = sampler.sample(model, prompts, limits, sampling, stop_ids, batching, **options)
    return [sample for group in groups for sample in group]


def test_greedy_batch_of_uneven_prompts_matches_transformers(llama, model):
    theirs = support.oracle(llama)
    theirs.generation_config.eos_token_id = None
    for prompt, sample in zip(PROMPTS, draw(model), strict=True):
        expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=12, do_sample=False)
        assert list(sample.tokens) == expected[0, len(prompt) :].tolist()
        assert not sample.finished


def test_any_stop_id_ends_a_row_and_is_kept(model):
    free = draw(model)
    stop_ids = (free[0].tokens[2], free[2].tokens[7])
    for whole, sample in zip(free, draw(model, stop_ids=stop_ids), strict=True):
        stops = [i + 1 for i, token in enumerate(whole.tokens) if token in stop_ids]
        assert sample.tokens == whole.tokens[: min(stops, default=12)]
        assert sample.finished == bool(stops)


def test_each_row_has_its_own_limit(model):
    assert [len(sample.tokens) for sample in draw(model, limit=[3, 12, 1, 7, 5])] == [3, 12, 1, 7, 5]


def test_samples_depend_on_the_seed_and_not_on_the_batch(model):
    def tokens(**options):
        return [sample.tokens for sample in draw(model, sampling=Sampling(1.0), samples=3, **options)]

    together = tokens()
    assert len(set(together)) == 15
    assert tokens(batching=Batching(row_length=64, sequences=1)) == together
    assert tokens(prompts=PROMPTS[:1]) == together[:3]
    assert not set(tokens(seed=1)) & set(together)


def test_log_probs_hold_the_temperature_and_precede_truncation(llama, model):
    """Also shows that samples sharing a cache row never see one another."""
    theirs, sampling = support.oracle(llama), Sampling(0.7, top_k=5, top_p=0.9)
    for i, sample in enumerate(draw(model, sampling=sampling, samples=3)):
        expected = support.oracle_log_probs(theirs, Example(PROMPTS[i // 3], sample.tokens), 0.7)
        np.testing.assert_allclose(sample.log_probs, expected.detach(), atol=1e-4)


def test_top_k_of_one_is_greedy(model):
    assert [s.tokens for s in draw(model, sampling=Sampling(2.0, top_k=1))] == [s.tokens for s in draw(model)]


def test_top_p_keeps_a_certain_token_and_all_ties_without_sorting():
    def cut(scores):
        return truncate(scores, Sampling(1.0, top_p=0.6))

    scores = np.array([[0, -200, -200, -np.inf], [1, 0, 0, -9]], np.float32)
    assert np.isfinite(cut(scores)).tolist() == [[True, False, False, False], [True, True, True, False]]
    assert not {"sort", "top_k"} & {step.primitive.name for step in jax.make_jaxpr(cut)(scores).eqns}


@pytest.mark.parametrize(("top_k", "top_p"), [(5, 1.0), (0, 0.6), (12, 0.8), (999, 0.01)])
def test_truncation_matches_transformers(top_k, top_p):
    scores = np.random.default_rng(0).normal(0, 2, (16, 50)).astype(np.float32)
    expected = transformers.TopKLogitsWarper(top_k or 50)(None, torch.tensor(scores))
    expected = transformers.TopPLogitsWarper(top_p)(None, expected)
    np.testing.assert_array_equal(truncate(scores, Sampling(1.0, top_k, top_p)), expected)


def test_draws_follow_the_distribution():
    rng, tokens, probs = (
        np.random.default_rng(0),
        [0, 3, 255, 256, 400, 599],
        [0.3, 0.05, 0.2, 0.1, 0.05, 0.3],
    )
    weights = np.zeros((5000, 600), np.float32)
    weights[:, tokens] = 0.5 * np.array(probs)
    uniforms = rng.random((5000, 2), np.float32)
    uniforms[:2] = [[0, 0], [1 - 2**-24] * 2]
    counts = np.bincount(jax.jit(categorical)(weights, uniforms), minlength=600)[tokens]
    assert counts.sum() == 5000
    assert scipy.stats.chisquare(counts, 5000 * np.array(probs)).pvalue > 0.01


def test_new_lengths_do_not_recompile(model):
    rng, compiled = np.random.default_rng(0), []

    def listen(event, seconds, **_):
        compiled.extend([event] if event.endswith("jaxpr_to_mlir_module_duration") else [])

    def run(length):
        draw(
            model,
            [support.random_tokens(rng, length)] * 2,
            limit=length,
            stop_ids=(123,),
            batching=Batching(),
            seed=length,
        )

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        run(2)
        first = len(compiled)
        for length in range(3, 60, 4):
            run(length)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert len(compiled) == first > 0


def test_one_long_prompt_does_not_enlarge_every_slot():
    waves = list(sampler._waves([100] * 39 + [5100], few=32))
    assert [(capacity, len(wave)) for capacity, wave in waves] == [(8192, 1), (128, 39)]
    assert [Batching().slots(100, capacity, support.mesh())[0] for capacity in (128, 1024, 8192)] == [
        16,
        16,
        2,
    ]


@pytest.mark.parametrize(
    ("shared", "count", "length"),
    [(20, 64, 256), (100, 64, 512), (900, 64, 1024), (900, 4, 256), (900, 1, 256)],
)
def test_a_long_instruction_gets_longer_rows_if_the_prompts_fill_them(shared, count, length):
    prompts = [(0,) * shared + (n,) * 40 for n in range(count)]
    assert Batching().prompt_length(prompts, support.mesh()) == length
    assert Batching(row_length=32).prompt_length(prompts, support.mesh()) == 32


def test_non_finite_logits_are_an_error_and_not_a_finished_reply(model):
    with pytest.raises(UserError, match="non-finite logits"):
        draw(model.update({"norm.weight": model.weights["norm.weight"] * np.nan}))
