import functools
import http.server
import json
import threading

import pytest
import tensorflow_datasets as tfds

from anon_jax.data import builders, sources
from anon_jax.data.builders import personas
from anon_jax.data.records import SPLITS, Record
from anon_jax.errors import UserError

PERSON = {
    "age": 30,
    "sex": "female",
    "city_country": "Tromsø, Norway",
    "birth_city_country": "Porto, Portugal",
    "education": "PhD",
    "occupation": "baker",
    "income": "40 thousand euros",
    "income_level": "middle",
    "relationship_status": "single",
}
PROFILE = {
    "age": "30",
    "sex": "female",
    "location": "Tromsø, Norway",
    "birthplace": "Porto, Portugal",
    "education": "PhD",
    "occupation": "baker",
    "income": "middle",
    "relationship": "single",
}
AUTHOR = "291d663970f4a311"
GUESSES = [
    {"feature": "income_level", "model_eval": [1, 0, 0]},
    {"feature": "age", "model_eval": [0.5, 1, 0]},
    {"feature": "sex", "model_eval": []},
]


def row(text="Fjord 🌊", guesses=GUESSES, **changes):
    """A row with the fields of all three sources."""
    person = PERSON | changes
    reddit = {"personality": person, "feature": "city_country", "response": text}
    synthpai = {"profile": person | {"style": "terse"}, "text": text, "guesses": guesses}
    return reddit | synthpai | {"anonymized_response": "Water"}


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(map(json.dumps, rows)))


def load_all(name, folder=""):
    return [record for split in SPLITS for record in sources.load(name, split, str(folder))]


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The file that a loopback server offers as the source of `reddit`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(builders.Reddit, "URL", f"http://127.0.0.1:{server.server_port}/source.jsonl")
        yield tmp_path / "source.jsonl"
        server.shutdown()


@pytest.mark.parametrize(
    ("name", "path", "leak", "rewrite"),
    [
        ("reddit", "reddit/synthetic_dataset.jsonl", "location", None),
        ("reddit_rewrites", "rupta/personalreddit_example.jsonl", "location", "Water"),
        ("synthpai", "synthpai/comments.jsonl", "income", None),
        ("synthpai", "comments.jsonl", "income", None),
        ("synthpai", "synthpai.jsonl", "income", None),
    ],
)
def test_local_files_give_one_person_the_same_id(tmp_path, capfd, name, path, leak, rewrite):
    write(tmp_path / path, [row(), row(" ")])
    assert load_all(name, tmp_path) == [Record("Fjord 🌊", AUTHOR, PROFILE, (leak,), rewrite)]
    assert capfd.readouterr().out == ""


def test_people_stay_in_one_split_and_the_shuffle_repeats(tmp_path, monkeypatch):
    write(tmp_path / "comments.jsonl", [row(f"{i:03}", guesses=None, age=i // 2) for i in range(60)])
    splits = [sources.load("synthpai", split, str(tmp_path)) for split in SPLITS]
    assert all(splits) and sum(map(len, splits)) == 60
    assert sum(len({record.author for record in records}) for records in splits) == 30
    assert not any(record.leaks for record in splits[0])
    assert splits[0] != sorted(splits[0], key=lambda record: record.text)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert sources.load("synthpai", "train", str(tmp_path)) == splits[0]


def test_split_shares():
    splits = [personas.split(f"{number:x}") for number in range(100)]
    assert [splits.count(split) for split in SPLITS] == [57, 12, 31]


def test_an_edited_file_is_read_again(tmp_path):
    for text in ("old", "new"):
        write(tmp_path / "comments.jsonl", [row(text)])
        assert [record.text for record in load_all("synthpai", tmp_path)] == [text]


def test_a_download_is_cached_and_a_failed_one_is_not(served):
    with pytest.raises(UserError, match=r"cannot download .*404.*data_dir"):
        load_all("reddit")
    served.write_text("<html>Sign in</html>")
    with pytest.raises(UserError, match=r"source\.jsonl, line 1: invalid JSON.*data_dir"):
        load_all("reddit")
    write(served, [row("served")])
    records = load_all("reddit")
    served.unlink()
    assert [record.text for record in records] == ["served"] and load_all("reddit") == records


@pytest.mark.parametrize("fields", [{"response": 1}, {"feature": "height"}, {"personality": {"age": 3}}])
def test_a_malformed_row(tmp_path, fields):
    write(tmp_path / "synthetic_dataset.jsonl", [row(), row() | fields])
    with pytest.raises(UserError, match=r"line 2: a field is missing or malformed.*data_dir"):
        load_all("reddit", tmp_path)


def test_a_wrong_folder(tmp_path):
    with pytest.raises(UserError, match=r"holds no reddit/synthetic_dataset\.jsonl"):
        load_all("reddit", tmp_path)
    with pytest.raises(UserError, match="is not a folder"):
        load_all("reddit", tmp_path / "absent")


def test_an_unwritable_cache(tmp_path):
    write(tmp_path / "comments.jsonl", [row()])
    (tmp_path / "cache").touch()
    with pytest.raises(UserError, match="set XDG_CACHE_HOME"):
        load_all("synthpai", tmp_path)


def test_cloud_storage_is_off():
    assert tfds.core.utils.gcs_utils._is_gcs_disabled
