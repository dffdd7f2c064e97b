import pytest

import anon_jax
from anon_jax.data.packing import Example
from tests import support


def test_scores_match_transformers(llama):
    model = anon_jax.load_model(llama)
    (scores,) = model.score(["live in"], [[" a small town", " the sea"]])
    encode, theirs = model.tokenizer.hf.encode, support.oracle(llama)
    examples = [
        Example(tuple(encode("live in")), tuple(encode(text))) for text in (" a small town", " the sea")
    ]
    assert scores == pytest.approx(
        [support.oracle_log_probs(theirs, e).sum().item() for e in examples], abs=1e-4
    )


def test_no_texts_give_no_results(llama):
    assert anon_jax.Anonymizer(llama).anonymize([]) == []


@pytest.mark.parametrize("texts", ["one string", [None]])
def test_anonymize_takes_a_list_of_strings(llama, texts):
    with pytest.raises(anon_jax.UserError):
        anon_jax.Anonymizer(llama).anonymize(texts)
