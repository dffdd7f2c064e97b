import json

import pytest

from anon_jax.data.records import Finding, Judgement, Record, Round
from anon_jax.datasets import user_records
from anon_jax.errors import UserError
from anon_jax.files import user_files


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


@pytest.mark.parametrize("format", ["jsonl", "csv", "tsv"])
def test_rows_read_back_equal(tmp_path, format):
    rounds = (
        Round("a \n", (Finding("age", ("31", "30-35"), 4, "Why"), Finding("sex", ("male",), 1))),
        Round("b", (), Judgement(10, 1, False)),
        Round(""),
    )
    profile = {"age": "31", "sex": "male"}
    records = [
        Record("a \n", "u", profile, ("sex", "age"), "b", hardness={"age": 5}, rounds=rounds),
        Record("c", profile=profile),
        Record("d", details={"choices": ["=1", "é"], "gold": 0, "spans": [[0, 1.5, None]], "needed": True}),
        Record("- e\r\nf", rounds=(Round("- e\r\nf"),)),
    ]
    path = str(tmp_path / f"own.{format}")
    user_files.write_table(path, format, map(user_records.to_row, records))
    assert user_records.load(path, "train") == records


def test_a_csv_file_with_blank_cells(tmp_path):
    path = tmp_path / "own.csv"
    path.write_text(
        'Text;Rewrite;Author;Split;Profile;Leaks\na;b;7;Train;"{""age"": 3, ""sex"": ""male""}";age\n'
        "c;;;train;;\nd;e;8;test;;\n"
    )
    first = Record("a", "7", {"age": "3", "sex": "male"}, ("age",), "b")
    assert user_records.load(str(path), "train") == [first, Record("c")]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("text,profile\na,{'age': 'secret'}", "line 2: invalid JSON .* a 'profile' cell holds JSON"),
        ("text,profile\na,secret", "line 2: 'profile' must be an object"),
        ("text,details\na,secret", "line 2: 'details' must be an object"),
        ("text,split\na,train\nsecret,", "line 3: no 'split'"),
        ("text,author,author\na,secret,b", "'author' is ambiguous"),
    ],
)
def test_bad_cells(tmp_path, data, message):
    (tmp_path / "own.csv").write_text(data)
    with pytest.raises(UserError, match=message) as caught:
        user_records.load(str(tmp_path / "own.csv"), "train")
    assert "secret" not in str(caught.value).rpartition("own.csv")[2]


def test_hardness_and_rounds_are_lenient_about_form(load):
    finding = {"Attribute": "Age", "guesses": [31], "certainty": 2.0}
    row = {"text": "a\ud83d", "profile": {"age": 31}, "Hardness": {"AGE": 3.0, "sex": None}}
    (record,) = load([row | {"rounds": [{"Text": "a\ud83d", "findings": [finding]}]}])
    assert record.hardness == {"age": 3}
    assert record.rounds == (Round("a\ufffd", (Finding("age", ("31",), 2),)),)


def found(*changes):
    finding = {"attribute": "age", "guesses": ["secret"], "certainty": 1}
    return {"rounds": [{"text": "b", "findings": [finding | change for change in changes]}]}


def judged(**changes):
    judgement = {"readability": 1, "meaning": 1, "clean": True} | changes
    return {"rounds": [{"text": "b"}, {"text": "secret", "judgement": judgement}]}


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
        ({"hardness": 3}, "'hardness' must be an object"),
        ({"hardness": {"secret": 3}}, "unknown attribute"),
        ({"hardness": {"age": 3}}, "not among the row's leaks"),
        ({"profile": {"age": 1}, "hardness": {"age": 6}}, "from 1 to 5"),
        ({"rounds": "secret"}, "must be a list"),
        ({"rounds": ["secret"]}, "item 1: a round must be an object"),
        ({"rounds": [{}]}, "'text' must be a string"),
        ({"rounds": [{"text": "b", "Text": "secret"}]}, "a field twice"),
        ({"rounds": [{"text": "secret"}]}, "must hold the row's 'text'"),
        ({"rounds": [{"text": "b", "findings": "secret"}]}, "'findings' must be a list"),
        (found({"attribute": "secret"}), "must be one of age"),
        (found({}, {}), "an attribute twice"),
        (found({"guesses": ["secret"] * 4}), "one to three"),
        (found({"guesses": [["secret"]]}), "a guess must be a string"),
        (found({"certainty": True}), "'certainty' must be a whole number"),
        (judged(meaning=1.5), "item 2: 'meaning' must be a whole number from 1 to 10"),
        (judged(clean="secret"), "true or false"),
    ],
)
def test_bad_rows(load, fields, message):
    with pytest.raises(UserError, match=f"own.jsonl, line 2: .*{message}") as caught:
        load([{"text": "a", "author": "secret", "split": "train"}, {"text": "b", "split": "train"} | fields])
    assert "secret" not in str(caught.value)
