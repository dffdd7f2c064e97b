import pytest

from anon_jax.data.records import SPLITS, Record
from anon_jax.datasets import builders, sources
from anon_jax.errors import UserError


@pytest.mark.parametrize("name", ["own.txt", "own"])
def test_a_path_is_the_users_own_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text("one\n\ntwo\n")
    assert sources.load(name, "test") == [Record("one"), Record("two")]


@pytest.mark.parametrize(
    ("source", "split", "message"),
    [
        ("synthpia", "train", "did you mean 'synthpai'"),
        ("builtin", "tset", "did you mean 'test'"),
        ("absent.jsonl", "train", "cannot read absent.jsonl"),
    ],
)
def test_mistakes(source, split, message):
    with pytest.raises(UserError, match=message):
        sources.load(source, split)


def test_the_toy_data_is_found_from_any_folder_and_its_splits_share_no_text(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    splits = [sources.load("toy", split) for split in SPLITS]
    texts = [record.text for records in splits for record in records]
    assert all(splits) and len(set(texts)) == len(texts)


def test_every_builder_is_a_source():
    assert sources.SOURCES.keys() == {"reanon", "toy", *builders.BUILDERS}
