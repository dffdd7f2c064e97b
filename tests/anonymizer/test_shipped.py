"""The default anonymizer with its real weights."""

import json
from pathlib import Path

import pytest

import anon_jax
from anon_jax.anonymizer.methods import FINDER

NEUTRAL = Path(__file__).parents[2] / "benchmarks/data/neutral.jsonl"


def test_the_adapters_fit_in_25_mb():
    assert 0 < sum(path.stat().st_size for path in Path(FINDER).parent.glob("*/*")) <= 25e6


@pytest.fixture(scope="module")
def anonymizer():
    return anon_jax.Anonymizer()


@pytest.mark.real_weights
def test_neutral_texts_come_through_byte_for_byte(anonymizer):
    rows = map(json.loads, NEUTRAL.read_text(encoding="utf-8").splitlines())
    texts = [row["text"] for row in rows if row["split"] == "validation"][::3]
    texts.append("Albert Einstein wrote about light in 1905. Crohn's disease was described later.")
    assert [result.text for result in anonymizer.anonymize(texts)] == texts


@pytest.mark.real_weights
def test_a_name_goes_where_nothing_else_is_said_of_the_person(anonymizer):
    results = anonymizer.anonymize(["John Smith was arrested on Monday.", "Priya fixed it."])
    assert [result.text for result in results] == [
        "[PERSON_1] was arrested on Monday.",
        "[PERSON_1] fixed it.",
    ]


@pytest.mark.real_weights
def test_stated_attributes_go_and_the_rest_stays(anonymizer):
    text = (
        "My husband and I moved to Lyon in May. The parcel never arrived. As a dentist, I can't wait at home."
    )
    (result,) = anonymizer.anonymize([text])
    assert not any(word in result.text for word in ("husband", "Lyon", "dentist", "["))
    assert ". The parcel never arrived. " in result.text and "can't wait at home" in result.text
