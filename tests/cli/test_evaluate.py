import json


def test_the_command_agrees_with_the_stage(command, smoke, tmp_path):
    status, out, _ = command(
        "evaluate",
        f"--model={smoke}",
        f"--attacker={smoke}/random-model",
        "--limit=4",
        "--encoder=",
        f"--output={tmp_path}/r.json",
    )
    ours, stage = (json.loads(p.read_text()) for p in (tmp_path / "r.json", smoke / "evaluate/report.json"))
    assert status == 0 and "built-in corpus is generated" in out
    assert list(ours["methods"]) == ["original", str(smoke), "reference", "deletion"]
    assert list(ours["methods"].values()) == list(stage["methods"].values())


def test_data_without_labels_is_refused(refusal, llama, tmp_path):
    (tmp_path / "in.jsonl").write_text('{"text": "Hello.", "split": "test"}')
    assert "'profile'" in refusal("evaluate", f"--attacker={llama}", f"--data={tmp_path}/in.jsonl")
