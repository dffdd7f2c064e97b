import pytest

import anon_jax
from anon_jax.experiment.registry import ModelRegistry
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
    loaded, finder = [], ModelRegistry.classifier
    monkeypatch.setattr(
        ModelRegistry, "classifier", lambda self, name: loaded.append(name) or finder(self, name)
    )
    anonymizer = anon_jax.Anonymizer(finder=shipped, replace="tags", keep=["location"])
    assert anonymizer.anonymize(["A surgeon, in Bergen."])[0].text == "A [OCCUPATION], in Bergen."
    assert set(loaded) == {str(shipped)}


def test_a_result_carries_its_way_back_outside_its_repr(checking):
    texts = ["Tomasz wrote.", "Ask Solheim, in Bergen.", "Ingrid Solheim met Tomasz."]
    results = anon_jax.Anonymizer(hide=["none"], placeholders="file").anonymize(texts, rows=[1, 2, 2])
    assert [r.text for r in results] == [
        *("[PERSON_1] wrote.", "Ask [PERSON_2], in Bergen.", "[PERSON_2] met [PERSON_1].")
    ]
    result = results[1]
    assert (result.spans, result.mapping) == (((4, 11, "[PERSON_2]"),), {"[PERSON_2]": "Ingrid Solheim"})
    assert result.restore("[person 2] or [PERSON_1]") == "Ingrid Solheim or [PERSON_1]"
    assert "Solheim" not in repr(results) and "PERSON" not in repr(results) and result.leakage_before is None


def test_masking_has_the_commands_settings(checking):
    anonymizer = anon_jax.Anonymizer(
        hide=["none"],
        keep_identifiers=["url"],
        mask_dates=True,
        mask_pattern=["Q+"],
        always_mask=["heron"],
        never_mask=["Tomasz"],
    )
    (result,) = anonymizer.anonymize(["Tomasz put Heron and QQ on example.org on 3 May."])
    assert result.text == "Tomasz put [CUSTOM_1] and [CUSTOM_2] on example.org on [DATE_1]."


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
