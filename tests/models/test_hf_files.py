"""Downloads, from a hub of our own on the loopback address."""

import hashlib
import http.server
import json
import threading

import huggingface_hub
import pytest
import tokenizers

from anon_jax.errors import UserError
from anon_jax.experiment import anonymizing, loading, settings
from anon_jax.models import hf_files

NAME = "FacebookAI/roberta-base"
COMMIT, MAIN = hf_files.PINNED[NAME], "f" * 40
FILES = ("config.json", "model.safetensors", "tokenizer.json", "merges.txt")


class Hub(http.server.BaseHTTPRequestHandler):
    """A file holds its own name and commit. The main branch has moved on from the pinned commit."""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def do_HEAD(self):
        self.server.requests.append(self.path)
        commit, name = COMMIT if COMMIT in self.path else MAIN, self.path.rpartition("/")[2]
        body = f"{name} {commit}".encode()
        if "/tree/" in self.path:
            body = json.dumps([{"type": "file", "path": f, "size": 1, "oid": f} for f in FILES]).encode()
        self.send_response(403 if name in self.server.refused else 200)
        self.send_header("X-Repo-Commit", commit)
        self.send_header("ETag", hashlib.sha1(body).hexdigest())
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        return body

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.requests, server.refused = [], ()
        url = f"http://127.0.0.1:{server.server_port}"
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", url)
        monkeypatch.setattr(huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(hf_files, "_download", hf_files._download.__wrapped__)  # As in a new process.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def test_a_default_model_comes_from_its_commit_and_then_with_no_request(hub, caplog):
    anonymizing._announce([NAME])
    assert "Downloading" in caplog.text and not hub.requests
    folder = hf_files.locate(NAME)
    assert {path.read_text() for path in folder.iterdir()} == {f"{name} {COMMIT}" for name in FILES}
    hub.requests.clear()
    caplog.clear()
    anonymizing._announce([NAME])
    assert hf_files.locate(NAME) == hf_files.locate(NAME, weights=False) == folder
    assert not hub.requests and "Downloading" not in caplog.text


@pytest.mark.parametrize("lacking", ["model.safetensors", "merges.txt"])
def test_a_download_that_broke_off_is_completed(hub, lacking):
    hub.refused = (lacking,)
    with pytest.raises(UserError, match="did not provide"):
        hf_files.locate(NAME)
    assert not hf_files.is_cached(NAME)
    hub.refused = ()
    assert (hf_files.locate(NAME) / lacking).exists() and hf_files.is_cached(NAME)


def test_another_commit_in_the_cache_does_not_count(hub):
    huggingface_hub.hf_hub_download(NAME, "config.json")
    assert not hf_files.is_cached(NAME)
    assert hf_files.locate(NAME).name == COMMIT


def test_another_model_follows_its_main_branch(hub):
    assert hf_files.locate("me/model").name == MAIN and hf_files.is_cached("me/model")


def test_every_default_model_is_pinned():
    names = anonymizing.Choices(hide=("age", "diet: vegan; halal"))._models()
    assert {*map(loading.hub_model, names), settings.ModelSettings().source} == {*hf_files.PINNED}


@pytest.mark.parametrize(("kind", "words"), [("mistral", ["'The", "'"]), ("smollm3", ["'T", "he", "'"])])
def test_mistral_smalls_word_splitting_is_corrected_and_no_other_familys(tmp_path, kind, words):
    """transformers knows that tokenizer by its family, its age and a vocabulary of over 100,000."""
    backend = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(i): i for i in range(100_001)}, "0"))
    split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"(?i:'t)|\w+"), "isolated")
    backend.pre_tokenizer = tokenizers.pre_tokenizers.Sequence([split])
    backend.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
    (tmp_path / "config.json").write_text(json.dumps({"model_type": kind, "transformers_version": "4.50.0"}))
    hf_files.tokenizer(tmp_path).save_pretrained(tmp_path / "saved")
    saved = tokenizers.Tokenizer.from_file(str(tmp_path / "saved/tokenizer.json"))
    assert [word for word, _ in saved.pre_tokenizer.pre_tokenize_str("'The'")] == words
    assert "fix_mistral_regex" not in (tmp_path / "saved/tokenizer_config.json").read_text()
