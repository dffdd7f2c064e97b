"""Drafting and refilling, on a model that has learned to copy and so accepts some drafts and not others."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
import torch
from etils import epath

from anon_jax.inference import decoding, sampler
from anon_jax.inference.batching import Batching
from anon_jax.inference.sampling import Sampling
from anon_jax.models import families, tiny
from anon_jax.models.architecture import Lora
from anon_jax.models.spec import Spec
from anon_jax.tokens.mixtures import Mixture
from anon_jax.tokens.packing import Example
from anon_jax.training import loop, lowering, sft
from anon_jax.training.optimizer import Optimization
from tests import support

STOP = 0
_RNG = np.random.default_rng(0)
PROMPTS = [tuple((1 + _RNG.permutation(299)[:n]).tolist()) for n in (30, 4, 17, 25, 9, 12)]
# Every fifth token is replaced.
REPLIES = [(*(7 if i % 5 == 4 else token for i, token in enumerate(prompt)), STOP) for prompt in PROMPTS]


@pytest.fixture(scope="module")
def copier(llama, tmp_path_factory):
    pretrained, folder = support.load(llama), tmp_path_factory.mktemp("copier")
    batches = sft.batches(Mixture([list(map(Example, PROMPTS, REPLIES))]), 6, Batching())
    model = loop.train(
        pretrained.model, batches, Optimization(steps=50, learning_rate=1e-2), epath.Path(folder)
    )
    support.save(dataclasses.replace(pretrained, model=model), folder / "model")
    return folder / "model"


def draw(model, sampling, batching, limits=(40,) * 6, stop_ids=(STOP,), samples=1):
    groups = sampler.sample(model, PROMPTS, limits, sampling, stop_ids, batching, samples)
    return [sample for group in groups for sample in group]


def test_drafted_greedy_output_matches_transformers_in_fewer_passes(copier):
    theirs, drawn = (
        support.oracle(copier),
        draw(support.load(copier).model, Sampling(), Batching(sequences=2)),
    )
    for prompt, sample in zip(PROMPTS, drawn, strict=True):
        expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=40, do_sample=False)
        assert list(sample.tokens) == expected[0, len(prompt) :].tolist()
    assert sum(sample.passes for sample in drawn) < 0.6 * sum(len(sample.tokens) for sample in drawn)


@pytest.mark.parametrize(("temperature", "last_width"), [(0.0, 3), (5.0, 1)])
def test_drafting_stops_only_if_the_replies_do_not_copy(copier, monkeypatch, temperature, last_width):
    model, decode, widths = support.load(copier).model, decoding.decode, []
    plain = draw(model, Sampling(temperature), Batching(draft=0), samples=12)
    monkeypatch.setattr(decoding, "decode", lambda *given: widths.append(given[-1]) or decode(*given))
    drafted = draw(model, Sampling(temperature), Batching(), samples=12)
    assert (widths[0], widths[-1]) == (3, last_width)
    assert [sample.tokens for sample in drafted] == [sample.tokens for sample in plain]


@pytest.mark.parametrize("sampling", [Sampling(1.5), Sampling(2.0, top_k=8, top_p=0.9)])
def test_drafts_and_slots_leave_seeded_samples_as_they_are(copier, sampling):
    model = support.load(copier).model
    plain = draw(model, sampling, Batching(sequences=32, draft=0), samples=3)
    drafted = draw(model, sampling, Batching(row_length=32, sequences=2), samples=3)
    assert len({sample.tokens for sample in plain}) > len(PROMPTS)
    for a, b in zip(plain, drafted, strict=True):
        assert (a.tokens, a.finished, a.passes) == (b.tokens, b.finished, len(b.tokens))
        np.testing.assert_allclose(a.log_probs, b.log_probs, atol=1e-4)
    assert sum(sample.passes for sample in drafted) < sum(sample.passes for sample in plain)


def test_a_cache_that_grows_and_drops_slots_changes_nothing(copier, monkeypatch):
    model, limits, shapes, decode = (
        support.load(copier).model,
        (250, 9, 120, 240, 97, 30),
        [],
        decoding.decode,
    )

    def watched(model, cache, slots, *rest):
        shapes.append(slots.tokens.shape)
        return decode(model, cache, slots, *rest)

    monkeypatch.setattr(decoding, "decode", watched)
    resized = draw(model, Sampling(1.5), Batching(sequences=8), limits, stop_ids=())
    assert shapes[0] == (8, 128) and shapes[-1] == (4, 512)
    monkeypatch.setattr(sampler, "_FIRST_TOKENS", 250)
    fixed = draw(model, Sampling(1.5), Batching(sequences=2), limits, stop_ids=())
    assert [sample.tokens for sample in resized] == [sample.tokens for sample in fixed]
    np.testing.assert_allclose(
        *(np.concatenate([s.log_probs for s in x]) for x in (resized, fixed)), atol=1e-4
    )


def test_a_stop_or_a_limit_inside_a_right_draft_ends_the_reply(copier):
    model, batching = support.load(copier).model, Batching(sequences=2)
    assert [s.tokens for s in draw(model, Sampling(), batching)] == REPLIES
    assert [s.tokens for s in draw(model, Sampling(), batching, limits=(3,) * 6)] == [r[:3] for r in REPLIES]
    assert draw(model, Sampling(), batching, stop_ids=(STOP, REPLIES[0][7]))[0].tokens == REPLIES[0][:8]


def test_slots_refilled_several_at_a_time_and_in_waves_give_the_same(llama):
    model, rng = support.load(llama).model, np.random.default_rng(1)
    prompts = [support.random_tokens(rng, n) for n in [*rng.integers(1, 20, 90), 150, 140]]
    limits = rng.integers(1, 9, len(prompts)).tolist()
    few, all_at_once = (
        sampler.sample(model, prompts, limits, Sampling(1.0), (), Batching(64, sequences=n))
        for n in (16, 128)
    )
    assert [group[0].tokens for group in few] == [group[0].tokens for group in all_at_once]
    assert [len(group[0].tokens) for group in few] == limits


@pytest.mark.parametrize(
    ("so_far", "expected"),
    [([1, 2], [3, 4]), ([1, 2, 3, 4, 2], [5, 6]), ([1, 2, 9], [4, 2])],
    ids=["copying", "a repeated token", "after a replaced token"],
)
def test_the_draft_follows_the_place_being_copied(so_far, expected):
    known = [1, 2, 3, 4, 2, 5, 6, 8, *so_far]
    assert decoding.draft(jnp.array([*known, 2, 2, 2]), len(known), 2).tolist() == expected


def frozen_in_bfloat16(arch, mesh):
    """With no adapter, every weight would be trained, and so held in float32."""
    return Spec(arch, mesh, "bfloat16", lora=Lora(2, 4.0, ("q_proj",)))


@pytest.mark.parametrize("slots", [1, 4])
def test_decoding_in_bfloat16_holds_no_wide_copy_of_the_embeddings(slots):
    arch = families.architecture(tiny.CONFIG | {"vocab_size": 2**14, "hidden_size": 256})
    step = lowering.decoding_loop(frozen_in_bfloat16(arch, support.mesh()), slots, 16, 2, Sampling())
    assert step.compile().memory_analysis().temp_size_in_bytes < 4 * arch.vocab * arch.width


@pytest.mark.parametrize("devices", [1, 4])
def test_only_a_single_device_looks_up_embeddings_in_a_call(devices):
    """On several, the call would hold a collective, on which CPU devices can deadlock."""
    spec = frozen_in_bfloat16(families.architecture(tiny.CONFIG), support.mesh(data=devices))
    assert ("inlineable" in lowering.decoding_loop(spec, 4, 16, 2, Sampling()).as_text()) == (devices == 1)
