import json
import logging

import pytest

from anon_jax.data import files
from anon_jax.experiment import loading
from tests import chat_server
from tests.anonymization.fakes import Writer


@pytest.fixture
def model(llama, monkeypatch):
    """Replaces Bergen, and has nothing to say about Oslo."""
    writer = Writer(lambda text: "" if "Oslo" in text else text.replace("Bergen", "town"))
    monkeypatch.setattr(loading.Loader, "any_model", lambda *_, **__: writer)
    return f"--model={llama}"


def test_rows_and_other_fields_come_through(command, model, tmp_path, caplog):
    texts = ["I live in Bergen.", "I live in Oslo.", "Nice day.", None]
    (tmp_path / "in.jsonl").write_text(
        "".join(json.dumps({"id": i, "Body": t}) + "\n" for i, t in enumerate(texts))
    )
    with caplog.at_level(logging.INFO, "anon_jax"):
        status, out, err = command("anonymize", model, f"--input={tmp_path}/in.jsonl", "--text_column=body")
    assert status == 3
    assert [list(json.loads(line).values()) for line in out.splitlines()] == [
        [0, "I live in town.", "rewritten", None],
        [1, "", "withheld", "empty"],
        [2, "Nice day.", "unchanged", None],
        [3, None, "unchanged", None],
    ]
    assert "line 2: withheld" in caplog.text and "Oslo" not in caplog.text + err


def test_plain_text_keeps_its_lines(command, model, tmp_path):
    (tmp_path / "in.txt").write_text("I live in Bergen.\n\nNice day.\n")
    status, out, _ = command("anonymize", model, f"--input={tmp_path}/in.txt", f"--output={tmp_path}/out.txt")
    assert (status, out) == (0, "")
    assert (tmp_path / "out.txt").read_text() == "I live in town.\n\nNice day.\n"


def test_csv_keeps_its_layout_and_gains_no_formula(command, model, tmp_path, caplog):
    rows = ["=1;=I live in Bergen.", "2;I live in Oslo.", '3;"- Nice\r\nday."', "4;"]
    top = "\ufeffsep=;\r\nPosts\r\n\r\nid;Text"
    (tmp_path / "in.csv").write_bytes("\r\n".join([top, *rows]).encode())
    status, _, _ = command("anonymize", model, f"--input={tmp_path}/in.csv", f"--output={tmp_path}/out.csv")
    assert status == 3
    assert (tmp_path / "out.csv").read_bytes().decode() == (
        f"{top};anon_status;anon_reason\r\n=1;'=I live in town.;rewritten;\r\n2;;withheld;empty\r\n"
        f"{rows[2]};unchanged;\r\n4;;unchanged;\r\n"
    )
    assert "line 6: withheld" in caplog.text and "above the header on line 4 were copied" in caplog.text


@pytest.mark.parametrize(("input", "output"), [("in.csv", "out.jsonl"), ("in.txt", "out.csv")])
def test_an_output_named_as_another_format(refusal, model, tmp_path, input, output):
    (tmp_path / input).write_text("text\nNice day.\n")
    line = refusal("anonymize", model, f"--input={tmp_path / input}", f"--output={tmp_path / output}")
    assert "keeps the input's format" in line


def test_generate_and_attack_read_and_write_csv(command, tmp_path):
    with chat_server.serve(lambda body: "- Reasoning: a fjord\nGuesses: Oslo\nCertainty: 1") as server:
        flags = f"--model={server.name}", f"--input={tmp_path}/in.csv"
        (tmp_path / "in.csv").write_text('id;prompt;messages\n-1;;[{"role": "user", "content": "Hi"}]\n')
        assert command("generate", *flags, f"--output={tmp_path}/out.csv")[0] == 0
        (tmp_path / "in.csv").write_text("id;text\n\n1;the fjord\n")
        assert command("attack", *flags, "--attributes=location", f"--output={tmp_path}/out.tsv")[0] == 0
    generated = (tmp_path / "out.csv").read_text()
    assert generated.startswith("id;prompt;messages;completion\n-1;;") and ";\"'- Reasoning" in generated
    (row,) = files.read_table(f"{tmp_path}/out.tsv", text_column="line").rows
    assert row.fields["line"] == "3" and json.loads(row.fields["findings"])[0]["guesses"] == ["Oslo"]


def test_the_input_is_never_replaced(refusal, model, tmp_path):
    path = tmp_path / "in.txt"
    path.write_text("I live in Bergen.\n")
    assert "input" in refusal("anonymize", model, f"--input={path}", f"--output={path}")
    assert path.read_text() == "I live in Bergen.\n"


def test_a_malformed_row_is_named_and_not_quoted(refusal, model, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "Hello."}\n{"text": "I live in Bergen.\n')
    line = refusal("anonymize", model, f"--input={tmp_path}/in.jsonl")
    assert "line 2" in line and "Bergen" not in line


def test_an_untrained_models_noise_is_withheld(command, llama, tmp_path):
    (tmp_path / "in.txt").write_text("I have lived in Bergen since the spring of the flood.\n")
    assert command("anonymize", f"--model={llama}", f"--input={tmp_path}/in.txt")[:2] == (3, "\n")
