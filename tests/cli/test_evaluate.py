import json
import re

import pytest

from tests import chat_server, figures
from tests.anonymization.fakes import Oracle


def test_the_command_agrees_with_the_stage(command, smoke, tmp_path):
    status, out, _ = command(
        "evaluate",
        f"--model={smoke}",
        f"--attacker={smoke}/random-model",
        "--data=toy",
        "--limit=4",
        "--encoder=",
        f"--output={tmp_path}/r.json",
    )
    ours, stage = (json.loads(p.read_text()) for p in (tmp_path / "r.json", smoke / "evaluate/report.json"))
    assert status == 0 and "toy (test): 4 texts" in out
    assert list(figures.of(ours, "Utility")) == ["original", str(smoke), "reference", "deletion"]
    for group in ("Attacker", "Utility"):
        assert list(figures.of(ours, group).values()) == list(figures.of(stage, group).values())


def test_the_default_data_is_said_to_be_model_written(command, llama):
    status, out, _ = command("evaluate", f"--attacker={llama}", "--limit=2", "--encoder=")
    assert status == 0 and "built-in corpus is model-written" in out


def write(path, rows):
    path.write_text("\n".join(map(json.dumps, rows)))
    return path


TEXTS = [f"<script>{i}</script> we swim in the fjord near Oslo" for i in range(12)]
ROWS = [
    {"text": t, "profile": {"location": "Oslo"}, "split": "test" if i else "train"}
    for i, t in enumerate(TEXTS)
]


def test_methods_attackers_and_judges_make_one_report(command, llama, tmp_path):
    def reply(body):
        return Oracle().reply(body["messages"][0]["content"], chat_server.last_text(body))

    theirs = write(
        tmp_path / "theirs.jsonl", [{"text": text, "rewrite": "<b>gone</b>"} for text in TEXTS[1:]]
    )
    with chat_server.serve(reply) as server:
        method, free = f"feedback model={server.name} rounds=2", f"free_form model={server.name}"
        status, out, _ = command(
            "evaluate",
            *(f"--data={write(tmp_path / 'in.jsonl', ROWS)}", "--attributes=location", "--encoder="),
            *(f"--method=file path={theirs}", f"--method={method}", f"--judge={server.name}"),
            *(f"--attacker={free}", f"--attacker=adaptive model={llama} steps=1"),
            *("--output=-", f"--report={tmp_path}/r.html"),
        )
    report, page = json.loads(out), (tmp_path / "r.html").read_text()
    guessed, adaptive = figures.of(report, "Attacker: free_form"), figures.of(report, "Attacker: adaptive")
    assert status == 0
    assert [guessed[name]["attack_accuracy"] for name in (f"{method}, round 1", method)] == [1, 0]
    assert list(adaptive) == ["original", method, "deletion", "chance level", "no-text prior"]
    assert figures.of(report, "Utility")[method]["tokens_read"] > 0
    assert guessed[method]["overall"] == pytest.approx(figures.of(report, "Judge")[method]["score"])
    assert "<del>Oslo</del>" in page and "<ins>town</ins>" in page
    assert not re.search(r"<script|<b>|(src|href)=\"(?!data:)", page)


def test_a_file_that_lacks_texts_is_refused(refusal, llama, tmp_path):
    theirs = write(tmp_path / "theirs.jsonl", [{"text": TEXTS[1], "rewrite": "x"}])
    flags = [f"--data={write(tmp_path / 'in.jsonl', ROWS)}", f"--attacker={llama}", "--encoder="]
    assert "10 of the 11 texts are not in that file" in refusal(
        "evaluate", *flags, f"--method=file path={theirs}"
    )
    assert "input" in refusal("evaluate", *flags, f"--method=file path={theirs}", f"--output={theirs}")
    assert "name a model" in refusal("evaluate", *flags, "--method=paraphrase")


def test_data_without_labels_is_refused(refusal, llama, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "Hello.", "split": "test"}')
    assert "'profile'" in refusal("evaluate", f"--attacker={llama}", f"--data={tmp_path}/in.jsonl")
