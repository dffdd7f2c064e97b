import numpy as np
import pytest
import torch

from anon_jax.inference import sampler
from anon_jax.inference.batching import Batching
from anon_jax.inference.local import LocalModel
from anon_jax.inference.sampling import Sampling
from anon_jax.tokens.packing import Example
from tests import support

PROMPTS = [support.random_tokens(np.random.default_rng(n), n) for n in (9, 4, 17)]
BATCHING = Batching(row_length=32, sequences=2)  # Fewer slots than prompts, so that a slot is used again.


@pytest.fixture(scope="module")
def loaded(llama):
    return support.load(llama)


def draw(loaded, sampling, **options):
    groups = sampler.sample(loaded.model, PROMPTS, [10] * 3, sampling, (), BATCHING, **options)
    return [sample for (sample,) in groups]


@pytest.mark.parametrize("sampling", [Sampling(), Sampling(0.8, top_k=3)], ids=["greedy", "sampled"])
def test_a_ban_holds_for_its_own_prompt_and_an_empty_one_changes_nothing(loaded, sampling):
    free = [sample.tokens for sample in draw(loaded, sampling)]
    assert [sample.tokens for sample in draw(loaded, sampling, banned=[()] * 3)] == free
    first, second, third = (s.tokens for s in draw(loaded, sampling, banned=[free[0], (), free[2]]))
    assert not {*first} & {*free[0]} and not {*third} & {*free[2]} and second == free[1]


def test_a_greedy_ban_matches_transformers_and_log_probs_precede_it(llama, loaded):
    theirs, banned = support.oracle(llama), [(*s.tokens[1::2], 0) for s in draw(loaded, Sampling())]
    theirs.generation_config.eos_token_id = None
    for prompt, ban, sample in zip(PROMPTS, banned, draw(loaded, Sampling(), banned=banned), strict=True):
        expected = theirs.generate(torch.tensor([prompt]), max_new_tokens=10, suppress_tokens=list(ban))
        assert list(sample.tokens) == expected[0, len(prompt) :].tolist()
        log_probs = support.oracle_log_probs(theirs, Example(prompt, sample.tokens))
        np.testing.assert_allclose(sample.log_probs, log_probs.detach(), atol=1e-4)


def test_a_word_bans_its_first_token_in_each_case_unless_the_prompt_needs_it(loaded, monkeypatch):
    def banned(prompt, word):
        with pytest.raises(StopIteration) as stopped:
            LocalModel(loaded.model, loaded.tokenizer).generate([prompt], banned=[[word]])
        return {loaded.tokenizer.decode([token]) for token in stopped.value.value[0]}

    def stop(*arguments):
        raise StopIteration(arguments[-1])

    monkeypatch.setattr(sampler, "sample", stop)
    assert banned([{"role": "user", "content": "in a {Town}"}], "Town") == {" town", "T", "tow"}
    assert " town" not in banned("a town, a {township}", "township")
