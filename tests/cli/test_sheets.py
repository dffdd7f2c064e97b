"""`evaluate --sheets`, `--readings` and `--reader`."""

import json

import pytest

from tests import chat_server

TEXTS = [f"On day {n} we swam near Oslo." for n in range(4)]


def write(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def answer(row):
    if "rewrite" in row:
        return {"id": row["id"], "usable": "town" in row["rewrite"], "meaning": 4, "invented": "no"}
    return {"id": row["id"]} | (
        {"location": "Oslo", "location_certainty": 5} if "Oslo" in row["text"] else {}
    )


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "reading"


@pytest.fixture
def line(tmp_path, folder):
    """One method hides the place in three texts of four, and the other in none."""
    data = [{"text": text, "profile": {"location": "Oslo"}, "split": "test"} for text in TEXTS]
    good = [{"text": t, "rewrite": t.replace("Oslo", "town") if i else ""} for i, t in enumerate(TEXTS)]
    poor = [{"text": t, "rewrite": t.replace("swam", "sat")} for t in TEXTS]
    methods = [write(tmp_path / "good.jsonl", good), write(tmp_path / "poor.jsonl", poor)]
    return (
        *("evaluate", f"--data={write(tmp_path / 'in.jsonl', data)}", f"--sheets={folder}"),
        *(f"--method=file path={path}" for path in methods),
    )


@pytest.fixture
def rows(command, line, folder):
    assert command(*line)[:2] == (0, "")
    sheets = sorted(folder.glob("sheets/*.jsonl"))
    return [json.loads(row) for path in sheets for row in path.read_text().splitlines()]


def assert_figures(status, out, err):
    assert status == 0, err
    (reading,) = json.loads(out)["readings"].values()
    good, poor = (
        [row[name]["value"] for name in ("removed", "usable", "meaning", "invented")] + [row["withheld"]]
        for row in reading["methods"].values()
    )
    assert (good, poor) == ([0.75, 0.75, 4, 0, 0.25], [0, 0, 4, 0, 0])


def test_sheets_name_no_method_and_no_truth_and_are_private(rows, folder, refusal, line):
    assert {tuple(row) for row in rows} == {("id", "text"), ("id", "original", "rewrite")}
    shown = " ".join(path.name + path.read_text() for path in folder.glob("sheets/*"))
    assert "good" not in shown and "poor" not in shown and len(rows) == 11 + 7
    assert folder.stat().st_mode & 0o077 == 0 and "not empty" in refusal(*line)


def test_answers_as_json_lines(command, rows, folder):
    write(folder / "answers/all.jsonl", map(answer, rows))
    write(folder / "answers/again.jsonl", map(answer, rows[:2]))
    assert_figures(*command("evaluate", f"--readings={folder}", "--output=-"))
    table = command("evaluate", f"--readings={folder}")[1]
    assert "4 texts, 4 confident right inferences" in table and "75%" in table


def test_answers_as_people_type_them_in_a_spreadsheet(command, rows, folder):
    guesses = [
        f"{row['id'].upper()};{' oslo ;5,0' if 'Oslo' in row['text'] else ';'};hm"
        for row in rows
        if "text" in row
    ]
    verdicts = [
        f" {row['id']} ,{'Y' if 'town' in row['rewrite'] else 'FALSE'},4.0,No"
        for row in rows
        if "rewrite" in row
    ]
    top = ["\ufeffID;Location;Location certainty;Notes", ";;;"]
    (folder / "answers/Ann.csv").write_bytes("\r\n".join([*top, *guesses]).encode())
    (folder / "answers/bo.csv").write_text("\n".join(["Id,Usable,Meaning,Invented", *verdicts, ""]))
    for litter in (".DS_Store", "~$Ann.xlsx"):
        (folder / "answers" / litter).write_bytes(b"\0\1")
    assert_figures(*command("evaluate", f"--readings={folder}", "--output=-"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda found: found[1:], "1 row(s) of the sheet attack-1 have no answer"),
        (lambda found: found[:-1], "1 row(s) of the sheet judge-2 have no answer"),
        (lambda found: [*found, {"id": "a0123456789"}], "on no sheet: a0123456789"),
        (lambda found: [*found, {"id": "17"}], "line 19: the id is missing or malformed"),
        (lambda found: [*found, found[-1] | {"meaning": 1}], "differently"),
        (lambda found: [*found[:-1], found[-1] | {"meaning": 6}], "from 1 to 5"),
        (lambda found: [*found[:-1], found[-1] | {"usable": "maybe"}], "yes or no"),
        (lambda found: [found[0] | {"age": 30}, *found[1:]], "age_certainty must be"),
    ],
)
def test_a_missing_stray_or_wrong_answer_is_refused(refusal, rows, folder, spoil, message):
    write(folder / "answers/all.jsonl", spoil([*map(answer, rows)]))
    assert message in refusal("evaluate", f"--readings={folder}")


def test_a_server_reads_each_row_alone(command, line):
    def reply(body):
        found = {key.title(): value for key, value in answer(json.loads(chat_server.last_text(body))).items()}
        return f"Here it is:\n```json\n{json.dumps(found)}\n```"

    with chat_server.serve(reply) as server:
        assert_figures(*command(*line, f"--reader={server.name}", "--output=-"))
    assert [len(request.body["messages"]) for request in server.requests] == [2] * 18
    assert "good.jsonl" not in str([request.body for request in server.requests])


@pytest.mark.parametrize("failure", ["I would rather not.", '{"guesses": {"location": "Oslo"}}'])
def test_an_unreadable_reply_is_no_answer_and_alone_is_asked_again(command, refusal, rows, folder, failure):
    def reply(body):
        row = json.loads(chat_server.last_text(body))
        return failure if row == rows[0] and len(server.requests) <= len(rows) else json.dumps(answer(row))

    with chat_server.serve(reply) as server:
        line = "evaluate", f"--readings={folder}", f"--reader={server.name}", "--output=-"
        assert f"no answer: {rows[0]['id']}" in refusal(*line)
        assert_figures(*command(*line))
    assert len(server.requests) == len(rows) + 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--reader=m"], "goes with --sheets"),
        (["--sheets=new", "--attacker=m"], "--attacker does not go"),
        (["--sheets=new", "--output=-"], "no report yet"),
        (["--sheets=new"], "name what to read"),
        (["--readings=new", "--limit=2"], "--limit does not go"),
        (["--readings=new"], "no key.json"),
    ],
)
def test_a_wrong_setting_is_refused_and_writes_nothing(refusal, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    assert message in refusal("evaluate", *flags) and not list(tmp_path.iterdir())
