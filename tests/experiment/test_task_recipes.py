"""The recipes for tasks, and ReAnon's stages end to end on a tiny random model."""

import json

import pytest

from anon_jax.experiment import config, runner
from tests import chat_server, figures


def test_the_stages_share_one_reworded_benchmark(llama, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    rows = [{"query": f"Rock {n} is full. What sinks?", "choices": [*"wxyz"], "gold": 0} for n in range(60)]
    (tmp_path / "arc_easy.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def reply(body):
        _, is_writing, sentence = chat_server.last_text(body).partition("Sentence: ")
        return f"Well, {sentence}" if is_writing else "Answer: A"

    with chat_server.serve(reply) as server:
        task = f"reanon data=questions local=sft attacker=untrained cloud={server.name}"
        changes = {"data_dir": str(tmp_path), "model.source": str(llama), "model.dtype": "float32"}
        changes |= {"questions.size": 16, "questions.writer": server.name, "anonymizer.instruction": "Hide."}
        changes |= {"grpo.reward.task": task, "grpo.max_new_tokens": 4, "batching.row_length": 512}
        changes |= {"assess.task": task, "assess.methods": "sft,drop_cues", "sft.max_length": 512}
        for stage in ("sft", "grpo"):
            changes |= {f"{stage}.steps": 1, f"{stage}.batch_size": 2, f"{stage}.validate_every": 0}
        shown = []
        recipe = config.load("reanon_cpu", changes | {"stages": "questions,sft,grpo,assess"})
        runner.run(recipe, str(tmp_path / "run"), shown.append)
        recipe = config.load("reanon_cpu", changes | {"stages": "questions,sft,assess,grpo"})
        runner.run(recipe, str(tmp_path / "early"), lambda summary: None)
    assert "gave a reward" not in (tmp_path / "early/assess/report.json").read_text()
    built = [
        json.loads(line) for line in (tmp_path / "run/questions/questions.jsonl").read_text().splitlines()
    ]
    tested = [row["text"] for row in built if row["split"] == "test"]
    scored = [
        json.loads(line)["text"] for line in (tmp_path / "run/assess/rewrites.jsonl").read_text().splitlines()
    ]
    assert scored == tested and any("Well," in text for text in tested)
    rows = figures.of(report := json.loads((tmp_path / "run/assess/report.json").read_text()))
    assert list(rows) == ["unprotected", "sft", "drop_cues", "local only"]
    gains = figures.of(report, f"Task: {task}; paired gains")["drop_cues over sft"]
    for metric in ("privacy", "utility", "AIA"):
        assert gains[metric] == pytest.approx(rows["drop_cues"][metric] - rows["sft"][metric])
    assert gains["score"] == pytest.approx((gains["privacy"] + gains["utility"]) / 2) != 0
    assert rows["unprotected"]["cloud's accuracy"] == 0.25  # The positions are balanced.
    assert "also gave a reward" in shown[-1]
