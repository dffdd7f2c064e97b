"""An emulated bucket on loopback."""

import json
import urllib.parse
import urllib.request

import pytest
from gcp_storage_emulator import server as emulator
from gcp_storage_emulator.handlers import objects

from tests import processes


class Bucket:
    def __init__(self, port):
        self.host = f"127.0.0.1:{port}"
        self.environment = dict.fromkeys(
            ["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], self.host
        )
        self.environment |= dict.fromkeys(
            ["STORAGE_EMULATOR_HOST", "TENSORSTORE_GCS_HTTP_URL"], f"http://{self.host}"
        )
        self.environment |= {
            "NO_GCE_CHECK": "true",
            "FSSPEC_GCS_TOKEN": "anon",
            "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false",
            "GOOGLE_AUTH_TOKEN_FOR_TESTING": "none",
        }

    def read(self, name):
        return self._get(f"download/storage/v1/b/bucket/o/{urllib.parse.quote(name, safe='')}")

    def names(self):
        return [item["name"] for item in json.loads(self._get("storage/v1/b/bucket/o")).get("items", [])]

    def _get(self, path):
        return (
            urllib.request.build_opener(urllib.request.ProxyHandler({}))
            .open(f"http://{self.host}/{path}")
            .read()
        )


@pytest.fixture
def bucket(monkeypatch):
    download = objects.download

    def with_generation(request, response, storage, *args, **options):
        """TensorStore needs this header, which the real service sends and the emulator leaves out."""
        found = storage.objects.get("bucket", {}).get(request.params["object_id"], {})
        response["x-goog-generation"] = found.get("generation", "0")
        download(request, response, storage, *args, **options)

    monkeypatch.setattr(objects, "download", with_generation)
    for _, handlers in emulator.HANDLERS:
        if handlers.get("GET") is download:
            monkeypatch.setitem(handlers, "GET", with_generation)
    port = processes.free_port()
    server = emulator.create_server("127.0.0.1", port, in_memory=True, default_bucket="bucket")
    server.start()
    yield Bucket(port)
    server.stop()
