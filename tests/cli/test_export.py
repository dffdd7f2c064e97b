import base64
import http.server
import json
import re
import threading

import huggingface_hub
import numpy as np
import peft
import pytest
import torch
import transformers

from tests import processes, support


def test_adapter_and_merged_exports_agree(command, smoke, tmp_path):
    assert command("export", f"--model={smoke}", f"--output={tmp_path}/merged")[0] == 0
    assert command("export", f"--model={smoke}", f"--output={tmp_path}/adapter", "--adapter")[0] == 0
    models = (
        support.oracle(tmp_path / "merged"),
        peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "adapter"),
    )
    np.testing.assert_allclose(*(support.oracle_logits(m, (5, 80, 300)) for m in models), atol=1e-4)
    for folder in tmp_path.iterdir():
        assert {"anonymizer.json", "README.md", "tokenizer.json"} <= {path.name for path in folder.iterdir()}


def test_a_folder_in_use_is_left_alone(refusal, llama, tmp_path):
    (tmp_path / "mine.txt").write_text("mine")
    assert "not empty" in refusal("export", f"--model={llama}", f"--output={tmp_path}")
    assert [path.name for path in tmp_path.iterdir()] == ["mine.txt"]


def test_a_failed_export_leaves_nothing(refusal, llama, tmp_path):
    assert "no LoRA adapter" in refusal("export", f"--model={llama}", f"--output={tmp_path}/out", "--adapter")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_a_short_type_in_shards_is_the_rounded_model(command, smoke, tmp_path, dtype):
    assert (
        command("export", f"--model={smoke}", f"--output={tmp_path}", f"--dtype={dtype}", "--shard_gb=1e-4")[
            0
        ]
        == 0
    )
    assert len(list(tmp_path.glob("model-*-of-*.safetensors"))) > 1
    rounded = transformers.AutoModelForCausalLM.from_pretrained(tmp_path).state_dict()
    for name, weight in support.oracle(smoke / "export").state_dict().items():
        assert torch.equal(rounded[name], weight.to(getattr(torch, dtype)))


def test_the_card_tells_of_the_training_and_of_no_path(smoke):
    card = huggingface_hub.ModelCard.load(smoke / "export/README.md")
    assert card.data.library_name == "transformers" and card.data.base_model is None
    assert re.search(r"\| sft +\| toy +\| +60 .*\n\| grpo", card.text) and str(smoke) not in card.content


class Hub(http.server.BaseHTTPRequestHandler):
    """As much of the hub as an upload needs."""

    def do_GET(self):
        self.answer([] if "/tree/" in self.path else {"id": "me/model", "private": self.server.private})

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        if "/commit/" in self.path:
            files = (line["value"] for line in map(json.loads, body.splitlines()) if line["key"] == "file")
            self.server.files |= {file["path"]: base64.b64decode(file["content"]) for file in files}
            return self.answer({"commitUrl": f"{self.server.url}/me/model/commit/1", "commitOid": "1"})
        if self.path.endswith("/repos/create") and self.server.private is None:
            self.server.private = (
                json.loads(body).get("private") or json.loads(body).get("visibility") == "private"
            )
        files = [
            {"path": f["path"], "uploadMode": "regular", "shouldIgnore": False}
            for f in json.loads(body).get("files", [])
        ]
        return self.answer({"url": f"{self.server.url}/me/model", "files": files})

    def answer(self, content):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps(content).encode())


@pytest.mark.parametrize("exists_in_public", [False, True])
def test_a_push_goes_only_to_a_private_repository(smoke, tmp_path, exists_in_public):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        hub.url, hub.files = f"http://127.0.0.1:{hub.server_port}", {}
        hub.private = False if exists_in_public else None
        threading.Thread(target=hub.serve_forever).start()
        line = ["export", f"--model={smoke}", f"--output={tmp_path}", "--push=me/model"]
        process = processes.start(*line, HF_ENDPOINT=hub.url, HF_TOKEN="made-up", HF_HUB_DISABLE_XET="1")
        ((status, out, err),) = processes.finish(process)
        hub.shutdown()
    if exists_in_public:
        assert status == 1 and "me/model is public" in err and not hub.files
    else:
        assert (status, out.strip(), hub.private) == (0, f"{hub.url}/me/model", True), err
        assert hub.files == {path.name: path.read_bytes() for path in tmp_path.iterdir()}


@pytest.mark.parametrize(
    ("flags", "token", "message"),
    [
        (["--push=a/b/c"], "made-up", "OWNER/NAME"),
        (["--push=me/model"], None, "set HF_TOKEN"),
        (["--push=me/model", "--adapter"], "made-up", "base is not on the hub"),
        (["--public"], None, "goes with --push"),
        (["--dtype=int8"], None, "unknown dtype"),
    ],
)
def test_refusals_come_before_the_export(refusal, smoke, tmp_path, monkeypatch, flags, token, message):
    monkeypatch.setattr(huggingface_hub, "get_token", lambda: token)
    monkeypatch.setattr(huggingface_hub, "HfApi", None)
    assert message in refusal("export", f"--model={smoke}", f"--output={tmp_path}/out", *flags)
    assert not list(tmp_path.iterdir())


def test_an_empty_folder_is_filled_and_not_replaced(command, llama, tmp_path):
    inode = tmp_path.stat().st_ino
    assert command("export", f"--model={llama}", f"--output={tmp_path}")[0] == 0
    assert tmp_path.stat().st_ino == inode and (tmp_path / "config.json").exists()
    assert not list(tmp_path.glob(".partial-*"))


def test_an_adapter_that_will_not_exist_is_refused_before_training(refusal, tmp_path):
    flags = ["--config=smoke", f"--workdir={tmp_path}/run", "--config.export.adapter=true"]
    assert "the same adapter" in refusal("train", *flags, "--config.grpo.lora.rank=0")
    assert not (tmp_path / "run").exists()
