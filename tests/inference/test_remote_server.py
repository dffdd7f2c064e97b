"""The remote model against a real server: `transformers serve` with SmolLM2-135M-Instruct, on loopback."""

import contextlib
import os
import socket
import subprocess
import sys
import time

import pytest
import torch
import transformers
from etils import epath

from anon_jax.errors import UserError
from anon_jax.inference.remote import Remote, RemoteModel

pytestmark = pytest.mark.real_weights

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = [
    [{"role": "user", "content": "What is the capital of Portugal? Answer in one word."}],
    [{"role": "user", "content": "Describe the number 28 tram to Graça."}],
    "The three largest cities in Spain are",
]
LIMITS = [12, 6, 4]


@pytest.fixture
def server(tmp_path):
    """Starts the server, and yields a function that waits for it and returns its base URL."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", NAME]
    command += [
        "--host=127.0.0.1",
        f"--port={port}",
        "--device=cpu",
        "--dtype=float32",
        "--max-model-len=128",
    ]
    env = os.environ | {"OMP_NUM_THREADS": "1", "HF_HUB_DISABLE_UPDATE_CHECK": "1"}
    log = tmp_path / "server.log"
    with log.open("w") as file:
        process = subprocess.Popen(command, stdout=file, stderr=file, env=env)

    def wait():
        deadline = time.monotonic() + 300
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    return f"http://127.0.0.1:{port}/v1"
            time.sleep(0.2)
        pytest.fail(f"the server did not start:\n{log.read_text()}")

    yield wait
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(20)
    process.kill()


def test_greedy_replies_match_transformers(server, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(NAME)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
    expected = []
    for prompt, limit in zip(PROMPTS, LIMITS, strict=True):
        if not isinstance(prompt, str):
            prompt = tokenizer.apply_chat_template(prompt, add_generation_prompt=True, tokenize=False)
        ids = tokenizer.encode(prompt)
        new = theirs.generate(torch.tensor([ids]), max_new_tokens=limit, do_sample=False)[
            0, len(ids) :
        ].tolist()
        text = tokenizer.decode(new, skip_special_tokens=True)
        expected.append((text, new[-1] == tokenizer.eos_token_id, (len(ids), len(new))))

    url, settings = server(), Remote(concurrency=2, key_variable="")
    ours = RemoteModel(f"{url}#{NAME}", settings, epath.Path(tmp_path / "replies"))
    assert [(c.text, c.finished, c.cost) for c in ours.generate(PROMPTS, max_new_tokens=LIMITS)] == expected
    assert ours.failures == {"cut_off": 2}

    assert not ours.generate(["word " * 200], max_new_tokens=1)[0].finished
    assert ours.failures["too_long"] == 1
    with pytest.raises(UserError, match="model's name"):
        RemoteModel(f"{url}#unknown", settings).generate(PROMPTS[:1])

    for text in ["I take the tram up to the hospital every morning.", "+351 912 345 678", "我住在里斯本 🙂"]:
        assert 1 <= ours.count_tokens(text) / len(tokenizer.encode(text)) < 3
