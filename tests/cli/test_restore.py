import json

import pandas
import pytest

from anon_jax.anonymization.pii import restoring
from anon_jax.anonymizer.pipeline import Pipeline
from anon_jax.cli import anonymize

ROWS = [["From Ingrid Solheim", "Tomasz met Solheim"], ["Tomasz again", "Ask [PERSON_2] or +44 20 7946 0958"]]
COLUMNS = "--text_column=title", "--text_column=body"


@pytest.fixture
def masking(checking, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pandas.DataFrame(ROWS, columns=["title", "body"]).to_csv("in.csv", index=False)
    return "anonymize", "--hide=none", "--input=in.csv", "--output=out.csv", *COLUMNS


def cells(path):
    return " | ".join(pandas.read_csv(path)[["title", "body"]].values.flat)


@pytest.mark.parametrize(
    ("flags", "numbers"),
    [
        ([], (1, 2, 1, 1)),
        (["--placeholders=file"], (1, 3, 1, 3)),
        (["--mapping=map.json"], (1, 3, 1, 4)),
        (["--mapping=map.json", "--placeholders=file"], (1, 3, 1, 3)),
    ],
)
def test_placeholders_agree_as_asked_also_after_an_interruption(
    command, masking, tmp_path, monkeypatch, flags, numbers
):
    calls, real = [], Pipeline.anonymize

    def interrupted(pipeline, *arguments):
        calls.append(arguments)
        if len(calls) == 2:
            raise KeyboardInterrupt
        return real(pipeline, *arguments)

    monkeypatch.setattr(anonymize, "_BATCH_ROWS", 1)
    monkeypatch.setattr(Pipeline, "anonymize", interrupted)
    assert command(*masking, *flags)[0] == 130
    assert b"Solheim" not in (tmp_path / ".out.csv.progress").read_bytes()
    assert command(*masking, *flags)[0] == 0 and len(calls) == 3
    expected = (
        "From [PERSON_{}] | [PERSON_{}] met [PERSON_{}] | [PERSON_{}] again | Ask [PERSON_2] or [PHONE_1]"
    )
    assert cells("out.csv") == expected.format(*numbers)
    assert len([*tmp_path.iterdir()]) == 2 + ("--mapping=map.json" in flags)


def test_the_way_back(command, refusal, masking, tmp_path, caplog):
    command(*masking, "--mapping=map.json")
    assert command("restore", "--mapping=map.json", "--input=out.csv", "--output=back.csv", *COLUMNS)[0] == 0
    assert cells("back.csv") == " | ".join([*ROWS[0], *ROWS[1]]).replace("met ", "met Ingrid ")
    assert "lacks them: 1" in caplog.text
    (tmp_path / "answer.md").write_bytes(b"Tell [person 4],\r\nnot PERSON_1.")
    _, out, _ = command("restore", "--mapping=map.json", "--input=answer.md")
    assert out == "Tell Tomasz,\r\nnot Ingrid Solheim."
    assert {(tmp_path / name).stat().st_mode & 0o077 for name in ("map.json", "back.csv")} == {0}
    assert "never replaced" in refusal(*masking, "--mapping=map.json")
    assert "is the input" in refusal(
        "restore", "--mapping=map.json", "--input=answer.md", "--output=map.json"
    )


def test_no_placeholder_is_given_out_that_another_column_holds_or_is_named(command, checking, tmp_path):
    row = {"text": "Tomasz has +44 20 7946 0958", "title": "From [PERSON_1]", "phone_1": None}
    (tmp_path / "in.jsonl").write_text(json.dumps(row))
    mapping, output = f"--mapping={tmp_path}/map.json", tmp_path / "out.jsonl"
    command("anonymize", "--hide=none", f"--input={tmp_path}/in.jsonl", f"--output={output}", mapping)
    assert json.loads(output.read_text())["text"] == "[PERSON_2] has [PHONE_2]"
    assert json.loads(command("restore", mapping, f"--input={output}")[1]).items() >= row.items()


def test_a_second_list_of_words_is_not_dropped(refusal, masking, tmp_path):
    (tmp_path / "words.txt").write_text("heron")
    assert "one file" in refusal(*masking, "--always_mask=other.txt", "--always_mask=words.txt")


def test_a_document_has_a_mapping(command, checking, tmp_path):
    (tmp_path / "in.txt").write_text("Tomasz left.\nSo did Ingrid Solheim.\n")
    command(
        "anonymize", *checking, "--document", f"--input={tmp_path}/in.txt", f"--mapping={tmp_path}/map.json"
    )
    assert json.loads((tmp_path / "map.json").read_text()) == {
        "format": 1,
        "originals": {"[PERSON_1]": "Tomasz", "[PERSON_2]": "Ingrid Solheim"},
    }


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("in.json", '{"to": "[SECRET_1]"}', r'{"to": "=\"<a>,\\1"}'),
        ("in.html", "<b>[SECRET_1]</b>", r"<b>=&quot;&lt;a&gt;,\1</b>"),
        ("in.csv", "text,n\n[SECRET_1],1\n", 'text,n\n"\'=""<a>,\\1",1\n'),
        ("in.log", "[SECRET_1]", r'="<a>,\1'),
    ],
)
def test_an_original_stays_text(command, tmp_path, name, text, expected):
    (tmp_path / "map.json").write_text(json.dumps({"format": 1, "originals": {"[SECRET_1]": r'="<a>,\1'}}))
    (tmp_path / name).write_text(text)
    assert command("restore", f"--mapping={tmp_path}/map.json", f"--input={tmp_path / name}")[1] == expected
    unnamed = (tmp_path / name).rename(tmp_path / "piped")
    command("restore", f"--mapping={tmp_path}/map.json", f"--input={unnamed}", f"--output={tmp_path / name}")
    assert (tmp_path / name).read_text() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *((content, "not a mapping") for content in ("", "[]", '{"format": 1, "originals": {"Tomasz')),
        ('{"format": 1, "originals": {"[ID_1]": 7}}', "not a mapping"),
        ('{"format": 2}', "upgrade"),
    ],
)
def test_a_bad_mapping_gets_one_line(refusal, tmp_path, content, message):
    (tmp_path / "map.json").write_text(content)
    line = refusal("restore", f"--mapping={tmp_path}/map.json", "--input=-")
    assert message in line and "Tomasz" not in line


ORIGINALS = {"[PERSON_1]": "Jo", "[CASE_1]": "[PERSON_1]", "[ORGANISATION_1]": "Jo"}


@pytest.mark.parametrize(
    "written",
    [
        "[Person_1]",
        "[PERSON 1]",
        "[person1]",
        "[PERSON-1]",
        r"\[PERSON\_1\]",
        "person_1",
        "Person 1",
        "[Organization_1]",
    ],
)
def test_a_respelled_placeholder_is_restored(written):
    for frame in ("Ask {}.", "**{}**'s", "_{}_"):
        assert restoring.restore(frame.format(written), ORIGINALS) == frame.format("Jo")


def test_nothing_else_is_restored():
    text = "[PERSON_12], PERSON_10, my_case_1, in case 1, per person 1 cake, Person 1.5"
    assert restoring.restore(text, ORIGINALS) == text
    assert restoring.restore(r"[CASE_1] C:\[PERSON_1]\x", ORIGINALS) == r"[PERSON_1] C:\Jo\x"
