import pytest

import anon_jax
from anon_jax.experiment import loading
from anon_jax.tokens.packing import Example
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


@pytest.fixture
def anonymizer(checking, llama):
    return anon_jax.Anonymizer(checker=llama)


def test_the_default_masks_and_rewrites(anonymizer):
    results = anonymizer.anonymize(["Tomasz lives in Bergen.", "Nice day."])
    assert [(r.text, r.status) for r in results] == [
        ("[PERSON_1] lives in town.", "rewritten"),
        ("Nice day.", "unchanged"),
    ]


def test_settings_reach_the_pipeline(checking, shipped, monkeypatch):
    loaded, finder = [], loading.Loader.finder
    monkeypatch.setattr(
        loading.Loader, "finder", lambda self, name: loaded.append(name) or finder(self, name)
    )
    anonymizer = anon_jax.Anonymizer(finder=shipped, replace="tags", keep=["location"])
    assert anonymizer.anonymize(["A surgeon, in Bergen."])[0].text == "A [OCCUPATION], in Bergen."
    assert set(loaded) == {str(shipped)}


def test_no_texts_give_no_results(anonymizer):
    assert anonymizer.anonymize([]) == []


@pytest.mark.parametrize("texts", ["one string", [None]])
def test_anonymize_takes_a_list_of_strings(anonymizer, texts):
    with pytest.raises(anon_jax.UserError):
        anonymizer.anonymize(texts)


def test_only_texts_of_one_known_author_are_read_together(anonymizer):
    texts = ["The tulips are out again.", "We saw the windmills today."]
    for authors, are_changed in ((["a", "b"], False), ([None, ""], False), ([1, 1.0], True)):
        assert ([r.text for r in anonymizer.anonymize(texts, authors=authors)] != texts) == are_changed
