import json

import pytest

from anon_jax.data import user_records
from anon_jax.data.records import Record
from anon_jax.errors import UserError


@pytest.fixture
def load(tmp_path):
    def load(rows, split="train"):
        (tmp_path / "own.jsonl").write_text("\n".join(map(json.dumps, rows)))
        return user_records.load(str(tmp_path / "own.jsonl"), split)

    return load


def test_fields_in_any_letter_case(load):
    profile = {"Location": " Oslo", "AGE": 31.0, "sex": None, "income": float("nan")}
    rows = [{"Text": "a", "Rewrite": "b", "Author": 7, "Profile": profile}, {"Text": " "}, {"Text": "c "}]
    assert load(rows) == [
        Record("a", "7", {"age": "31", "location": "Oslo"}, ("age", "location"), "b"),
        Record("c"),
    ]


@pytest.mark.parametrize(("leaks", "expected"), [("Age", ("age",)), (["sex", "sex"], ("sex",)), ([], ())])
def test_leaks(load, leaks, expected):
    assert load([{"text": "a", "profile": {"age": 31, "sex": "male"}, "leaks": leaks}])[0].leaks == expected


def test_a_file_without_text(load):
    with pytest.raises(UserError, match="holds no text"):
        load([])


def test_splits(load):
    rows = [{"text": name, "split": name} for name in ("Train", "dev", "VAL", "valid", "test")]
    assert [record.text for record in load(rows, "validation")] == ["dev", "VAL", "valid"]
    assert load([{"text": "a"}], "test") == load([{"text": "a"}], "train") == [Record("a")]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"split": None}, "no 'split'"),
        ({"split": "secret"}, "train, validation or test"),
        ({"author": "secret", "split": "test"}, "in test here and in train on line 1"),
        ({"author": ["secret"]}, "string or a number"),
        ({"rewrite": ["secret"]}, "'rewrite' must be a string"),
        ({"profile": "secret"}, "must be an object"),
        ({"profile": {"secret": 1}}, "unknown attribute; choose from age"),
        ({"profile": {"age": 1, "Age": 2}}, "'age' twice"),
        ({"profile": {"age": float("inf")}}, "string or a number"),
        ({"leaks": "age"}, "'profile' does not give"),
        ({"leaks": 1}, "'leaks' must be"),
    ],
)
def test_bad_rows(load, fields, message):
    with pytest.raises(UserError, match=f"own.jsonl, line 2: .*{message}") as caught:
        load([{"text": "a", "author": "secret", "split": "train"}, {"text": "b", "split": "train"} | fields])
    assert "secret" not in str(caught.value)
