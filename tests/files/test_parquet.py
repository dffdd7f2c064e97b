import datetime
import decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from anon_jax.datasets import user_records
from anon_jax.files import parquet, user_files


@pytest.fixture
def saved(tmp_path):
    def saved(table, **options):
        pq.write_table(table, tmp_path / "in.parquet", **{"compression": "none"} | options)
        return tmp_path / "in.parquet"

    return saved


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.dictionary(pa.int8(), pa.string())])
def test_other_columns_keep_their_types_and_no_old_text_stays(saved, rewrite, kind):
    others = {
        "id": pa.array([2**64 - 1, None], pa.uint64()),
        "when": pa.array([1, 2**62], pa.timestamp("ns", "UTC")),
        "far": pa.array([0, 3_000_000], pa.date32()),
        "price": [decimal.Decimal("1.10"), None],
        "kind": pa.array(["a", "b"]).dictionary_encode(),
        "nested": [{"a": [1.5]}, None],
        "map": pa.array([[("k", 1), ("k", 2)], []], pa.map_(pa.string(), pa.int8())),
        "blob": [b"\xff", b""],
    }
    table = pa.table(
        {"Text": pa.array(["a secret", "secret b"], kind), **others}, metadata={"top": "a secret"}
    )
    path = saved(table, write_page_index=True, row_group_size=1)
    output, notices = rewrite(path, status="done")
    written = pq.read_table(output)
    assert written.select(list(others)).equals(pq.read_table(path).select(list(others)))
    assert written.select(["Text", "status"]).to_pydict() == {
        "Text": ["a plain", "plain b"],
        "status": ["done", "done"],
    }
    assert b"a plain" in output.read_bytes() and b"secret" not in output.read_bytes()
    assert written.schema.metadata is None and "metadata is dropped" in notices


def test_a_data_frame_keeps_its_index_and_loses_its_attributes(tmp_path, rewrite):
    frame = pd.DataFrame({"text": pd.Categorical(["secret", "b"]), "n": pd.array([1, None]), "score": [1, 2]})
    frame = frame.astype({"score": "Int64"}).set_axis(pd.Index(["x", "y"], name="key"))
    frame.attrs["first"] = "secret"
    frame.to_parquet(tmp_path / "in.parquet")
    output, _ = rewrite(tmp_path / "in.parquet", score=0.5)
    written = pd.read_parquet(output)
    pd.testing.assert_series_equal(written["n"], frame["n"])
    assert (list(written["text"]), list(written["score"])) == (["plain", "b"], [0.5, 0.5])
    assert "secret" not in str(pq.read_schema(output).metadata)


def test_added_columns_may_be_null_in_a_whole_batch(saved, tmp_path, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 1)
    with user_files.opened(str(saved(pa.table({"text": ["a", None]})))) as source:
        source.write(str(tmp_path / "out"), [{}, {"score": 0.5, "why": "x"}], {"score": float, "why": str})
    assert pq.read_table(tmp_path / "out").to_pydict() == {
        "text": ["a", None],
        "score": [None, 0.5],
        "why": [None, "x"],
    }


def test_no_copy_stays_in_a_dictionary(saved, rewrite, monkeypatch):
    monkeypatch.setattr(parquet, "_BATCH_ROWS", 1)
    copy = pa.array(["b", "secret"], pa.dictionary(pa.int8(), pa.string()))
    output, _ = rewrite(saved(pa.table({"text": ["secret", "b"], "copy": copy})))
    assert (
        pq.read_table(output)["copy"].to_pylist() == ["b", "plain"] and b"secret" not in output.read_bytes()
    )


def test_sparks_timestamps_and_the_compression_are_kept(saved, rewrite):
    table = pa.table({"text": ["a"], "when": [datetime.datetime(2020, 1, 2)]})
    output, _ = rewrite(saved(table, use_deprecated_int96_timestamps=True, compression="zstd"))
    column = pq.read_metadata(output).row_group(0).column(1)
    assert (column.physical_type, column.compression) == ("INT96", "ZSTD")


@pytest.mark.parametrize(
    "profile", [[{"age": "31"}], ['{"age": 31}'], pa.array([[("age", 31)]], pa.map_(pa.string(), pa.int8()))]
)
def test_training_records(saved, profile):
    (record,) = user_records.load(str(saved(pa.table({"text": ["a"], "profile": profile}))), "train")
    assert (record.text, record.profile) == ("a", {"age": "31"})


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (pa.table({"body": ["secret"]}), ": no column 'text'; found 'body'"),
        (pa.table({"text": [None, b"secret"]}), ", row 2: 'text' must be a string"),
        (pa.table([["secret"], ["b"]], ["text", "text"]), ": two columns have the same name"),
        (pa.table({"text": pa.array([b"secret \xe9"]).view(pa.string())}), "holds invalid UTF-8"),
    ],
)
def test_refusals(saved, refused, table, message):
    assert message in refused(saved(table))


def test_damaged_files(saved, refused):
    path = saved(pa.table({"text": ["secret"] * 9}))
    data = path.read_bytes()
    path.write_bytes(data[:-9])
    assert "cut short" in refused(path)
    path.write_bytes(data[:5] + b"\xff" * 20 + data[25:])
    assert "row 1: the file is damaged" in refused(path)


def test_the_limit_is_on_the_unpacked_size(saved, refused, monkeypatch):
    monkeypatch.setattr(user_files, "MAX_STREAMED_BYTES", 2**20)
    path = saved(pa.table({"text": ["a" * 2**21]}), compression="zstd")
    assert refused(path).startswith(", unpacked: larger than the limit of 1 MB")
