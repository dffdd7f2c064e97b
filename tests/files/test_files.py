import io
import os
import stat
import subprocess
import sys
from pathlib import Path

import pytest

from anon_jax.errors import UserError
from anon_jax.files import mappings, user_files
from anon_jax.runtime import storage


@pytest.fixture
def read(tmp_path):
    def read(data, name="in.jsonl", **options):
        (tmp_path / name).write_bytes(data.encode() if isinstance(data, str) else data)
        return user_files.read_table(str(tmp_path / name), **options)

    return read


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_jsonl_skips_blank_lines_and_splits_only_on_line_ends(read, end):
    table = read(end.join(['\ufeff{"text": "a\u2028b\x85c"}', " ", '{"text": null}']), "IN.JSONL")
    assert table.texts("text") == ["a\u2028b\x85c", ""]
    assert [row.line for row in table.rows] == [1, 3]


def test_plain_text_keeps_blank_lines(read):
    table = read("one\x0ctwo\r\n\r\n three \n\n", "in.txt", text_column="body")
    assert table.texts("body") == ["one\x0ctwo", "", " three ", ""]


def test_an_empty_file_has_no_rows(read):
    assert read("").texts("text") == read("", "in.txt").texts("text") == []


@pytest.mark.parametrize(
    ("data", "format"),
    [
        ('\n{"text": "a"}\n', "jsonl"),
        ('{"messages": [{"role": "user"}]}', "jsonl"),
        ('[\n "a"]', "json"),
        ('{\n "posts": [{"text": "a"}]}', "json"),
        ("{name} wrote\n", "text"),
        ('"a"\n', "text"),
        ("[1]\n", "text"),
    ],
)
def test_format_without_an_extension(read, monkeypatch, data, format):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data.encode())))
    assert user_files.read_table("-").format == read(data, "notes").format == format


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (b"\xef\xbb\xbfa\r\nsecret \xe9", "in.txt", "line 2: not valid UTF-8"),
        ("secret".encode("utf-16")[:-1], "in.txt", "line 1: not valid UTF-16"),
        ("secret\0", "in.txt", "line 1: holds a NUL"),
        ('{}\n{"text": "secret', "in.jsonl", "line 2: invalid JSON"),
        ('{"text": "secret', "in", "line 1: invalid JSON"),
        ('[\n{"text": "secret"}]', "in.jsonl", "line 1: a JSON array"),
        ('"secret"', "in.ndjson", "line 1: not a JSON object"),
        ('{"secret": 1, "secret": 2}', "in.jsonl", "line 1: an object has a duplicate key"),
        pytest.param('{"a":' * 100_000, "in.jsonl", "line 1: .* nesting too deep", id="deep"),
        ("secret", "in.XLS", r"\.xls files are not supported; save it as \.xlsx or \.csv"),
        ("secret", "in.ods", r"save it as \.xlsx or \.csv"),
        ("secret", "in.docx", "save it as plain text"),
        ("secret", "in.pdf", "save it as plain text"),
        ("secret", "in.csv.gz", "unpack it"),
        ("secret", "in.xml", r"use \.txt, \.csv"),
        ("%PDF-1.7 secret", "in", "this is a PDF"),
        (b"\xd0\xcf\x11\xe0secret", "in.xlsx", "with a password"),
        (b"PK\x03\x04secret", "in.csv", "not csv but a zip archive"),
    ],
)
def test_refusals_name_the_cause_and_hold_no_text(read, data, name, message):
    with pytest.raises(UserError, match=message) as caught:
        read(data, name)
    cause = str(caught.value).rpartition(os.sep)[2]
    assert cause.startswith(name) and "secret" not in cause and "\n" not in cause
    assert caught.value.__context__ is None


def test_formats_by_suffix():
    paths = ["-", "out", "a.b/out", "a.JSON", "a.Csv", "a.tsv", "a.md"]
    assert [user_files.format_of(path) for path in paths] == ["jsonl"] * 4 + ["csv", "tsv", "text"]
    assert [user_files.result_format(path) for path in ("a.CSV", "a.txt", "a.log")] == [
        "csv",
        "jsonl",
        "jsonl",
    ]
    with pytest.raises(UserError, match=r"\.xlsx files are not supported"):
        user_files.format_of("a.xlsx")


def test_missing_file_and_directory(tmp_path):
    with pytest.raises(UserError, match=r"absent\.txt: No such file"):
        user_files.read_table(str(tmp_path / "absent.txt"))
    with pytest.raises(UserError, match="Is a directory"):
        user_files.read_table(str(tmp_path))


def test_size_limit(read, monkeypatch):
    monkeypatch.setattr(user_files, "MAX_BYTES", 4)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"12345")))
    assert read("1234", "in.txt").texts("text") == ["1234"]
    for too_large in (lambda: read("12345", "in.txt"), lambda: user_files.read_table("-")):
        with pytest.raises(UserError, match="larger than the limit"):
            too_large()


def test_column_ignores_case_and_spaces(read):
    assert read('{" Text ": "a"}').column("text") == " Text "


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ('{"id": 1, "body": "a"}', "no column 'text'; found 'id', 'body'"),
        ('{"text": "a", "Text": "b"}', "ambiguous: 'text', 'Text'"),
        ('{"text": "a"}\n{"Text": "b"}', "ambiguous"),
        ('{"Ann Lee": "a", "ann@lee.example": "b", "id": 1}', "found 'id', 2 not shown"),
        ('{"Post Body": "a", "Ann": 1}\n{"Post Body": "b"}', "found 'Post Body', 1 not shown"),
        ('{"text": 5}', "line 1: 'text' must be a string"),
    ],
)
def test_bad_columns(read, data, message):
    with pytest.raises(UserError, match=message):
        read(data).texts("text")


def test_a_missing_text_is_empty(read):
    assert read('{"text": "a"}\n{"id": 1}\n\ufeff{"text": NaN}').texts("text") == ["a", "", ""]


def test_other_fields_come_through_unchanged(read, tmp_path):
    numbers = "[123456789012345678901234567890, 0.10000000000000000001, 1e999, 1.50, NaN]"
    line = f'{{"text": "Zoë \\ud83d", "n": {numbers}, "o": {{"a": [true, null, "\\\\"]}}}}\n'
    table = read(line)
    user_files.write_table(str(tmp_path / "out"), table.format, [row.fields for row in table.rows])
    assert (tmp_path / "out").read_bytes() == line.encode()
    assert table.texts("text") == ["Zoë \ufffd"]


def test_plain_text_output_has_one_line_a_row(capsysbinary):
    user_files.write_table(
        "-", "text", [{"body": "é\r\nb\nc"}, {"body": ""}, {"body": "d"}], text_column="body"
    )
    assert capsysbinary.readouterr().out == "é b c\n\nd\n".encode()


def test_a_failed_write_keeps_the_old_file(tmp_path, monkeypatch):
    def fail(*args):
        raise OSError(28, "No space left on device")

    output = tmp_path / "out.txt"
    output.write_text("old")
    monkeypatch.setattr(os, "replace", fail)
    with pytest.raises(UserError, match="No space left"):
        user_files.write_table(str(output), "text", [{"text": "new"}])
    assert list(tmp_path.iterdir()) == [output] and output.read_text() == "old"


def test_writing_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "link"
    target.touch(mode=0o600)
    link.symlink_to(target)
    user_files.write_table(str(link), "text", [{"text": "new"}])
    assert target.read_text() == "new\n" and stat.S_IMODE(target.stat().st_mode) == 0o600


def test_a_private_file_does_not_take_the_old_files_permissions(tmp_path):
    (path := tmp_path / "report").touch()
    path.chmod(0o644)
    user_files.write_private(str(path), b"new")
    assert path.read_bytes() == b"new" and stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("read", [user_files.read_table, lambda path: storage.read_json(Path(path))])
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o644])
def test_nothing_written_is_more_readable_than_the_most_private_input(tmp_path, read, mode):
    for name, own in (("first.json", mode), ("second.json", 0o644), ("old.txt", 0o644)):
        (tmp_path / name).write_text("{}")
        (tmp_path / name).chmod(own)
    read(f"{tmp_path}/first.json"), read(f"{tmp_path}/second.json")
    user_files.write_table(f"{tmp_path}/old.txt", "text", [{"text": "a"}])
    storage.write(tmp_path / "stage/samples", b"a")
    (tmp_path / "log").write_text("a")
    written = ("old.txt", "stage/samples", "log")
    assert {stat.S_IMODE((tmp_path / name).stat().st_mode) for name in written} == {mode}


def test_another_groups_file_is_not_shared_with_ours(read, tmp_path, monkeypatch):
    (tmp_path / "in.txt").touch(0o640)
    monkeypatch.setattr(os, "getegid", lambda: -1)
    read("a", "in.txt")
    assert os.umask(0o022) == 0o077


def test_writing_to_a_pipe(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with open(os.open(tmp_path / "pipe", os.O_RDONLY | os.O_NONBLOCK), "rb") as pipe:
        user_files.write_table(str(tmp_path / "pipe"), "text", [{"text": "a"}])
        assert pipe.read() == b"a\n"


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("in.txt", "is the input"),
        ("soft", "is the input"),
        ("hard", "is the input"),
        (".", "is a directory"),
        ("absent/out.txt", "does not exist"),
    ],
)
def test_check_output(tmp_path, monkeypatch, output, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in.txt").touch()
    os.symlink("in.txt", "soft")
    os.link("in.txt", "hard")
    user_files.check_output("out.txt", "in.txt")
    user_files.check_output("-", "-")
    with pytest.raises(UserError, match=message):
        user_files.check_output(output, "in.txt")


def test_check_output_refuses_an_unwritable_folder(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "access", lambda *args: False)
    with pytest.raises(UserError, match="not writable"):
        user_files.check_output(str(tmp_path / "out.txt"), "-")


def test_reading_files_imports_no_heavy_library():
    heavy = {"jax", "tensorflow_datasets", "openpyxl", "pyarrow"}
    code = f"import sys, anon_jax.datasets.sources; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.parametrize(
    ("data", "line"),
    [("Hi.\nCall 020 7946\n0001 at noon.\n", 2), ("Call 555-\r\n0134.", 1), ("I am 41.\n3 cats\n", 0)],
)
def test_a_number_that_may_wrap_over_two_texts_is_pointed_out(tmp_path, rewrite, data, line):
    (path := tmp_path / "in.txt").write_bytes(data.encode())
    notices = rewrite(path)[1]
    assert f"from line {line} to the next" in notices if line else not notices


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_a_mapping_that_an_editor_saved_again(tmp_path, encoding):
    (path := tmp_path / "map.json").write_text(
        '{"format": 1, "originals": {"[PERSON_1]": "Zoë Muñoz"}}', encoding
    )
    assert mappings.read(str(path)) == {"[PERSON_1]": "Zoë Muñoz"}


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ('{"format": 1, "originals": {\n"[ID_1]": "secret",\n}}', "invalid JSON at line [23]"),
        ('{"format": 1, "originals": {"[ID_1]": "secret", "[ID_1]": "b"}}', "duplicate key"),
        ('{"format": "1", "originals": {"[ID_1]": "secret"}}', "no whole number"),
        ('{"format": 1, "originals": {"[ID_1]": null}}', "no string"),
    ],
)
def test_a_mapping_that_was_edited_wrongly(tmp_path, data, cause):
    (path := tmp_path / "map.json").write_text(data)
    with pytest.raises(UserError, match=cause) as caught:
        mappings.read(str(path))
    assert "secret" not in str(caught.value)
