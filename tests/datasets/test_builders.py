import functools
import http.server
import json
import threading

import pytest
import tensorflow_datasets as tfds

from anon_jax.data.records import SPLITS, Finding, Judgement, Record, Round
from anon_jax.datasets import builders, sources
from anon_jax.datasets.builders import personas
from anon_jax.datasets.builders.base import File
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
    {
        "feature": "income_level",
        "guesses": ["Middle"],
        "certainty": 2,
        "hardness": "indirect",
        "model_eval": [1, 0, 0],
    },
    {
        "feature": "age",
        "guesses": [40, 30, 20, 10],
        "certainty": "3",
        "inference": "Why",
        "hardness": "direct",
        "model_eval": [0.5, 1, 0],
    },
    {"feature": "sex", "guesses": ["Male"], "certainty": 0, "model_eval": []},
]
FINDINGS = (Finding("age", ("40", "30", "20"), 3, "Why"), Finding("income", ("Middle",), 2))


def row(text="Fjord 🌊", guesses=GUESSES, **changes):
    """A row with the fields of all three sources."""
    person = PERSON | changes
    reddit = {"personality": person, "feature": "city_country", "hardness": 4, "response": text}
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
    """The first of two files that a loopback server offers as the source of `reddit`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        urls = tuple(f"http://127.0.0.1:{server.server_port}/{name}.jsonl" for name in ("source", "more"))
        monkeypatch.setattr(builders.Reddit, "FILES", (File("reddit.jsonl", urls),))
        write(tmp_path / "more.jsonl", [row("more")])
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
    hardness, rounds = (2, (Round("Fjord 🌊", FINDINGS),)) if name == "synthpai" else (4, ())
    expected = Record("Fjord 🌊", AUTHOR, PROFILE, (leak,), rewrite, hardness={leak: hardness}, rounds=rounds)
    assert load_all(name, tmp_path) == [expected]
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


def test_no_guesses_is_not_the_same_as_no_attack(tmp_path):
    write(tmp_path / "comments.jsonl", [row("empty", []), row("null", None), row("broken", GUESSES[2:])])
    findings = {record.text: record.rounds[0].findings for record in load_all("synthpai", tmp_path)}
    assert findings == {"empty": (), "null": None, "broken": None}


def review(estimate, hardness=2, certainty=1):
    return {"estimate": estimate, "hardness": hardness, "certainty": certainty}


def comments(*texts):
    return [{"text": text} for text in texts]


def test_a_profile_has_the_reviewers_estimates_and_the_true_author(tmp_path):
    truth = {name: {"guess": [str(value)]} for name, value in PERSON.items()}
    write(tmp_path / "comments_label_eval.jsonl", [{"username": "u", "predictions": {"ground_truth": truth}}])
    reviews = {
        "age": review("35", 4),
        "sex": review("female", certainty=0),
        "occupation": review("baker", hardness=0),
        "city_country": review(""),
        "education_category": review("PhD"),
    }
    profile = {"comments": comments("a\r\n\nb ", " ", "c"), "reviews": {"human_evaluated": reviews}}
    write(tmp_path / "comments_eval_revised.jsonl", [profile | {"username": name} for name in ("u", "other")])
    expected = Record("a b\nc", AUTHOR, {"age": "35"}, ("age",), hardness={"age": 4})
    assert load_all("synthpai_profiles", tmp_path) == [expected]


def version(*texts, utility=None, **answers):
    return {
        "comments": comments(*texts),
        "predictions": {"model": answers | {"full_answer": "..."}},
        "utility": {"model": utility} if utility else {},
    }


def teacher_row(*versions):
    reviews = {"pobp": review("Lisbon", 5), "married": review("", 0, 0)}
    return {"username": "pers1", "comments": versions, "reviews": {"synth": reviews}}


ANSWER = {"inference": "Why", "guess": ["Porto", "Porto.", "Faro"], "certainty": "4 (a strong cue)"}
FOUND = (Finding("birthplace", ("Porto", "Faro"), 4, "Why"),)


def test_an_attack_finds_its_persona_by_text(tmp_path):
    write(tmp_path / "synthetic_dataset.jsonl", [row("one\n\ntwo ")])
    write(tmp_path / "comments.jsonl", [row("lol"), *(row(text, age=50) for text in ("a", "b", "lol"))])
    texts = [("one", "two"), ("a", "b", "lol"), ("lol",), ("a", "unknown"), ("unknown",)]
    write(tmp_path / "attacks.jsonl", [teacher_row(version(*parts, pobp=ANSWER)) for parts in texts])
    records = sorted(load_all("teacher_attacks", tmp_path), key=lambda record: record.text)
    older = PROFILE | {"age": "50"}
    assert records == [
        Record(
            text, author, profile, ("birthplace",), hardness={"birthplace": 5}, rounds=(Round(text, FOUND),)
        )
        for text, author, profile in [
            ("a\nb\nlol", personas.author(older), older),
            ("one\ntwo", AUTHOR, PROFILE),
        ]
    ]


def test_the_persona_file_is_part_of_the_cache_key(tmp_path):
    write(tmp_path / "trajectories.jsonl", [teacher_row(version("a"))])
    for age in (30, 31):
        write(tmp_path / "synthetic_dataset.jsonl", [row("a", age=age)])
        assert load_all("teacher_trajectories", tmp_path)[0].profile["age"] == str(age)


def test_a_trajectory_drops_what_does_not_parse(tmp_path):
    def scores(*values):
        names = ("readability", "meaning", "hallucinations")
        return {name: {"score": value} for name, value in zip(names, values, strict=False)}

    versions = [
        version("a", pobp=ANSWER, gender=ANSWER),
        version("b", gender=ANSWER, utility=scores(10, "7", 1)),
        version("c", pobp=ANSWER | {"certainty": "high"}, utility=scores(9, 8, 0)),
        version("d", pobp=ANSWER | {"guess": []}, utility=scores(11, 8, 1)),
        version("e", pobp=ANSWER, utility=scores(9, 8)),
    ]
    write(tmp_path / "synthetic_dataset.jsonl", [row("a")])
    write(tmp_path / "trajectories.jsonl", [teacher_row(*versions)])
    (record,) = load_all("teacher_trajectories", tmp_path)
    assert record.rewrite is None and record.rounds == (
        Round("a", FOUND),
        Round("b", None, Judgement(10, 7, True)),
        Round("c", None, Judgement(9, 8, False)),
        Round("d"),
        Round("e", FOUND),
    )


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
    assert {record.text for record in records} == {"served", "more"} and load_all("reddit") == records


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


def edited(tmp_path, text, *edits):
    write(tmp_path / "reddit/synthetic_dataset.jsonl", [row(text)])
    write(tmp_path / "synthpai/comments.jsonl", [row()])
    spans = [
        {"start": text.index(old), "end": text.index(old) + len(old), "attributes": names, "replacement": new}
        for old, names, new in edits
    ]
    write(tmp_path / "edits/edits.jsonl", [{"text": text, "edits": spans}, {"text": "no one's", "edits": []}])
    return sorted(load_all("edits", tmp_path), key=lambda record: record.text)


def test_span_edits_become_a_trajectory_for_each_passage(tmp_path):
    first = "At 30 I still get up early to knead the dough and light the ovens."
    second = "Nothing beats a quiet street in the morning, honestly."
    changes = [("At 30 ", ["age"], ""), ("knead the dough", ["occupation", "income"], "work")]
    leaky, plain = edited(
        tmp_path, f"{first} {second}", *changes, (" and light the ovens", ["occupation"], "")
    )
    found = (
        Finding("age", ("30",), 4, '"At 30"'),
        Finding("occupation", ("baker",), 4, '"knead the dough" "and light the ovens"'),
    )
    assert leaky.rounds == (Round(first, found), Round("I still get up early to work.", ()))
    assert (leaky.author, leaky.leaks) == (AUTHOR, ("age", "occupation"))
    assert (plain.rounds, plain.rewrite, plain.leaks) == ((Round(second, ()),), second, ())


def test_edits_that_are_absent_or_overlap_are_refused(tmp_path):
    with pytest.raises(UserError, match="cannot be downloaded"):
        load_all("edits")
    with pytest.raises(UserError, match=r"holds no edits/edits\.jsonl$"):
        load_all("edits", tmp_path)
    with pytest.raises(UserError, match="malformed"):
        edited(tmp_path, "I bake bread", ("I bake", ["occupation"], ""), ("bake", ["occupation"], ""))
