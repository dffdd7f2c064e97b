import gc
import json
import logging
import shutil
import sys
import tracemalloc

import pandas
import pytest
from absl import flags

from anon_jax.anonymizer.pipeline import Pipeline, Result
from anon_jax.cli import anonymize
from anon_jax.data.records import ATTRIBUTES
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.files import user_files
from tests import chat_server
from tests.anonymization.fakes import Generalizing, Marker, Writer, user_turn

GERMAN = "Ich wohne schon seit vielen Jahren in dieser kleinen Stadt."


@pytest.fixture
def model(llama, checking, models):
    """Flags for a model that replaces Bergen."""
    models[llama] = Writer(lambda text: text.replace("Bergen", "a city"))
    return f"--model={llama}", *checking


def test_rows_and_other_fields_come_through(command, model, tmp_path, caplog):
    texts = ["I live in Bergen.", GERMAN, "Nice day.", None]
    (tmp_path / "in.jsonl").write_text(
        "".join(json.dumps({"id": i, "Body": t}) + "\n" for i, t in enumerate(texts))
    )
    with caplog.at_level(logging.INFO, "anon_jax"):
        status, out, err = command("anonymize", *model, f"--input={tmp_path}/in.jsonl", "--text_column=body")
    assert status == 3
    assert [list(json.loads(line).values()) for line in out.splitlines()] == [
        [0, "I live in a city.", "rewritten", None, 1, 0],
        [1, "", "withheld", "language", None, None],
        [2, "Nice day.", "unchanged", None, 0, 0],
        [3, None, "unchanged", None, None, None],
    ]
    assert "line 2: withheld" in caplog.text and "wohne" not in caplog.text + err
    assert "not anonymized: 'id'" in caplog.text


def test_several_text_columns_have_a_status_each(command, checking, tmp_path, caplog, monkeypatch):
    given, real = [], Pipeline.anonymize
    monkeypatch.setattr(
        Pipeline, "anonymize", lambda self, texts, rows: given.append(texts) or real(self, texts, rows)
    )
    monkeypatch.setattr(anonymize, "_BATCH_CHARACTERS", 1)
    monkeypatch.setattr(anonymize, "_LOG_SECONDS", 0)
    rows = [[GERMAN, "I live in Bergen.", "I live in Bergen."], ["Nice day.", "", "Ann"]]
    pandas.DataFrame(rows, columns=["title", "Body", "What is your full name?"]).to_csv(
        tmp_path / "in.csv", index=False
    )
    columns = "--text_column=title", "--text_column=body"
    with caplog.at_level(logging.INFO, "anon_jax"):
        files = f"--input={tmp_path}/in.csv", f"--output={tmp_path}/out.csv"
        assert command("anonymize", *checking, *columns, *files)[0] == 3
    assert given == [row[:2] for row in rows]
    written = pandas.read_csv(tmp_path / "out.csv", keep_default_na=False)
    assert written.filter(regex="^(?!anon)|status").values.tolist() == [
        ["", "I live in town.", "I live in town.", "withheld", "rewritten"],
        ["Nice day.", "", "Ann", "unchanged", "unchanged"],
    ]
    assert [*written.filter(like="status")] == ["anon_status_title", "anon_status_Body"]
    for line in ("line 2, column 'title': withheld", "full name?'", "elsewhere: 1", "1 of 2 rows are done"):
        assert line in caplog.text


@pytest.mark.parametrize("suffix", ["", "_title"])
def test_a_second_pass_keeps_a_status_of_withheld(command, checking, tmp_path, suffix):
    status, reason = f"anon_status{suffix}", f"anon_reason{suffix}"
    rows = [
        {"title": "Bergen", status: "withheld", reason: "language"},
        {"title": "Bergen", status: "unchanged"},
    ]
    (tmp_path / "in.jsonl").write_text("\n".join(map(json.dumps, rows)))
    _, out, _ = command("anonymize", *checking, f"--input={tmp_path}/in.jsonl", "--text_column=title")
    written = [(row[status], row[reason]) for row in map(json.loads, out.splitlines())]
    assert written == [("withheld", "language"), ("rewritten", None)]


@pytest.mark.parametrize("flag", ["--document", "--nodocument"])
def test_an_empty_input_does_not_empty_an_output(refusal, tmp_path, flag):
    (tmp_path / "in.txt").touch()
    (tmp_path / "out.txt").write_text("earlier")
    assert "is empty" in refusal(
        "anonymize", f"--input={tmp_path}/in.txt", f"--output={tmp_path}/out.txt", flag
    )
    assert (tmp_path / "out.txt").read_text() == "earlier"


def test_a_binary_format_is_not_sent_to_a_terminal(refusal, tmp_path, monkeypatch):
    pandas.DataFrame({"text": ["a"]}).to_parquet(tmp_path / "in.parquet")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert "terminal" in refusal("anonymize", f"--input={tmp_path}/in.parquet")


def test_with_no_model_the_default_edits(command, checking, tmp_path):
    (tmp_path / "in.txt").write_text("Tomasz and I live in Bergen.\n\nNice day.\n")
    status, out, _ = command(
        "anonymize", *checking, f"--input={tmp_path}/in.txt", f"--output={tmp_path}/out.txt"
    )
    assert (status, out) == (0, "")
    assert (tmp_path / "out.txt").read_text() == "[PERSON_1] and I live in town.\n\nNice day.\n"
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.txt", "out.txt"]


@pytest.fixture
def edited(command, checking, tmp_path):
    def run(text, *more):
        (tmp_path / "in.txt").write_text(text)
        status, out, err = command("anonymize", *checking, f"--input={tmp_path}/in.txt", *more)
        assert status == 0, err
        return out.strip()

    return run


def test_tags_load_no_decoder(edited, monkeypatch):
    for name in ("local_model", "pretrained"):
        monkeypatch.setattr(ModelRegistry, name, None)
    monkeypatch.setattr("anon_jax.anonymizer.methods.REWRITER", "/nowhere")
    assert edited("Tomasz is a surgeon.", "--replace=tags") == "[PERSON_1] is a [OCCUPATION]."


@pytest.mark.parametrize(
    ("flag", "expected"),
    [
        ("--strength=0.5", "[OCCUPATION], [LOCATION], rosary, tofu"),
        ("--keep=occupation", "scalpel, [LOCATION], rosary, tofu"),
        ("--hide=religion,diet: vegan; halal; kosher", "scalpel, Bergen, [RELIGION], [DIET]"),
    ],
)
def test_flags_choose_what_is_hidden(edited, flag, expected):
    assert (
        edited("I like my scalpel, Bergen, rosary, tofu", "--replace=tags", flag) == f"I like my {expected}"
    )


def test_hiding_none_loads_no_decoder_and_reads_each_text_once(edited, monkeypatch, tmp_path):
    for name in ("local_model", "pretrained"):
        monkeypatch.setattr(ModelRegistry, name, None)
    read, tagged = [], Marker.tagged
    monkeypatch.setattr(Marker, "tagged", lambda self, text: read.append(text) or tagged(self, text))
    text = "Tomasz is a surgeon in Bergen."
    assert edited(f"{text}\n{text}", "--hide=none") == "\n".join([text.replace("Tomasz", "[PERSON_1]")] * 2)
    assert read == [text]
    edited(text, "--hide=none", f"--report={tmp_path}/page.html")
    assert "<mark>Tomasz<small>PERSON_1" in (tmp_path / "page.html").read_text()


def test_flags_choose_what_is_masked(edited, tmp_path):
    (tmp_path / "always.txt").write_text("Blue Heron\r\n\r\n")
    (tmp_path / "never.txt").write_text("tomasz\nBergen\n")
    assert (
        edited(
            "Tomasz, a surgeon, put blue heron (job 7,1) on example.org in Bergen on 3 May.",
            *(
                "--replace=tags",
                "--keep_identifiers=url",
                "--mask_dates",
                r"--mask_pattern=job (?P<case>[\d,]{1,3})",
            ),
            *(f"--{name}_mask={tmp_path}/{name}.txt" for name in ("always", "never")),
        )
        == "Tomasz, a [OCCUPATION], put [CUSTOM_1] (job [CASE_1]) on example.org in Bergen on [DATE_1]."
    )


def test_a_tagger_finds_names_beside_the_finder(edited, llama, monkeypatch):
    monkeypatch.setattr("tests.anonymization.fakes.Marker.PATTERNS", ())
    assert edited("We met Tomasz.", f"--tagger={llama}") == "We met [PERSON_1]."
    assert edited("We met Tomasz.") == "We met Tomasz."


@pytest.mark.parametrize("name", ["older", "agentstealth"])
def test_an_older_export_makes_a_first_pass_whatever_its_folder_is_called(
    edited, llama, models, tmp_path, monkeypatch, name
):
    monkeypatch.chdir(tmp_path)
    folder = shutil.copytree(llama, tmp_path / name)
    (folder / "anonymizer.json").write_text('{"format": 1, "instruction": "Hide.", "piece_words": 30}')
    models[folder] = writer = Writer(lambda text: text.replace("Bergen", "a city"))
    result = edited("Tomasz left Bergen for the fjord.", f"--model={name}")
    assert result == "[PERSON_1] left a city for the town."
    assert [[turn["content"] for turn in prompt] for prompt in writer.prompts] == [
        ["Hide.", "[PERSON_1] left Bergen for the fjord."]
    ]


@pytest.mark.parametrize("method", ["", "checked"])
def test_a_model_that_generalizes_takes_the_place_of_the_shipped_one(
    edited, shipped, models, tmp_path, method
):
    folder = shutil.copytree(shipped / "rewriter", tmp_path / "mine")
    models[folder] = mine = Generalizing(lambda text: text.replace("{Bergen}", "a port"))
    result = edited("Nice day. I live in Bergen.", f"--model={folder}", f"--method={method}")
    assert result == "Nice day. I live in a port."
    assert [*map(user_turn, mine.prompts)] == ["I live in {Bergen}."]


def test_an_untrained_model_is_told_what_to_hide(edited, model, llama, models):
    edited("I live in Bergen.", *model, "--hide=location", "--keep=age")
    assert "Hide the author's location. Keep what shows their age." in models[llama].prompts[0][0]["content"]


def test_a_document_is_one_text(command, checking, tmp_path):
    (tmp_path / "in.md").write_bytes(b"# Ingrid Solheim\r\n\r\nWe met Tomasz.\r\nAsk solheim about it.\r\n")
    _, out, _ = command("anonymize", *checking, f"--input={tmp_path}/in.md", "--document")
    assert out == "# [PERSON_1]\r\n\r\nWe met [PERSON_2].\r\nAsk [PERSON_1] about it.\r\n"


def test_csv_keeps_its_layout_and_gains_no_formula(command, model, tmp_path, caplog):
    rows = ["=1;=I live in Bergen.", '3;"- Nice\r\nday."', "4;"]
    top = "\ufeffsep=;\r\nPosts\r\n\r\nid;Text"
    (tmp_path / "in.csv").write_bytes("\r\n".join([top, *rows]).encode())
    status, _, _ = command("anonymize", *model, f"--input={tmp_path}/in.csv", f"--output={tmp_path}/out.csv")
    assert status == 0
    assert (tmp_path / "out.csv").read_bytes().decode() == (
        f"{top};{';'.join(anonymize.COLUMNS)}\r\n=1;'=I live in a city.;rewritten;;1.0;0.0\r\n"
        f"{rows[1]};unchanged;;0.0;0.0\r\n4;;unchanged;;;\r\n"
    )
    assert "above the header on line 4 are copied" in caplog.text


@pytest.mark.parametrize(("suffix", "kind"), [("xlsx", "excel"), ("parquet", "parquet")])
def test_pandas_reads_the_output(command, model, tmp_path, suffix, kind):
    table = pandas.DataFrame({"n": [7, 3], "text": ["I live in Bergen.", "Nice day."]})
    getattr(table, f"to_{kind}")(tmp_path / f"in.{suffix}", index=False)
    assert (
        command("anonymize", *model, f"--input={tmp_path}/in.{suffix}", f"--output={tmp_path}/out.{suffix}")[
            0
        ]
        == 0
    )
    assert getattr(pandas, f"read_{kind}")(tmp_path / f"out.{suffix}")[
        ["n", "text", "anon_status"]
    ].values.tolist() == [
        [7, "I live in a city.", "rewritten"],
        [3, "Nice day.", "unchanged"],
    ]


def test_one_authors_texts_are_read_together(command, checking, tmp_path):
    rows = [
        "Ann,The tulips are out again.",
        "Bo,The tulips are out again.",
        "ann ,We saw the windmills today.",
    ]
    (tmp_path / "in.csv").write_text("\n".join(["who,text", *rows]))
    _, out, _ = command("anonymize", *checking, f"--input={tmp_path}/in.csv", "--author_column=who")
    first, other, second = out.splitlines()[1:]
    assert "tulips" in other and "The town are out again.,rewritten" in first and "windmills" in second


def test_an_interrupted_job_resumes_and_no_other_takes_its_place(
    command, refusal, model, tmp_path, monkeypatch
):
    seen, real = [], Pipeline.anonymize

    def until_the_third(pipeline, texts, rows):
        seen.extend(texts)
        if len(seen) == 3:
            raise KeyboardInterrupt
        return real(pipeline, texts, rows)

    monkeypatch.setattr(anonymize, "_BATCH_ROWS", 1)
    monkeypatch.setattr(Pipeline, "anonymize", until_the_third)
    (tmp_path / "in.txt").write_text("".join(f"Day {i} in Bergen was wet.\n" for i in range(4)))
    line = "anonymize", *model, f"--input={tmp_path}/in.txt", f"--output={tmp_path}/out.txt"
    with pytest.raises(KeyboardInterrupt):
        anonymize_only(line)
    (saved,) = set(tmp_path.iterdir()) - {tmp_path / "in.txt"}
    assert saved.name.startswith(".") and b"Bergen" not in saved.read_bytes()
    assert "unfinished job" in refusal(*line, "--strength=1")
    assert command(*line)[0] == 0 and len(seen) == 5 and not saved.exists()
    assert (tmp_path / "out.txt").read_text() == "".join(f"Day {i} in a city was wet.\n" for i in range(4))


def anonymize_only(line):
    """Without the handling that turns an interruption into an exit status."""
    anonymize.define(values := flags.FlagValues())
    values(line)
    anonymize.run(values)


def test_memory_does_not_grow_with_the_rows(command, checking, tmp_path, monkeypatch):
    monkeypatch.setattr(
        Pipeline, "anonymize", lambda _, texts, rows: [Result(t[1:], "rewritten", None, 1, 0) for t in texts]
    )
    monkeypatch.setattr("anon_jax.files.inputs._SAMPLE", 2**16)  # Both files then fill it.
    peaks = []
    for count in (10, 1000, 10_000):
        (tmp_path / "in.csv").write_text("id,text\n" + "".join(f"{i},{'word ' * 40}\n" for i in range(count)))
        gc.collect()
        if peaks:  # The first run loads the modules.
            tracemalloc.start()
        assert (
            command("anonymize", *checking, f"--input={tmp_path}/in.csv", f"--output={tmp_path}/out.csv")[0]
            == 0
        )
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_the_report_marks_cues_and_runs_no_text(command, model, tmp_path):
    (tmp_path / "in.txt").write_text("Tomasz lives in Bergen <script>alert(1)</script>\n")
    command("anonymize", *model, f"--input={tmp_path}/in.txt", f"--report={tmp_path}/page.html")
    page = (tmp_path / "page.html").read_text()
    assert "<mark>Bergen<small>location" in page and "<mark>Tomasz<small>PERSON_1" in page
    assert "holds the original" in page and "<script" not in page
    assert (tmp_path / "page.html").stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--hide=locaton", "did you mean 'location'"),
        ("--hide=religion:", "two or more values"),
        ("--keep=" + ",".join(ATTRIBUTES), "nothing to hide"),
        ("--replace=tag", "did you mean 'tags'"),
        ("--languages=en,de", "English only"),
        ("--method=evidence attacker=smollm2-135m", "the finder has taken the place"),
        ("--method=checked strength=0.9", "as flags"),
        ("--checker=http://127.0.0.1:1/v1#m", "must be local"),
        ("--strength=2", "from 0 to 1"),
        ("--languages=english", "unknown language"),
        ("--author_column=who", "who"),
        ("--encoding=klingon", "check --encoding"),
        ("--point=2", "--prompts"),
        ("--document", "plain-text"),
        ("--report=-", "file of its own"),
        ("--mapping=-", "file of its own"),
        ("--placeholders=files", "did you mean 'file'"),
        ("--hide=none,age", "not both"),
        ("--keep_identifiers=organization", "did you mean 'organisation'"),
        ("--mask_pattern=(", "pattern 1 is no regular expression"),
        ("--mask_pattern=(?P<acount>x)", "did you mean 'ACCOUNT'"),
        ("--always_mask=gone.txt", "cannot read gone.txt"),
    ],
)
def test_a_wrong_setting_is_refused_before_any_download(refusal, tmp_path, monkeypatch, flag, message):
    monkeypatch.setattr("anon_jax.models.hf_files.locate", None)
    (tmp_path / "in.csv").write_text("text\nNice day.\n")
    assert message in refusal("anonymize", f"--input={tmp_path}/in.csv", flag)


@pytest.mark.parametrize(
    ("input", "output"), [("in.csv", "out.jsonl"), ("in.txt", "out.csv"), ("in.csv", "out.xls")]
)
def test_an_output_named_as_another_format(refusal, model, tmp_path, input, output):
    (tmp_path / input).write_text("text\nNice day.\n")
    line = refusal("anonymize", *model, f"--input={tmp_path / input}", f"--output={tmp_path / output}")
    assert "keeps the input's format" in line


def test_generate_and_attack_read_and_write_csv(command, checking, tmp_path):
    with chat_server.serve(lambda body: "- Reasoning: a fjord\nGuesses: Oslo\nCertainty: 1") as server:
        flags = f"--model={server.name}", f"--input={tmp_path}/in.csv"
        (tmp_path / "in.csv").write_text('id;prompt;messages\n-1;;[{"role": "user", "content": "Hi"}]\n')
        assert command("generate", *flags, f"--output={tmp_path}/out.csv")[0] == 0
        (tmp_path / "in.csv").write_text("id;text\n\n1;the fjord\n")
        assert command("attack", *flags, "--attributes=location", f"--output={tmp_path}/out.tsv")[0] == 0
    generated = (tmp_path / "out.csv").read_text()
    assert generated.startswith("id;prompt;messages;completion\n-1;;") and ";\"'- Reasoning" in generated
    (row,) = user_files.read_table(f"{tmp_path}/out.tsv", text_column="line").rows
    assert row.fields["line"] == "3" and json.loads(row.fields["findings"])[0]["guesses"] == ["Oslo"]
    assert json.loads(row.fields["spans"])[0]["text"] == "fjord"


def test_the_input_is_never_replaced(refusal, model, tmp_path):
    path = tmp_path / "in.txt"
    path.write_text("I live in Bergen.\n")
    assert "input" in refusal("anonymize", *model, f"--input={path}", f"--output={path}")
    assert path.read_text() == "I live in Bergen.\n"


def test_a_malformed_row_is_named_and_not_quoted(refusal, model, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "Hello."}\n{"text": "I live in Bergen.\n')
    line = refusal("anonymize", *model, f"--input={tmp_path}/in.jsonl")
    assert "line 2" in line and "Bergen" not in line
