"""The remote model against a scripted loopback server. Other hosts are reached only through a mock."""

import collections
import functools
import json
import logging
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
import traceback

import httpx2
import openai
import pytest
from etils import epath

from anon_jax.errors import Preempted, UserError
from anon_jax.inference import remote, remote_client
from anon_jax.inference.language_model import PromptError
from anon_jax.inference.remote import Remote, RemoteModel
from anon_jax.runtime import hosts
from tests.chat_server import Raw, Reply, completion, error, last_text, serve

SECRET = "I live in Graça"
KEY = "sk-test-4711"


def chat(text):
    return [{"role": "user", "content": text}]


def shout(body):
    return last_text(body).upper()


def model(server, cache=None, **settings):
    return RemoteModel(server.name, Remote(**settings), cache and epath.Path(cache))


def texts(completions):
    return [completion.text for completion in completions]


def asked(server):
    return [last_text(request.body) for request in server.requests]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)


@pytest.fixture
def logs(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("anon_jax"), "propagate", True)
    for name in ("openai", "httpx2", "httpcore2", "anon_jax", None):
        caplog.set_level(logging.DEBUG, name)
    return caplog


@pytest.fixture
def mocked(monkeypatch):
    """The requests of a client that has no way to connect to anything."""
    requests = []

    def answer(request):
        requests.append(request)
        return httpx2.Response(200, json=completion(json.loads(request.content), Reply("ok")))

    client = functools.partial(openai.DefaultHttpxClient, transport=httpx2.MockTransport(answer))
    monkeypatch.setattr(openai, "DefaultHttpxClient", client)
    return requests


def test_raw_text_and_messages_go_to_their_endpoints():
    with serve(lambda body: shout(body) + " !") as server:
        done = model(server, concurrency=1).generate(["a b", chat("c \ud83d d")], max_new_tokens=[5, 7])
    assert [(c.text, c.finished, c.cost) for c in done] == [
        ("A B !", True, (2, 3)),
        ("C ? D !", True, (3, 4)),
    ]
    common = {"model": "scripted", "temperature": 0.0}
    assert [(request.path, request.body) for request in server.requests] == [
        ("/v1/completions", {**common, "prompt": "a b", "max_tokens": 5}),
        ("/v1/chat/completions", {**common, "messages": chat("c ? d"), "max_tokens": 7}),
    ]


def test_concurrency_is_reached_but_not_passed_and_order_is_kept():
    barrier, active, peaks = threading.Barrier(3, timeout=30), set(), []

    def script(body):
        active.add(body["prompt"])
        peaks.append(len(active))
        barrier.wait()
        time.sleep(0.05 * (3 - int(body["prompt"]) % 3))
        active.remove(body["prompt"])
        return body["prompt"]

    prompts = list("012345678")
    with serve(script) as server:
        assert texts(model(server, concurrency=3).generate(prompts)) == prompts
    assert max(peaks) == 3


def test_a_reply_is_paid_for_once(tmp_path):
    with serve(shout) as server:
        first = model(server, tmp_path).generate([chat(SECRET), "b", chat(SECRET)], samples=2)
        again = model(server, tmp_path).generate(["b", chat(SECRET)], seed=3)
        assert len(server.requests) == 2
        model(server, tmp_path).generate(["b"], max_new_tokens=9)
        RemoteModel(f"{server.url}#other", Remote(), epath.Path(tmp_path)).generate(["b"])
        assert len(server.requests) == 4
    assert texts(first) == [SECRET.upper()] * 2 + ["B"] * 2 + [SECRET.upper()] * 2
    assert [(c.text, c.cost) for c in again] == [("B", (1, 1)), (SECRET.upper(), (4, 4))]
    assert server.requests[0].headers["authorization"] == f"Bearer {KEY}"
    saved = [path.read_text() for path in tmp_path.iterdir()]
    assert [json.loads(text)["version"] for text in saved] == [2] * 4
    assert not any(KEY in text or SECRET in text for text in saved)


def test_samples_are_drawn_and_cached_apart(tmp_path):
    options = {"temperature": 0.7, "top_p": 0.9, "top_k": 5}
    with serve(lambda body: str(body["seed"])) as server:
        draw = functools.partial(model(server, tmp_path).generate, **options)
        first = texts(draw(["a", "a", "b"], samples=2))
        assert texts(draw(["b", "a"], samples=2)) == first[4:] + first[:2]
        assert len({*first, *texts(draw(["a"], seed=1))}) == len(server.requests) == 7
    assert options.items() <= server.requests[0].body.items()


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"version": 3}', "version 1 or 2"), ('{"version": 1}', "damaged"), ("{", "cannot read")],
)
def test_a_cached_reply_in_another_format_is_refused(tmp_path, content, message):
    with serve(shout) as server:
        model(server, tmp_path).generate(["a"])
        next(tmp_path.iterdir()).write_text(content)
        with pytest.raises(UserError, match=message):
            model(server, tmp_path).generate(["a"])


def test_failures_are_counted_and_never_cached(tmp_path, logs):
    replies = {
        "fine": "yes",
        "blank": " \n",
        "null": Reply(None),
        "cut": Reply(SECRET, "length"),
        "refusal": Reply(None, refusal=SECRET),
        "filtered": Reply(SECRET, "content_filter"),
        "blocked": error(400, SECRET, code="content_filter"),
        "long": error(400, f"This model's maximum context length is 8 tokens: {SECRET}"),
        "large": Raw(413),
    }
    with serve(lambda body: replies[last_text(body)]) as server:
        ours = model(server, tmp_path)
        for _ in range(2):
            done = ours.generate([chat(text) for text in replies])
            assert [c.finished for c in done] == [True] + [False] * 8
            assert texts(done)[3:] == [SECRET] + [""] * 5
    assert ours.failures == {"empty": 4, "cut_off": 2, "refused": 6, "too_long": 4}
    assert sorted(asked(server)[9:]) == sorted(set(replies) - {"fine"})
    assert len(list(tmp_path.iterdir())) == 1
    line = f"{server.name}: 8 of 9 replies failed (1 cut_off, 2 empty, 3 refused, 2 too_long)"
    assert logs.messages == [line] * 2


def test_passing_errors_are_retried(monkeypatch):
    monkeypatch.setattr(remote_client.Client, "_wait", lambda self, seconds: None)
    replies = iter([error(429), error(503), "at last"])
    with serve(lambda body: next(replies)) as server:
        assert texts(model(server, retries=2).generate(["a"])) == ["at last"]


@pytest.mark.parametrize(
    ("reply", "message", "attempts"),
    [
        (error(401, SECRET), r"\$OPENAI_API_KEY", 1),
        (error(404, SECRET), "model's name", 1),
        (error(400, SECRET), "prompt 2: .* rejected it", 1),
        (error(429, SECRET), "remote.concurrency", 2),
        (error(500, SECRET), "HTTP 500", 2),
        (Raw(200, SECRET.encode()), "not a completion", 1),
        (Raw(200, SECRET.encode(), {"content-type": "text/html"}), "not a completion", 1),
        (Raw(200, {"choices": [], "error": SECRET}), "not a completion", 1),
    ],
)
def test_an_error_stops_the_job_quotes_nothing_and_keeps_replies(tmp_path, logs, reply, message, attempts):
    broken = {"b": reply}
    with serve(lambda body: broken.get(last_text(body), "ok")) as server:
        ours = model(server, tmp_path, concurrency=1, retries=1)
        with pytest.raises(UserError, match=message) as caught:
            ours.generate(["a", "b", "c"])
        assert asked(server) == ["a"] + ["b"] * attempts
        broken.clear()
        server.requests.clear()
        assert texts(ours.generate(["a", "b", "c"])) == ["ok"] * 3
    assert asked(server) == ["b", "c"]
    shown = "".join(traceback.format_exception(caught.value)) + logs.text
    assert "I live" not in shown and KEY not in shown and "\n" not in str(caught.value)


def test_a_reply_on_its_way_when_another_fails_is_kept(tmp_path):
    both = threading.Barrier(2, timeout=30)

    def script(body):
        both.wait()
        time.sleep(0.3 * (body["prompt"] == "slow"))
        return "ok" if body["prompt"] == "slow" else error(401)

    with serve(script) as server, pytest.raises(UserError):
        model(server, tmp_path).generate(["bad", "slow"])
    assert len(list(tmp_path.glob("*.json"))) == 1


def test_a_closed_port_and_a_silent_server():
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        ours = RemoteModel(f"http://127.0.0.1:{held.getsockname()[1]}/v1#m", Remote(retries=0, timeout=0.2))
        with pytest.raises(UserError, match="cannot be reached"):
            ours.generate(["a"])
        held.listen()
        with pytest.raises(UserError, match=r"0\.2 seconds"):
            ours.generate(["a"])


def test_a_server_that_refuses_max_tokens_gets_the_newer_field():
    def script(body):
        return error(400, param="max_tokens") if "max_tokens" in body else str(body["max_completion_tokens"])

    with serve(script) as server:
        done = model(server, concurrency=1).generate([chat("a"), chat("b")], max_new_tokens=[3, 4])
    assert texts(done) == ["3", "4"] and asked(server) == ["a", "a", "b"]


def test_sigterm_keeps_prompt_replies_and_waits_for_nothing_else(tmp_path, monkeypatch):
    both, signalled, release = threading.Barrier(2, timeout=30), threading.Event(), threading.Event()

    def script(body):
        both.wait()
        if body["prompt"] == "stuck":
            signal.pthread_kill(threading.main_thread().ident, signal.SIGTERM)
            release.wait(60)
        signalled.wait(30)
        time.sleep(0.3)
        return "ok"

    def preempt(*_):
        signalled.set()
        raise Preempted

    monkeypatch.setattr(remote, "_GRACE_SECONDS", 2)
    previous, start = signal.signal(signal.SIGTERM, preempt), time.monotonic()
    try:
        with serve(script) as server, pytest.raises(Preempted):
            model(server, tmp_path, concurrency=2).generate(["stuck", "quick", "queued", "last"])
        assert time.monotonic() - start < 30
        assert all(thread.daemon for thread in threading.enumerate() if "drain" in thread.name)
        assert sorted(asked(server)) == ["quick", "stuck"] and len(list(tmp_path.glob("*.json"))) == 1
    finally:
        signal.signal(signal.SIGTERM, previous)
        release.set()


def test_other_hosts_get_the_leaders_results_and_send_nothing(monkeypatch):
    sent = collections.deque()

    def lead(work):
        try:
            sent.append(pickle.dumps(work()))
        except PromptError as failure:
            sent.append(pickle.dumps(failure))
        return receive(sent[-1])

    def receive(data):
        if isinstance(result := pickle.loads(data), Exception):
            raise result
        return result

    replies = {"a": "A", "b": "", "c": error(400)}
    with serve(lambda body: replies[body["prompt"]]) as server:
        for role in (lead, lambda work: receive(sent.popleft())):
            monkeypatch.setattr(hosts, "lead", role)
            ours = model(server, concurrency=1)
            assert texts(ours.generate(["a", "b"])) == ["A", ""] and ours.failures == {"empty": 1}
            with pytest.raises(PromptError, match="prompt 1"):
                ours.generate(["c"])
    assert asked(server) == ["a", "b", "c"]


def test_neither_a_proxy_nor_a_redirect_diverts_text(monkeypatch):
    with serve(shout) as other:
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, "" if name == "no_proxy" else other.url.removesuffix("/v1"))
        monkeypatch.setenv("OPENAI_BASE_URL", other.url)
        moved = Raw(307, headers={"location": f"{other.url}/completions"})
        with (
            serve(lambda body: moved) as server,
            pytest.raises(UserError, match="redirects are not followed"),
        ):
            model(server).generate([SECRET])
    assert len(server.requests) == 1 and not other.requests


@pytest.mark.parametrize(
    ("name", "allow"),
    [
        ("http://127.0.0.1:8000/v1#qwen", ()),
        ("http://LOCALHOST#org/model:8b", ()),
        ("http://[::1]:8000/v1/#@cf/model", ()),
        ("https://LLM.example/v1#m", ("llm.EXAMPLE",)),
        ("https://llm.example/v1/#m", ("other.example", "https://llm.example/v1#m")),
        ("http://[2001:db8::1]/v1#m", ("2001:db8::1",)),
    ],
)
def test_allowed_servers(name, allow):
    assert remote.is_server(name)
    Remote(allow).check(name)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("https://llm.example/v1#other", "--allow_remote=llm.example"),
        ("http://llm.example/v1#m", "off this machine"),
        ("https://sub.ok.example/v1#m", "off this machine"),
        ("http://127.0.0.1.example/v1#m", "off this machine"),
        ("http://localhost.example/v1#m", "off this machine"),
        ("http://192.0.2.1/v1#m", "off this machine"),
        (f"https://me:{KEY}@ok.example/v1#m", "no credentials"),
        (f"http://127.0.0.1/v1?key={KEY}#m", "no query"),
        (f"https://me:{KEY}#x@ok.example/v1#m", "BASE_URL#MODEL"),
        ("http://127.0.0.1:8000/v1", "BASE_URL#MODEL"),
        ("http://127.0.0.1:99999/v1#m", "BASE_URL#MODEL"),
        ("http://127.0.0.999/v1#m", "BASE_URL#MODEL"),
        ("http://127.0.0.1\n/v1#m", "BASE_URL#MODEL"),
    ],
)
def test_refused_servers(name, message, monkeypatch):
    monkeypatch.delattr(socket, "getaddrinfo")
    settings = Remote(("ok.example", "https://llm.example/v1#m"))
    for attempt in (settings.check, lambda name: RemoteModel(name, settings)):
        with pytest.raises(UserError, match=message) as caught:
            attempt(name)
        assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    "settings",
    [
        {"allow": "llm.example"},
        {"allow": ("*",)},
        {"allow": ("llm.example:443",)},
        {"allow": (f"https://{KEY}@llm.example#m",)},
        {"concurrency": 0},
        {"retries": -1},
        {"timeout": float("nan")},
        {"key_variable": KEY},
        {"extra_body": KEY},
        {"extra_body": "[]"},
        {"extra_body": '{"stream": true}'},
        {"reasoning_tokens": -1},
    ],
)
def test_bad_settings(settings):
    with pytest.raises(UserError, match=f"remote.{next(iter(settings))}") as caught:
        Remote(**settings)
    assert KEY not in str(caught.value)


def test_keys_leave_the_machine_only_over_https(mocked, monkeypatch):
    monkeypatch.setenv("OTHER_KEY", "other\n")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "api-key: custom")
    for scheme, variable in [("https", "OTHER_KEY"), ("https", ""), ("http", "OPENAI_API_KEY")]:
        RemoteModel(f"{scheme}://llm.example#m", Remote(("llm.example",), key_variable=variable)).generate(
            ["a"]
        )
    assert [request.headers.get("authorization") for request in mocked] == [
        "Bearer other",
        "Bearer none",
        None,
    ]
    assert "api-key" not in mocked[-1].headers


def test_what_a_server_cannot_do_is_refused_before_anything_is_sent(monkeypatch):
    with serve(shout) as server:
        ours = model(server)
        for attempt, message in [
            (lambda: ours.score(["a"], [["b"]]), "local model"),
            (lambda: ours.generate(["a"], logit_range=(-1, 1)), "local model"),
            (lambda: ours.generate(["a", [*chat("b"), {"role": "assistant", "content": "c"}]]), "prompt 2"),
            (lambda: ours.generate(["a", ""]), "prompt 2: the prompt is empty"),
            (lambda: ours.generate("a"), "list of prompts"),
            (lambda: ours.generate(["a"], temperature=-1), "temperature"),
            (lambda: ours.generate(["a"], samples=0), "positive"),
        ]:
            with pytest.raises(UserError, match=message):
                attempt()
        assert ours.generate([]) == []
        monkeypatch.setenv("OPENAI_API_KEY", "two\nlines")
        with pytest.raises(UserError, match="valid key"):
            ours.generate(["a"])
    assert not server.requests


def test_other_names_are_not_servers():
    assert not any(map(remote.is_server, ["org/model", "gs://bucket/run#1", "http-models/a"]))


def test_importing_the_module_does_not_import_the_sdk():
    code = "import sys, anon_jax.inference.remote; sys.exit('openai' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
