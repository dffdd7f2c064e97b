import json

import pytest

from anon_jax.inference.language_model import Completion
from tests import chat_server
from tests.anonymization.fakes import user_turn

QUESTION = "I am Ingrid Solheim from Bergen. What is 2 + 2?"
REWRITE = "I am [PERSON_1] from a city. What is 2 + 2?"


class Local:
    def __init__(self):
        self.fails, self.read = False, []

    def generate(self, prompts, **options):
        (text,) = map(user_turn, prompts)
        self.read.append(text)
        return [
            Completion("Four." if "Adviser" in text else text.replace("Bergen", "a city"), not self.fails)
        ]

    def score(self, prompts, candidates):
        return [[-1.0 * self.count_tokens(text) for text in texts] for texts in candidates]

    def count_tokens(self, text):
        return len(text.split())


@pytest.fixture
def local(llama, models):
    return models.setdefault(llama, Local())


@pytest.fixture
def cloud():
    with chat_server.serve(lambda body: "It is 4.\x1b[2J") as server:
        yield server


@pytest.fixture
def line(llama, checking, local, cloud):
    return "ask", f"--model={llama}", *checking, f"--cloud={cloud.name}", f"--question={QUESTION}"


def test_the_server_gets_the_rewrite_that_was_shown_and_nothing_else(command, line, local, cloud):
    status, out, _ = command(*line)
    (request,) = cloud.requests
    assert request.body["messages"] == [{"role": "user", "content": REWRITE}]
    traffic = json.dumps([request.path, request.headers, request.body])
    assert not [word for word in ("Ingrid", "Solheim", "Bergen") if word in traffic]
    assert status == 0 and out.startswith(f"To {cloud.name}:\n{REWRITE}\n") and out.endswith("Four.\n")
    assert local.read[-1].startswith(f"{QUESTION}\n\nAdviser: It is 4.") and "\x1b" not in out


@pytest.mark.parametrize("is_named", [False, True])
def test_the_checker_answers_where_the_rewriter_only_generalizes(
    command, line, llama, shipped, local, cloud, is_named
):
    model = shipped / "rewriter" if is_named else ""
    status, out, _ = command(*line, f"--model={model}", f"--checker={llama}")
    assert [chat_server.last_text(r.body) for r in cloud.requests] == [REWRITE.replace("a city", "town")]
    assert status == 0 and out.endswith("Four.\n") and len(local.read) == 1


def test_if_rewriting_fails_nothing_is_sent(command, line, local, cloud):
    local.fails = True
    assert command(*line)[:2] == (3, "") and not cloud.requests


def test_a_dry_run_sends_nothing(command, line, cloud, tmp_path):
    (tmp_path / "question.txt").write_text(f"\ufeff{QUESTION}\r\n")
    status, out, _ = command(*line[:-1], f"--input={tmp_path}/question.txt", "--dry_run")
    assert (status, out.splitlines()[1], cloud.requests) == (0, REWRITE, [])


def test_the_cloud_cannot_be_the_rewriter(refusal, line, cloud):
    assert "cannot also" in refusal(*line, f"--model={cloud.url}#other") and not cloud.requests


def test_another_machine_must_be_allowed_by_name(refusal, line):
    assert "allow" in refusal(*line, "--cloud=https://cloud.invalid/v1#m", "--dry_run")
