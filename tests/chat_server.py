"""A scripted OpenAI-compatible server on loopback.

with chat_server.serve(lambda body: chat_server.last_text(body).upper()) as server:
    RemoteModel(server.name, Remote()).generate(...)
assert server.requests[0].body["model"] == "scripted"
"""

import contextlib
import dataclasses
import http.server
import json
import threading


@dataclasses.dataclass(frozen=True)
class Reply:
    """A completion. A script that returns a string returns this. Usage counts a token for each word."""

    text: str | list | None
    finish_reason: str = "stop"
    refusal: str | None = None
    usage: dict = dataclasses.field(default_factory=dict)  # Replaces these counts.
    fields: dict = dataclasses.field(default_factory=dict)  # Further fields of the message.


@dataclasses.dataclass(frozen=True)
class Raw:
    """Any response. The body is bytes, or is sent as JSON."""

    status: int
    body: object = b""
    headers: dict = dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True)
class Request:
    path: str
    headers: dict  # With names in lower case.
    body: dict


@dataclasses.dataclass(frozen=True)
class Server:
    url: str
    requests: list[Request]

    @property
    def name(self):
        return f"{self.url}#scripted"


def last_text(body):
    """The raw prompt, or the last message."""
    return body["prompt"] if "prompt" in body else body["messages"][-1]["content"]


def error(status, message="", **fields):
    """An error in OpenAI's format, which a client may retry at once."""
    return Raw(status, {"error": {"message": message, **fields}}, {"retry-after-ms": "1"})


def completion(body, reply):
    if "prompt" in body:
        read, choice = body["prompt"], {"text": reply.text}
    else:
        read = " ".join(message["content"] for message in body["messages"])
        choice = {"message": {"role": "assistant", "content": reply.text, "refusal": reply.refusal}}
        choice["message"] |= reply.fields
    usage = {"prompt_tokens": len(read.split()), "completion_tokens": len(str(reply.text or "").split())}
    usage |= reply.usage
    return {"choices": [{"index": 0, "finish_reason": reply.finish_reason, **choice}], "usage": usage}


@contextlib.contextmanager
def serve(script):
    """`script` maps a request's body to a string, a `Reply` or a `Raw`, in a thread for each request."""
    requests, mistakes = [], []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["content-length"])))
            requests.append(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body))
            try:
                reply = script(body)
            except Exception as mistake:
                mistakes.append(mistake)
                reply = error(400)
            if not isinstance(reply, Raw):
                reply = Raw(200, completion(body, reply if isinstance(reply, Reply) else Reply(reply)))
            data = reply.body if isinstance(reply.body, bytes) else json.dumps(reply.body).encode()
            headers = {"content-type": "application/json", "content-length": len(data), **reply.headers}
            with contextlib.suppress(ConnectionError):  # The client may have given up.
                self.send_response(reply.status)
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(data)

        def log_message(self, *_):
            pass

    class Listener(http.server.ThreadingHTTPServer):
        request_queue_size = 128

    with Listener(("127.0.0.1", 0), Handler) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield Server(f"http://127.0.0.1:{listener.server_port}/v1", requests)
        finally:
            listener.shutdown()
            if mistakes:
                raise mistakes[0]
