import csv
import hashlib
import io
import json
import os
import random
import subprocess
import sys
import threading

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from anon_jax.errors import UserError
from anon_jax.files import inputs, user_files

TABLES = ["csv", "tsv", "jsonl", "json", "parquet", "xlsx"]
ROWS = [{"id": "1", "Text": "a"}, {"id": "2", "Text": "b"}]


def save(path, rows):
    """Writes rows in the format of the suffix, with that format's own library."""
    grid = [list(rows[0]), *(list(row.values()) for row in rows)]
    match path.suffix:
        case ".csv" | ".tsv":
            with path.open("w", newline="", encoding="utf-8") as file:
                csv.writer(file, delimiter="," if path.suffix == ".csv" else "\t").writerows(grid)
        case ".jsonl":
            path.write_text("".join(json.dumps(row) + "\n" for row in rows))
        case ".json":
            path.write_text(json.dumps(rows))
        case ".txt":
            path.write_text("".join(row["Text"] + "\n" for row in rows))
        case ".parquet":
            pq.write_table(pa.Table.from_pylist(rows), path)
        case ".xlsx":
            book = openpyxl.Workbook()
            for row in grid:
                book.active.append(row)
            for cell in (cell for row in book.active for cell in row):
                cell.data_type = "s"
            book.save(path)
    return str(path)


def load(path):
    match path.suffix:
        case ".csv" | ".tsv":
            with path.open(newline="", encoding="utf-8") as file:
                return list(csv.DictReader(file, delimiter="," if path.suffix == ".csv" else "\t"))
        case ".jsonl":
            return list(map(json.loads, path.read_bytes().splitlines()))
        case ".json":
            return json.loads(path.read_bytes())
        case ".parquet":
            return pq.read_table(path).to_pylist()
    header, *rows = openpyxl.load_workbook(path, data_only=True).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


@pytest.mark.parametrize("format", TABLES)
@pytest.mark.parametrize("seed", range(15))
def test_round_trip(tmp_path, format, seed):
    rng = random.Random(seed)
    pieces = [*",;\t|\"' =+@é\n\u2028\\[]{}<&\U0001f600", "word", "null", "007"]

    def words():
        return "".join(rng.choices(pieces, k=rng.randint(0, 5))) + "x"

    names = rng.sample(["id", "a, b", "é", "Text"], 4)
    rows = [{name: words() for name in names} for _ in range(rng.randint(1, 9))]
    changes = [{"status": f"s{words()}", "score": rng.random()} for _ in rows]
    changes = [change | {"Text": f"new{words()}"} if rng.random() < 0.7 else change for change in changes]
    path, output = tmp_path / f"in.{format}", tmp_path / f"out.{format}"
    with user_files.opened(save(path, rows)) as source:
        assert (source.format, source.count, source.column("text")) == (format, len(rows), "Text")
        assert source.content.digest() == hashlib.sha256(path.read_bytes()).hexdigest()
        assert [row.fields for row in source] == rows
        assert list(source) == user_files.read_table(str(path)).rows
        assert [source.text(row, "Text") for row in source] == [row["Text"] for row in rows]
        source.write(str(output), iter(changes), {"status": str, "score": float})
    written = [list((row | {"score": float(row["score"])}).items()) for row in load(output)]
    assert written == [list((row | change).items()) for row, change in zip(rows, changes, strict=True)]


@pytest.mark.parametrize("format", TABLES)
def test_an_added_column_that_exists_is_overwritten(tmp_path, format):
    rows = [{" Status": "old", "Text": text} for text in "ab"]
    with user_files.opened(save(tmp_path / f"in.{format}", rows)) as source:
        assert "Status" in str(source.notices()) and "Status" not in str(source.notices(["status"]))
        source.write(str(tmp_path / f"out.{format}"), [{"status": "new"}, {}], {"status": str})
    first, second = load(tmp_path / f"out.{format}")
    assert first == {" Status": "new", "Text": "a"} and not second[" Status"]


@pytest.mark.parametrize("format", [*TABLES, "txt"])
@pytest.mark.parametrize("count", [1, 3])
def test_the_wrong_number_of_changes_leaves_no_output(tmp_path, format, count):
    with (
        user_files.opened(save(tmp_path / f"in.{format}", ROWS)) as source,
        pytest.raises(ValueError, match="zip"),
    ):
        source.write(str(tmp_path / "out"), [{}] * count, {})
    assert os.listdir(tmp_path) == [f"in.{format}"]


@pytest.mark.parametrize("format", [*TABLES, "txt"])
def test_from_standard_input_to_standard_output(tmp_path, monkeypatch, capsysbinary, format):
    path = tmp_path / f"in.{format}"
    save(path, ROWS)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(path.read_bytes())))
    with user_files.opened("-", format=format if format.endswith("sv") else "") as source:
        (key,) = source.text_keys
        source.write("-", ({key: source.text(row, key).upper()} for row in source), {})
    path.write_bytes(capsysbinary.readouterr().out)
    assert user_files.read_table(str(path)).texts("text") == ["A", "B"]


def test_a_named_pipe_is_read_more_than_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=["id,text\n1,a\n"], daemon=True).start()
    with user_files.opened(str(pipe)) as source:
        assert [source.text(row, "text") for row in source] == ["id,text", "1,a"]
        assert "looks like a CSV header" in source.notices()[0]


@pytest.mark.parametrize(
    ("data", "written"), [("\ufeffa\r\n\r\nb", "\ufeffx y\r\n\r\n\r\n"), ("a\nb\rc\n", "x y\nb\r\r")]
)
def test_plain_text_keeps_its_lines_and_gains_no_column(tmp_path, data, written):
    (tmp_path / "in.txt").write_bytes(data.encode())
    with user_files.opened(str(tmp_path / "in.txt")) as source:
        source.write(str(tmp_path / "out"), [{"text": "x\ny", "n": 1.0}, {}, {"text": None}], {"n": float})
        assert not source.has_columns and not source.notices()
    assert (tmp_path / "out").read_bytes().decode() == written


def test_only_a_changed_csv_cell_is_guarded(tmp_path):
    with user_files.opened(save(tmp_path / "in.csv", [{"id": "=1", "text": "-a"}] * 2)) as source:
        changes = [{"text": "-a", "n": -1.0}, {"text": "=b", "n": float("nan")}]
        source.write(str(tmp_path / "out"), changes, {"n": float})
    assert (tmp_path / "out").read_text() == "id,text,n\n=1,-a,-1.0\n=1,'=b,\n"


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ('{"text": 5}', "line 3: 'text' must be a string"),
        ('{"TEXT": "a"}', "ambiguous"),
        ('{"text": "a', "line 3: invalid JSON"),
    ],
)
def test_opening_finds_a_fault_in_the_last_row(tmp_path, last, message):
    (tmp_path / "in.jsonl").write_text('{"text": "a"}\n' * 2 + last)
    with pytest.raises(UserError, match=message), user_files.opened(str(tmp_path / "in.jsonl")):
        pass


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("in.txt", "a\n" + "b" * 2**21),
        ("in.csv", 'text\n"' + "b\n" * 2**20),
        ("in.json", '[\n"' + "b" * 2**21),
    ],
    ids=["line", "cell", "item"],
)
def test_a_row_that_is_too_long(tmp_path, monkeypatch, name, data):
    monkeypatch.setattr(inputs, "MAX_ROW", 2**20)
    (tmp_path / name).write_text(data)
    with pytest.raises(UserError, match="line 2: a row is longer than the limit of 1 MB"):
        user_files.read_table(str(tmp_path / name))


@pytest.mark.parametrize("format", TABLES)
def test_no_copy_of_a_text_stays_in_any_row(tmp_path, rewrite, format):
    long = "my secret is out,\nand far"
    rows = [
        {"Text": long, "copy": f" {long}", "note": "a secret"},
        {"Text": "secret", "copy": f"RT: <p>{long}</p>{long}", "note": "secret"},
        {"Text": f"{long} secret", "copy": f'"{long} secret"', "note": "b"},
    ]
    save(path := tmp_path / f"in.{format}", rows)
    new = long.replace("secret", "plain")
    assert [list(row.values()) for row in load(rewrite(path)[0])] == [
        [new, new, "a secret"],
        ["plain", f"RT: <p>{new}</p>{new}", "plain"],
        [f"{new} plain", f'"{new} plain"', "b"],
    ]


@pytest.mark.parametrize("format", ["jsonl", "json", "parquet"])
def test_no_copy_stays_in_a_nested_value(tmp_path, rewrite, format):
    save(path := tmp_path / f"in.{format}", [{"text": "secret", "quoted": {"text": ["secret"], "n": 1}}])
    assert load(rewrite(path)[0]) == [{"text": "plain", "quoted": {"text": ["plain"], "n": 1}}]


@pytest.mark.parametrize(
    ("encoding", "named"), [("utf-16", ""), ("utf-16-be", ""), ("cp1252", ""), ("cp858", "cp858")]
)
@pytest.mark.parametrize(("name", "data"), [("in.txt", "Un café\r\n"), ("in.csv", "n;text\r\n€;Un café\r\n")])
def test_the_output_keeps_the_encoding(tmp_path, encoding, named, name, data):
    (tmp_path / name).write_bytes(data.encode(encoding))
    with user_files.opened(str(tmp_path / name), encoding=named) as source:
        assert source.texts("text") == ["Un café"]
        source.write(str(tmp_path / "out"), [{"text": "Un thé"}], {})
    assert (tmp_path / "out").read_bytes() == data.replace("café", "thé").encode(encoding)


@pytest.mark.parametrize("start", [0, 2**20 - 5, 2**20 + 9])  # The second cuts the dash's bytes apart.
def test_utf_8_is_read_however_late_its_first_accent(tmp_path, start):
    texts = ["a" * start, "é – it’s"]
    (path := tmp_path / "in.txt").write_text("\n".join(texts), "utf-8")
    with user_files.opened(str(path)) as source:
        assert source.texts("text") == texts


def test_a_code_page_that_shows_only_late_is_refused_by_its_line(tmp_path):
    (path := tmp_path / "in.txt").write_text("a" * 2**20 + "\nsecret é", "cp1252")
    with (
        pytest.raises(UserError, match=r"line 2: not valid UTF-8; .* --encoding=cp1252"),
        user_files.opened(str(path)) as source,
    ):
        source.texts("text")


def test_letters_of_another_code_page_come_out_as_they_went_in(tmp_path, rewrite):
    (path := tmp_path / "in.csv").write_bytes("town,text\nŁęczna,secret żubr\n".encode("cp1250"))
    assert rewrite(path)[0].read_bytes() == "town,text\nŁęczna,plain żubr\n".encode("cp1250")


def test_a_name_in_another_script_is_read_as_it_was_typed(tmp_path):
    name, encoding = "Ирина Соколова", "cp1251"
    (path := tmp_path / "in.csv").write_text(f"text\nAsk {name}.", encoding)
    with user_files.opened(str(path)) as source:
        assert source.texts("text") == [f"Ask {name}."]


def test_a_letter_that_the_encoding_lacks_is_not_lost_in_silence(tmp_path, rewrite, caplog):
    (path := tmp_path / "in.txt").write_bytes("José\nRenée’s\n".encode("cp1252"))
    assert rewrite(path, lambda text: f"Ł{text}")[0].read_bytes() == "?José\n?Renée’s\n".encode("cp1252")
    assert caplog.text.count("written as '?'") == 1


def test_an_input_that_is_edited_meanwhile(tmp_path):
    with user_files.opened(save(tmp_path / "in.csv", ROWS)) as source:
        save(tmp_path / "in.csv", [{"id": "10", "Text": "c"}] * 2)
        with pytest.raises(UserError, match="changed while it was in use"):
            source.write(str(tmp_path / "out"), [{}, {}], {})


# `ru_maxrss` would start from the parent's size, so the peak comes from /proc.
_PEAKS = """
import re, sys
from anon_jax.files import user_files
for path in sys.argv[1:]:
    with user_files.opened(path) as source:
        rewrites = ((source.text(row, source.text_keys[0]), "") for row in source)
        source.write("/dev/null", ({"n": 0.5} for _ in range(source.count)), {"n": float}, rewrites)
    print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("format", ["txt", "csv", "jsonl", "json", "parquet"])
def test_memory_is_flat(tmp_path, format):
    rows = [{"Text": f"{n} " + "word " * 100} for n in range(50_000)]
    few, many = (save(tmp_path / f"{count}.{format}", rows[:count]) for count in (10_000, 50_000))
    # Arrow's allocator holds freed memory for a while, and so does glibc's unless its threshold is fixed.
    environment = os.environ | {"ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_MMAP_THRESHOLD_": "65536"}
    peaks = subprocess.check_output([sys.executable, "-c", _PEAKS, few, many], env=environment)
    small, large = map(int, peaks.split())
    assert large - small < 10_000  # In kB. The texts alone differ by 20,000.
