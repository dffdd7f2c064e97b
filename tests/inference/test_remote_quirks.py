"""Servers that reason, fail, limit the rate or cut prompts, each scripted on loopback."""

import email.utils
import json
import logging
import threading
import time

import pytest
from etils import epath

from anon_jax.errors import UserError
from anon_jax.experiment import schema
from anon_jax.experiment.registry import ModelRegistry
from anon_jax.inference import backoff, reasoning, remote_client
from anon_jax.inference.remote import Remote, RemoteModel
from tests.chat_server import Raw, Reply, error, last_text, serve

SECRET = "The author is a nurse in Lisbon"
NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}


def chats(*texts):
    return [[{"role": "user", "content": str(text)}] for text in texts]


def model(server, cache=None, **settings):
    return RemoteModel(server.name, Remote(**{"concurrency": 1} | settings), cache and epath.Path(cache))


def results(completions):
    return [(completion.text, completion.finished) for completion in completions]


@pytest.fixture(autouse=True)
def nothing_private_is_logged(caplog, monkeypatch):
    monkeypatch.delenv("ANON_JAX_EXTRA_BODY", raising=False)
    monkeypatch.setattr(logging.getLogger("anon_jax"), "propagate", True)
    yield
    assert not [record for record in caplog.get_records("call") if "Lisbon" in record.getMessage()]


@pytest.fixture
def waits(monkeypatch):
    seconds = []
    monkeypatch.setattr(remote_client.Client, "_wait", lambda self, wait: seconds.append(wait))
    return seconds


@pytest.mark.parametrize(
    ("reply", "prompt", "answer"),
    [
        (" I think so. ", "", " I think so. "),
        ("\n<think>x</think>\n\nHi", "", "Hi"),
        ("x\n</think>\nHi", "", "Hi"),
        ("<think>x</think><think>y</think>Hi", "", "Hi"),
        ("<think>x </think> y</think>Hi", "", "Hi"),
        ("[THINK]x[/THINK]Hi", "", "Hi"),
        ("<Thinking>x</Thinking>Hi", "", "Hi"),
        ("<|channel|>analysis<|message|>x<|end|><|start|>assistant<|channel|>final<|message|>Hi", "", "Hi"),
        ("analysisx.assistantfinalHi", "", "Hi"),
        ("<think>x", "", None),
        ("Hi <think>x</think> there", "", None),
        ("<think>x</think>Hi<think>y", "", None),
        ("x", "Question\n<think>\n", None),
        ("It printed </think> twice", "Mine printed </think> twice", None),
        ("<think>x</think>Hi", "Use <think> and </think>.", "Hi"),
    ],
)
def test_only_what_is_surely_the_answer_is_kept(reply, prompt, answer):
    assert reasoning.split(reply, prompt).answer == answer


@pytest.mark.parametrize(
    "reply",
    [
        Reply(f"<think>{SECRET}</think>\n\nI work."),
        Reply("I work.", fields={"reasoning_content": SECRET}),
        Reply([{"type": "thinking", "thinking": SECRET}, {"type": "text", "text": "I work."}]),
    ],
)
def test_reasoning_is_neither_returned_nor_cached(tmp_path, reply):
    with serve(lambda body: reply) as server:
        assert results(model(server, tmp_path).generate(chats("a"))) == [("I work.", True)]
    (path,) = tmp_path.iterdir()
    assert SECRET not in path.read_text()


def test_unfinished_reasoning_gives_no_text_even_without_a_marker():
    replies = {"a": Reply(SECRET, "length"), "b": Reply(f"<think>{SECRET}", "length"), "c": "x</think>Hi"}
    with serve(lambda body: replies[last_text(body)]) as server:
        assert results(model(server).generate(chats(*replies))) == [("", False), ("", False), ("Hi", True)]


@pytest.mark.parametrize(
    ("short", "limits"),
    [
        (Reply(f"<think>{SECRET}", "length"), [8, 108, 108]),
        (Reply("", "length", usage={"completion_tokens_details": {"reasoning_tokens": 8}}), [8, 108, 108]),
        (error(400, "Could not finish the message because max_tokens was reached"), [8, 108, 108]),
        (Reply(None, "length"), [8, 108, 8, 108]),
    ],
)
def test_a_model_that_reasons_gets_room_for_it(short, limits):
    with serve(lambda body: short if body["max_tokens"] < 100 else "Hi") as server:
        done = model(server, reasoning_tokens=100).generate(chats("a", "b"), max_new_tokens=8)
    assert results(done) == [("Hi", True)] * 2
    assert [request.body["max_tokens"] for request in server.requests] == limits


def test_extra_fields_are_sent_and_name_the_cached_reply(tmp_path, monkeypatch):
    settings = schema.build(Remote, {"extra_body": schema.Override(json.dumps(NO_THINKING))})
    with serve(lambda body: "Hi") as server:
        model(server, tmp_path).generate(chats("a"))
        RemoteModel(server.name, settings, epath.Path(tmp_path)).generate(chats("a"))
        monkeypatch.setenv("ANON_JAX_EXTRA_BODY", json.dumps(NO_THINKING))
        model(server, tmp_path).generate([*chats("a", "b"), "raw"])
    sent = [request.body.get("chat_template_kwargs") for request in server.requests]
    assert sent == [None, {"enable_thinking": False}, {"enable_thinking": False}, None]


@pytest.mark.parametrize("temperature", [0.0, 0.7])
def test_fields_that_a_model_does_not_take_are_left_out(temperature, caplog):
    def script(body):
        if "chat_template_kwargs" in body:
            return error(400, "Unrecognized request argument supplied: chat_template_kwargs")
        for name in ("max_tokens", "temperature", "top_p"):
            if name in body:
                return error(400, f"Unsupported parameter: '{name}'. {SECRET}", param=name)
        return "Hi"

    with serve(script) as server:
        ours = model(server, concurrency=4, extra_body=json.dumps(NO_THINKING))
        assert results(ours.generate(chats(*"abcd"), temperature=temperature)) == [("Hi", True)] * 4
        server.requests.clear()
        ours.generate(chats("e"), temperature=temperature)
    assert len(server.requests) == 1 and caplog.text.count("does not take temperature") == 1


@pytest.mark.parametrize(("name", "message"), [("temperature", "must be at most 2"), ("store", "Unknown")])
def test_a_bad_value_or_a_users_own_field_is_not_dropped(name, message):
    with (
        serve(lambda body: error(400, message, param=name)) as server,
        pytest.raises(UserError, match="rejected"),
    ):
        model(server, extra_body='{"store": false}').generate(chats("a"), temperature=3)
    assert len(server.requests) == 1


@pytest.mark.parametrize(
    ("old", "text"),
    [
        ({}, "old"),
        ({"text": f"<think>{SECRET}</think>old"}, "old"),
        ({"text": f"<think>{SECRET}"}, "new"),
        ({"text": "", "failure": "empty"}, "new"),
        ({"failure": "cut_off"}, "new"),
        ({"tokens_read": 5}, "new"),
    ],
)
def test_a_cache_of_version_1_gives_only_good_answers(tmp_path, old, text):
    stored = {"version": 1, "text": "old", "failure": "", "tokens_read": 20, "tokens_written": 1} | old
    with serve(lambda body: "new") as server:
        model(server, tmp_path).generate(chats("word " * 20))
        next(tmp_path.iterdir()).write_text(json.dumps(stored))
        assert results(model(server, tmp_path).generate(chats("word " * 20))) == [(text, True)]


@pytest.mark.parametrize(
    ("reply", "kind", "count", "asked"),
    [
        (Reply(""), "empty", 3, 3),
        (Reply(""), "empty", 40, 16),
        (Reply(SECRET, "length"), "cut_off", 3, 3),
        (Reply(f"<think>{SECRET}", "length"), "reasoning", 3, 3),
        (Reply(None, refusal=SECRET), "refused", 20, 20),
    ],
)
def test_a_job_whose_replies_all_fail_stops_until_the_server_is_mended(tmp_path, reply, kind, count, asked):
    replies = [reply]
    with serve(lambda body: replies[-1]) as server:
        ours = model(server, tmp_path, reasoning_tokens=0)
        with pytest.raises(UserError, match=rf"every reply .* failed \({asked} {kind}\)") as caught:
            ours.generate(chats(*range(count)))
        assert len(server.requests) == asked and "Lisbon" not in str(caught.value)
        replies.append("Hi")
        assert results(ours.generate(chats(*range(3)))) == [("Hi", True)] * 3


def test_a_job_goes_on_if_any_reply_was_usable(tmp_path):
    replies = {"good": "Hi", "full": Reply("one two", "length")}
    with serve(lambda body: replies.get(last_text(body), "")) as server:
        models = ModelRegistry(replies=epath.Path(tmp_path))
        models.model(server.name).generate(chats("good"))
        models.model(server.name).generate(chats(*range(3)))
        assert model(server, tmp_path).generate(chats(*range(17), "good"))[-1].finished  # As on resuming.
        model(server, stop_if_all_fail=False).generate(chats(*range(3)))
        assert model(server).generate(chats(*range(3), "full"), max_new_tokens=2)[-1].text == "one two"


@pytest.mark.parametrize("reply", [Raw(429), Raw(503), Raw(429, headers={"retry-after": "1"})])
def test_a_busy_server_is_given_minutes(waits, reply):
    with serve(lambda body: reply) as server, pytest.raises(UserError, match=f"HTTP {reply.status}"):
        model(server).generate(["a"])
    assert len(server.requests) == 6 and 300 < sum(waits) < 450


@pytest.mark.parametrize(
    "reply", [error(429, code="insufficient_quota"), Raw(429, headers={"retry-after": "86400"})]
)
def test_a_spent_quota_is_not_waited_for(waits, reply):
    with serve(lambda body: reply) as server, pytest.raises(UserError, match="quota"):
        model(server).generate(["a"])
    assert not waits


def test_retry_after_may_be_seconds_a_date_or_nonsense():
    def wait(value):
        return backoff.after_status(0, 429, {"retry-after": value})

    assert wait("200") == 200 and 190 < wait(email.utils.formatdate(time.time() + 200, usegmt=True)) <= 200
    assert all(15 <= wait(value) < 19 for value in ("soon", "nan", "-1"))


def test_a_wait_ends_when_the_job_does():
    both = threading.Barrier(2, timeout=30)

    def script(body):
        both.wait()
        return Raw(429) if body["prompt"] == "waits" else error(401)

    start = time.monotonic()
    with serve(script) as server, pytest.raises(UserError, match="401"):
        model(server, concurrency=2).generate(["waits", "fails"])
    assert time.monotonic() - start < 14 and len(server.requests) == 2


@pytest.mark.parametrize(
    ("words", "context", "is_cut", "requests"),
    [
        (100, 2048, False, 1),
        (512, 2048, False, 2),  # It only happens to be 1024 tokens long.
        (1050, 2048, True, 2),
        (5000, 3000, True, 2),
    ],
)
def test_a_prompt_that_the_server_cut_fails(tmp_path, words, context, is_cut, requests):
    def script(body):
        return Reply("No clues.", usage={"prompt_tokens": min(2 * len(last_text(body).split()), context)})

    with serve(script) as server:
        ours = model(server, tmp_path)
        done = ours.generate(chats("Lisbon " * words))
    assert results(done) == [("", False) if is_cut else ("No clues.", True)]
    assert (ours.failures["prompt_cut"], len(list(tmp_path.iterdir()))) == (is_cut, not is_cut)
    assert len(server.requests) == requests


@pytest.mark.parametrize("count", [0, 3])
def test_no_count_or_one_without_the_cached_prefix_is_not_a_cut(count):
    def script(body):
        return Reply("Hi", usage={"prompt_tokens": count} if body["prompt"].startswith("word") else {})

    with serve(script) as server:
        assert results(model(server).generate(["word " * 100])) == [("Hi", True)]
