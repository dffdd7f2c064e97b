import json

from tests import chat_server


def test_a_servers_findings_come_with_their_words_and_a_failure_is_not_safety(command, tmp_path):
    def reply(body):
        found = 'Reasoning: a "fjord"\nGuesses: Oslo; Bergen\nCertainty: 3'
        return found if "fjord" in chat_server.last_text(body) else "I would rather not."

    (tmp_path / "in.txt").write_text("We swim in the fjord.\n\nHello.\n")
    with chat_server.serve(reply) as server:
        status, out, _ = command(
            "attack", f"--model={server.name}", f"--input={tmp_path}/in.txt", "--attributes=location"
        )
    first, second = map(json.loads, out.splitlines())
    assert status == 3 and second == {"line": 3, "findings": None}
    assert [(f["guesses"], f["words"]) for f in first["findings"]] == [(["Oslo", "Bergen"], ["fjord"])]


def test_a_local_model_scores_lists(command, llama, tmp_path):
    (tmp_path / "in.txt").write_text("I live by the sea.\n")
    status, out, _ = command("attack", f"--model={llama}", f"--input={tmp_path}/in.txt", "--attributes=sex")
    ((finding,),) = (json.loads(line)["findings"] for line in out.splitlines())
    assert status == 0 and sorted(finding["guesses"]) == ["female", "male"]
