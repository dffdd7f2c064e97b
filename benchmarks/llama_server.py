"""llama.cpp's server, on loopback, for as long as a block lasts."""

import contextlib
import http.client
import json
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_HOST = "127.0.0.1"
_TIMEOUT = 600  # Seconds.


class Server(NamedTuple):
    port: int
    pid: int

    def post(self, route: str, **fields: Any) -> Any:
        with contextlib.closing(http.client.HTTPConnection(_HOST, self.port, _TIMEOUT)) as connection:
            connection.request("POST", route, json.dumps(fields), {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                raise ConnectionError(f"llama-server answered {response.status}: {response.read().decode()}")
            return json.load(response)


@contextlib.contextmanager
def serve(program: str, model: Path, *options: str) -> Iterator[Server]:
    with socket.create_server((_HOST, 0)) as free:
        port = free.getsockname()[1]
    line = [program, "--model", str(model), "--host", _HOST, "--port", str(port), "--offline", *options]
    with tempfile.TemporaryFile() as log, subprocess.Popen(line, stdout=log, stderr=log) as process:
        try:
            server, deadline = Server(port, process.pid), time.monotonic() + _TIMEOUT
            while not _is_ready(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    raise RuntimeError(f"llama-server did not start:\n{log.read().decode(errors='replace')}")
                time.sleep(0.02)
            yield server
        finally:
            process.kill()


def _is_ready(server: Server) -> bool:
    try:
        server.post("/tokenize", content="")
    except ConnectionError:
        return False
    return True
