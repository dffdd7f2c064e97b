"""Our own corpus, and the data set `builtin` that is made of it."""

import collections
import itertools
import tomllib

import pytest

from anon_jax.anonymization import annotations
from anon_jax.data.records import ATTRIBUTES, SPLITS
from anon_jax.datasets import sources
from anon_jax.datasets.corpus import markup
from anon_jax.datasets.corpus.markup import Annotation

GENRES = {
    "forum",
    "chat",
    "review",
    "reference",
    "survey",
    "ticket",
    "note",
    "question",
    "email",
    "interview",
}
MARKED = (
    "{{Ana|person}} and I{{, both nurses,|occupation, education|}} swim {{in the Tagus|location|outdoors}}"
    " for {{my asthma|health|my health}}."
)
PLAIN = "Ana and I, both nurses, swim in the Tagus for my asthma."


@pytest.fixture(scope="module")
def entries():
    return [*markup.entries("texts"), *markup.entries("hard")]


@pytest.fixture(scope="module")
def splits():
    return {split: sources.load("builtin", split) + sources.load("builtin_hard", split) for split in SPLITS}


@pytest.fixture
def load_corpus_of(tmp_path, monkeypatch):
    """Makes one marked text the whole corpus, and returns its record."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def load(marked):
        content = f"""
            [[persona]]
            id = "p"
            profile = {{ location = "Lisbon", education = "Diploma", occupation = "nurse" }}
            texts = [["forum", '''{marked}''']]
        """
        monkeypatch.setattr(markup, "files", lambda folder: [content])
        (record,) = (record for split in SPLITS for record in sources.load("builtin", split))
        return record

    return load


def repeated(items):
    return [item for item, count in collections.Counter(items).items() if count > 1]


def test_marks_become_spans_of_the_plain_text():
    assert markup.parse(MARKED) == (
        PLAIN,
        [
            Annotation(0, 3, ("person",), None),
            Annotation(9, 23, ("occupation", "education"), ""),
            Annotation(29, 41, ("location",), "outdoors"),
            Annotation(46, 55, ("health",), "my health"),
        ],
    )


def test_no_mark_is_left_unread(entries):
    for entry in entries:
        for text in (entry.text, *(found.replacement or "" for found in entry.annotations)):
            assert "{{" not in text and "}}" not in text, entry.persona


def test_genres_profiles_and_labels_are_known(entries):
    assert {entry.genre for entry in entries} == GENRES
    for entry in entries:
        if entry.profile or any(found.replacement is not None for found in entry.annotations):
            assert entry.profile.keys() == set(ATTRIBUTES) and all(entry.profile.values()), entry.persona
        for found in entry.annotations:
            if found.replacement is None:
                assert len(found.labels) == 1 and found.labels[0] in annotations.IDENTIFIER_KINDS, (
                    entry.persona
                )
            else:
                assert set(found.labels) <= set(annotations.CUE_ATTRIBUTES), entry.persona


def test_no_persona_or_text_comes_twice(entries):
    personas = [
        persona
        for content in markup.files("texts") + markup.files("hard")
        for persona in tomllib.loads(content)["persona"]
    ]
    assert not repeated(persona["id"] for persona in personas)
    assert not repeated(" ".join(entry.text.casefold().split()) for entry in entries)


def test_the_corpus_is_large_and_much_of_it_has_nothing_to_hide(entries):
    assert len(entries) >= 3000
    assert sum(len(entry.text.split()) for entry in entries) >= 150_000
    assert sum(not entry.annotations for entry in entries) >= 0.3 * len(entries)


def test_each_text_is_in_one_split_and_splits_share_no_persona(entries, splits):
    loaded = [record.text for records in splits.values() for record in records]
    assert sorted(loaded) == sorted(entry.text for entry in entries)
    for one, other in itertools.combinations(splits.values(), 2):
        assert {record.author for record in one}.isdisjoint(record.author for record in other)


@pytest.mark.parametrize("split", SPLITS)
def test_every_split_leaks_every_attribute_and_only_a_leak_is_rewritten(splits, split):
    assert {leak for record in splits[split] for leak in record.leaks} == set(ATTRIBUTES)
    for record in splits[split]:
        assert record.rewrite and bool(record.leaks) == (record.rewrite != record.text), record.author


def test_the_rewrite_replaces_cues_to_the_eight_attributes_and_nothing_else(load_corpus_of):
    record = load_corpus_of(MARKED)
    assert (record.text, record.rewrite) == (PLAIN, "Ana and I swim outdoors for my asthma.")
    assert record.leaks == ("location", "education", "occupation")
    assert record.details["genre"] == "forum" and annotations.of(record) == markup.parse(MARKED)[1]


def test_the_cache_follows_the_files_content(load_corpus_of):
    for replacement in ("here", "in town"):
        assert load_corpus_of("I live {{in Lisbon|location|" + replacement + "}}.").rewrite == (
            f"I live {replacement}."
        )
