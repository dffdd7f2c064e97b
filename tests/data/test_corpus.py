import itertools
import os
import re
import subprocess
import sys

import pytest

from anon_jax.data import corpus
from anon_jax.data.corpus import notation, phrasings
from anon_jax.data.corpus.personas import personas
from anon_jax.data.records import ATTRIBUTES, SPLITS
from anon_jax.errors import UserError


@pytest.fixture(scope="module")
def splits():
    return {split: corpus.generate(split) for split in SPLITS}


@pytest.fixture(scope="module")
def records(splits):
    return [record for split in splits.values() for record in split]


def mentions(text, value):
    return re.search(rf"\b{re.escape(value)}\b", text, re.IGNORECASE) is not None


def test_output_is_the_same_in_any_process(splits):
    code = "from anon_jax.data.corpus import generate; print(ascii([vars(r) for r in generate('test')]))"
    for seed in ("1", "2"):
        env = {**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": os.pathsep.join(sys.path)}
        printed = subprocess.check_output([sys.executable, "-c", code], env=env, text=True)
        assert printed.strip() == ascii([vars(record) for record in splits["test"]])


def test_sizes(splits):
    assert [len({record.text for record in splits[split]}) for split in SPLITS] == [3000, 300, 400]
    assert sum(len(phrasings.cues(split)) for split in SPLITS) >= 450
    assert sum(len(phrasings.neutral_sentences(split)) for split in SPLITS) >= 150
    assert all(len(set(values)) == len(values) >= 80 for values in corpus.vocabulary().values())


def test_unknown_split_is_refused():
    with pytest.raises(UserError, match="did you mean 'train'"):
        corpus.generate("trian")


@pytest.mark.parametrize(("one", "other"), list(itertools.combinations(SPLITS, 2)))
def test_splits_share_nothing(splits, one, other):
    for view in (
        lambda split: {record.author for record in splits[split]},
        lambda split: {tuple(record.profile.values()) for record in splits[split]},
        lambda split: {cue.template for cue in phrasings.cues(split)},
        lambda split: set(phrasings.neutral_sentences(split)),
    ):
        assert view(one).isdisjoint(view(other))
    texts = "\n".join(record.text for record in splits[one])
    assert not [sentence for sentence in phrasings.neutral_sentences(other) if sentence in texts]


@pytest.mark.parametrize("split", SPLITS)
def test_every_attribute_is_cued_directly_and_indirectly(splits, split):
    found = {(cue.leaks[0], cue.kind) for cue in phrasings.cues(split)}
    assert found == set(itertools.product(ATTRIBUTES, ("direct", "indirect")))
    assert {leak for record in splits[split] for leak in record.leaks} == set(ATTRIBUTES)


@pytest.mark.parametrize("split", SPLITS)
def test_neutral_records_are_copied_and_shuffled_in(splits, split):
    neutral = [not record.leaks for record in splits[split]]
    assert neutral == [record.text == record.rewrite for record in splits[split]]
    assert sum(neutral) / len(neutral) == pytest.approx(0.15, abs=0.01)
    assert 0 < sum(neutral[:50]) < 25


def test_texts_are_well_formed(records):
    for record in records:
        assert len(record.text.split()) <= 55
        for text in (record.text, record.rewrite):
            assert not re.search(r"[\[\]{}|]|  | ,|^ | $", text), text


def test_stated_values_are_labelled_and_removed(records):
    for record in records:
        for attribute in ("location", "birthplace", "occupation", "age"):
            if attribute in record.leaks:
                value = record.profile[attribute].split(",")[0]
                assert not mentions(record.rewrite, value), record.rewrite
        if mentions(record.text, record.profile["location"].split(",")[0]):
            assert {"location", "birthplace"} & set(record.leaks), record.text


def test_no_rewrite_depends_on_its_author():
    for split in SPLITS:
        for cue in phrasings.cues(split):
            one, other = (notation.render(cue.template, dict.fromkeys(cue.needs, x)) for x in "xy")
            assert one[0] != one[1] == other[1], cue.template


def test_profiles_are_plausible():
    vocabulary = corpus.vocabulary()
    for person in personas("train"):
        profile = person.profile
        assert {profile["location"], profile["birthplace"]} <= set(vocabulary["location"])
        assert profile["occupation"] in vocabulary["occupation"]
        assert (profile["income"] == "none") == (profile["occupation"] in ("student", "unemployed"))
        if profile["education"].startswith("PhD") or profile["relationship"] == "divorced":
            assert int(profile["age"]) >= 24


def test_a_cue_fits_only_authors_it_is_true_of():
    cue = phrasings.Cue("[{job}|x]", ("occupation",), "direct", frozenset({"job"}), {"sex": ["male"]})
    assert cue.fits({"job": "chef", "sex": "male"})
    assert not cue.fits({"job": "chef", "sex": "female"})
    assert not cue.fits({"sex": "male"})


@pytest.mark.parametrize("phrase", ["an actor", "a nurse", "a university professor", "an 18", "a 19"])
def test_articles_follow_the_sound(phrase):
    rendered = notation.render("[as a {x}|personally], yes.", {"x": phrase.split(" ", 1)[1]})
    assert rendered == (f"As {phrase}, yes.", "Personally, yes.")
