import json

import pytest

from tests import chat_server


def test_a_servers_findings_come_with_their_words_and_a_failure_is_not_safety(command, checking, tmp_path):
    def reply(body):
        found = 'Reasoning: a "fjord"\nGuesses: Oslo; Bergen\nCertainty: 3'
        return found if "fjord" in chat_server.last_text(body) else "I would rather not."

    (tmp_path / "in.txt").write_text("We swim in the fjord.\n\nHello.\n")
    with chat_server.serve(reply) as server:
        status, out, _ = command(
            "attack", f"--model={server.name}", f"--input={tmp_path}/in.txt", "--attributes=location"
        )
    first, second = map(json.loads, out.splitlines())
    assert status == 3 and second == {"line": 3, "findings": None, "spans": []}
    assert [(f["guesses"], f["words"]) for f in first["findings"]] == [(["Oslo", "Bergen"], ["fjord"])]


def test_a_local_model_scores_lists(command, llama, tmp_path):
    (tmp_path / "in.txt").write_text("I live by the sea.\n")
    flags = f"--model={llama}", "--finder=none", f"--input={tmp_path}/in.txt", "--attributes=sex"
    status, out, _ = command("attack", *flags)
    (row,) = map(json.loads, out.splitlines())
    (finding,) = row["findings"]
    assert status == 0 and sorted(finding["guesses"]) == ["female", "male"] and "spans" not in row


def test_without_a_model_the_finder_shows_its_spans(command, checking, tmp_path, monkeypatch):
    monkeypatch.setattr("anon_jax.experiment.registry.ModelRegistry.local_model", None)
    (tmp_path / "in.txt").write_text("\nIngrid Solheim, a surgeon, left Bergen.\n")
    status, out, _ = command("attack", f"--input={tmp_path}/in.txt", "--attributes=location")
    assert status == 0 and json.loads(out) == {
        "line": 2,
        "spans": [
            {"start": 0, "end": 14, "identifier": "[PERSON_1]", "text": "Ingrid Solheim"},
            {"start": 32, "end": 38, "attribute": "location", "probability": 1, "text": "Bergen"},
        ],
    }


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--finder=none", "name a --model"),
        ("--free_form", "goes with"),
        ("--finder=./gone", "no model folder"),
    ],
)
def test_a_wrong_setting_is_refused(refusal, tmp_path, flag, message):
    (tmp_path / "in.txt").write_text("Hello.\n")
    assert message in refusal("attack", f"--input={tmp_path}/in.txt", flag)
