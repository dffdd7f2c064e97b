import json

import pytest

from anon_jax.files import inputs, user_files


@pytest.fixture
def saved(tmp_path):
    def saved(data):
        (tmp_path / "in.json").write_bytes(data if isinstance(data, bytes) else data.encode())
        return tmp_path / "in.json"

    return saved


@pytest.mark.parametrize(
    ("data", "format", "texts"),
    [
        ('\ufeff [{"text": "a"},\r\n{"text": null}]\n', "json", ["a", ""]),
        ('["a", null, "b"]', "json", ["a", "", "b"]),
        ("[]", "json", []),
        ('{"posts": ["a", "b"]}', "json", ["a", "b"]),
        ('{"n": 2, "Text": ["a", "b"]}', "json", ["a", "b"]),
        ('{\n"n": 2, "posts": ["a", "b"]}', "json", ["a", "b"]),
        ('{"tags": ["x"], "messages": [{"text": "a"}], "more": {"k": []}}', "json", ["a"]),
        ('{"text": "a", "tags": ["x", "y"]}', "jsonl", ["a"]),
        ('{"text": "a"}\n{"text": "b"}', "jsonl", ["a", "b"]),
        (" \n", "jsonl", []),
    ],
)
def test_shapes(saved, data, format, texts):
    table = user_files.read_table(str(saved(data)))
    assert (table.format, table.texts("text")) == (format, texts)
    assert [row.line for row in table.rows] == list(range(1, len(texts) + 1))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('[\n{"text": "secret"},\n]', ", line 3: invalid JSON (Expecting value)"),
        ('[{"text": "secret"}\n{"text": "b"}]', ", line 2: invalid JSON (Expecting ',' or ']')"),
        ('[\n{"text": "secret', ", line 2: invalid JSON (Unterminated string"),
        ('["secret"', ", line 1: the JSON ends too soon"),
        ('["a"]\n["secret"]', ", line 2: more follows"),
        ('[\n{"text": "secret", "text": "b"}]', ", line 2: an object has a duplicate key"),
        ('{"posts": ["a"], "posts": ["secret"]}', ", line 1: an object has a duplicate key"),
        ('{"posts": ["a"], secret: 1}', ", line 1: invalid JSON (Expecting a name"),
        pytest.param(b'["' + b"a" * 2**20 + b'",\n"secret \xe9"]', ", line 2: not valid UTF-8", id="late"),
        ('[{"text": "a"}, "secret"]', ", item 2: the items must be all objects or all strings"),
        ('[["secret"]]', ", item 1: the items must be"),
        ('[{"text": "a"}, {"text": ["secret"]}]', ", item 2: 'text' must be a string"),
        ('{"posts": [{"body": "secret"}]}', ": no column 'text'; found 'body'"),
        ('{"body": "secret", "tags": ["a"]}', ": no column 'text'; found 'body', 'tags'"),
        ('{"a": [{"text": "a"}], "b": [{"text": "secret"}]}', ", line 1: an object with several arrays"),
        ('{\n"text": "secret", "tags": ["a"]}', ", line 1: a row outside an array"),
        ('{\n"a": "secret"}', ", line 1: an object with no array"),
        ('"secret"', ", line 1: neither an array nor an object"),
        pytest.param("[" * 100_000, ", line 1: a number is too long or the nesting too deep", id="deep"),
    ],
)
def test_refusals(saved, refused, data, message):
    assert refused(saved(data)).startswith(message)


def test_all_around_the_rows_is_copied(saved, rewrite):
    data = '{\n  "v": 1.50,\n  "tags": [ "\\u00e9" ],\n  "posts": [\n {"n": 1e999, "text": "secret"}\n]}\n'
    output, notices = rewrite(saved(data), score=0.5)
    assert output.read_text() == data.replace('"secret"', '"plain", "score": 0.5')
    assert "beside the array are copied, not anonymized: 'v', 'tags'" in notices


def test_a_copy_beside_the_array_is_replaced(saved, rewrite):
    data = '{"top": {"best": "secret"}, "old": ["secret"], "posts": [{"text": "secret"}]}'
    assert rewrite(saved(data))[0].read_text() == data.replace("secret", "plain")


def test_an_array_of_strings_stays_one(saved, rewrite):
    assert rewrite(saved('["secret", "b"]'), score=0.5)[0].read_text() == '["plain", "b"]'


@pytest.mark.parametrize("chunk", range(1, 40))
def test_a_value_may_be_cut_anywhere(saved, refused, monkeypatch, chunk):
    monkeypatch.setattr(inputs, "CHUNK", chunk)
    rows = [{"text": "\U0001f600\\" * n, "x": [-1.5e-7, True, None, float("-inf")]} for n in range(5)]
    data = json.dumps({"n": 10**40, "rows": rows, "f": 1.25e30}, indent=1)
    assert [row.fields for row in user_files.read_table(str(saved(data))).rows] == rows
    assert refused(saved(data[:-1] + "]")).startswith(f", line {len(data.splitlines())}:")
