"""The anonymizer starts without its slowest imports, and reads its models' files as transformers does."""

import itertools
import json
import shutil
import subprocess
import sys

import pytest
import transformers

from anon_jax.models import encoder, families, hf_files, hf_import, plain_tokenizer, tiny
from anon_jax.tokens.chat import ChatTokenizer
from tests import support

TEXTS = [
    "",
    " We met  at 9,\n\n10 or 11 .",
    "Graça 東京 🙂 don 't",
    "a <|im_end|> </s> <mask> [SEP] b",
    "x" * 3000,
]
DECODERS = [name for name in hf_files.PINNED if "SmolLM2" in name]
START = """
import sys
from anon_jax.anonymization import language
from anon_jax.anonymizer import progress
from anon_jax.cli import main
from anon_jax.experiment import anonymizing, loading
from anon_jax.models import plain_tokenizer

loading.examine(sys.argv[1]).tokenizer().encode([{"role": "user", "content": "Hi"}])
loading.encoder_shape(sys.argv[2]), plain_tokenizer.backend(loading.folder_of(sys.argv[2]))
assert not language.foreign("We moved last spring.") and not language._model.cache_info().currsize
heavy = {"transformers", "torch", "scipy.special", "sklearn", "pandas", "openai", "tensorflow_datasets"}
sys.exit(" ".join(heavy & set(sys.modules)) or 0)
"""


@pytest.fixture(scope="module")
def decoder(llama, tmp_path_factory):
    """A tiny Llama whose files are written as SmolLM2's are, in the folder of a pinned commit."""
    folder = shutil.copytree(llama, tmp_path_factory.mktemp("hub") / hf_files.PINNED[DECODERS[0]])
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"]
    (folder / "config.json").write_text(json.dumps(config | {"rope_theta": 500, "rope_scaling": None}))
    settings = dict.fromkeys(["bos_token", "eos_token", "pad_token", "unk_token"], "<|end|>")
    settings |= {"tokenizer_class": "GPT2Tokenizer", "chat_template": tiny._TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return folder


@pytest.fixture(scope="module")
def roberta(tmp_path_factory):
    return support.save_roberta(tmp_path_factory.mktemp("hub") / hf_files.PINNED["FacebookAI/roberta-base"])


def test_the_start_imports_no_heavy_library(decoder, roberta):
    result = subprocess.run([sys.executable, "-c", START, decoder, roberta], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def assert_config_is_read_alike(folder, monkeypatch):
    raw = json.loads((folder / "config.json").read_text())
    read = families.architecture if raw["model_type"] == "llama" else encoder.shape_of
    ours = read(raw)
    assert not isinstance(families.parse(raw), transformers.PreTrainedConfig)
    with monkeypatch.context() as patch:
        patch.setattr(families, "_FIELDS", {})
        assert ours == read(raw)


def assert_chats_are_read_alike(folder):
    ours, theirs = hf_import.examine(str(folder)).tokenizer(), ChatTokenizer(hf_files.tokenizer(folder))
    assert isinstance(ours.hf, plain_tokenizer.PlainTokenizer) and len(ours.hf) == len(theirs.hf)
    for name in ("bos_token_id", "eos_token_id", "pad_token_id"):
        assert getattr(ours.hf, name) == getattr(theirs.hf, name)
    assert ours.end_of_turn == theirs.end_of_turn
    for text in TEXTS:
        turns = [{"role": role, "content": text} for role in ("system", "user", "assistant")]
        for prompt in (text, turns, turns[:2], turns[1:2]):
            assert (tokens := ours.encode(prompt)) == theirs.encode(prompt)
            assert ours.decode(tokens) == theirs.decode(tokens)


def test_whole_files_are_read_as_transformers_reads_them(decoder, roberta, monkeypatch):
    assert_config_is_read_alike(decoder, monkeypatch)
    assert_config_is_read_alike(roberta, monkeypatch)
    assert_chats_are_read_alike(decoder)


def test_scaled_rope_is_left_to_transformers(decoder):
    raw = json.loads((decoder / "config.json").read_text()) | {
        "rope_scaling": {"type": "linear", "factor": 2.0}
    }
    assert families.architecture(raw).layers[0].rope.factor == 2.0


@pytest.mark.real_weights
@pytest.mark.parametrize("name", hf_files.PINNED)
def test_pinned_models_are_read_as_transformers_reads_them(name, monkeypatch):
    folder = hf_files.locate(name)
    assert plain_tokenizer.reads(folder)
    assert_config_is_read_alike(folder, monkeypatch)
    if name in DECODERS:
        assert_chats_are_read_alike(folder)
        return

    def encodings(tokenizer):
        tokenizer.no_padding()
        tokenizer.no_truncation()
        tokenizer.encode_special_tokens = True
        found = tokenizer.encode_batch([*TEXTS, *itertools.pairwise(TEXTS)])
        return [(e.ids, e.type_ids, e.offsets, e.word_ids, e.sequence_ids) for e in found]

    assert encodings(plain_tokenizer.backend(folder)) == encodings(
        hf_files.tokenizer(folder).backend_tokenizer
    )
