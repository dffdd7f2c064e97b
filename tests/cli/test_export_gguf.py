import ast
import json
import re
import shutil
import tracemalloc

import gguf
import jinja2
import numpy as np
import pytest
import tokenizers
import transformers

from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.experiment import loading
from anon_jax.experiment.export import gguf_file
from anon_jax.inference.local import LocalModel
from anon_jax.models import gguf_vocab, hf_export, hf_import, tiny
from anon_jax.models.architecture import Lora
from anon_jax.privacy.statement import Statement
from benchmarks import llama_server
from tests import support

AWKWARD = (
    'Say "{{ 7 * 7 }}" {% if x %} {# é #} }} \\n \\" \'\r\n"""\nFROM other\t\x07 \u2028 🙂 {{ .Prompt }} ""'
)
TEMPLATE = PromptTemplate(AWKWARD, examples=("I am {41}.", 'I am "older".\\'))
TEXT = "I'M 12345 and live by the sea,  2 miles\n\n3 from Zürich 🙂"
CHAT = [{"role": "user", "content": TEXT}]
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 500.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 32,
}
FAMILIES = {
    "llama": {"rope_parameters": LLAMA3_ROPE, "head_dim": 16},
    "smollm3": {"num_hidden_layers": 4, "tie_word_embeddings": True},
    "granite": {
        "embedding_multiplier": 3.0,
        "attention_multiplier": 0.1,
        "residual_multiplier": 0.6,
        "logits_scaling": 2.0,
    },
}
needs_llama_cpp = pytest.mark.skipif(
    not shutil.which("llama-server"), reason="needs llama.cpp's llama-server on PATH"
)


def serve(path):
    options = "--threads 1 --parallel 1 --ctx-size 512 --cache-type-k f32 --cache-type-v f32 --flash-attn off"
    return llama_server.serve("llama-server", path, *options.split())


def save_tokenizer(folder, pre_tokenizer, adds_bos=False):
    """Its merges cross the places at which the pre-tokenizers differ."""
    settings = json.loads(
        tiny.train_tokenizer([TEXT, " 2 3 12345"], support.VOCAB - 5).backend_tokenizer.to_str()
    )
    steps, settings["model"]["ignore_merges"] = gguf_vocab._PRE_TOKENIZERS[pre_tokenizer]
    steps = [step | {"trim_offsets": True} if step["type"] == "ByteLevel" else step for step in steps]
    settings["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    settings["model"]["vocab"]["123"] = len(settings["model"]["vocab"])  # No merge leads to it.
    backend = tokenizers.Tokenizer.from_str(json.dumps(settings))
    template = transformers.AutoTokenizer.from_pretrained(folder).chat_template
    if adds_bos:
        backend.add_special_tokens(["<|start|>"])
        start = [("<|start|>", backend.token_to_id("<|start|>"))]
        backend.post_processor = tokenizers.processors.TemplateProcessing(
            "<|start|> $A", special_tokens=start
        )
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="<|end|>",
        bos_token="<|start|>" if adds_bos else None,
        chat_template="{{ bos_token }}" + template if adds_bos else template,
    ).save_pretrained(folder)


def save_adapter(folder, base):
    stored, lora, rng = hf_import.examine(str(base)), Lora(rank=4, alpha=6.0), np.random.default_rng(0)
    lora = lora.within(stored.arch)
    shapes = hf_import.shapes(stored.arch, lora)
    tensors = ((name, rng.normal(0, 0.1, shape)) for name, shape in shapes.items() if "lora" in name)
    folder.mkdir()
    hf_export.write_adapter(folder, tensors, stored.config, stored.tokenizer(), lora, str(base))
    TEMPLATE.save(folder)
    return folder


@pytest.fixture
def anonymizer(llama, tmp_path):
    return save_adapter(tmp_path / "anonymizer", llama)


def metadata(path):
    return {name: field.contents() for name, field in gguf.GGUFReader(path).fields.items()}


@needs_llama_cpp
@pytest.mark.parametrize(
    ("family", "pre_tokenizer"), [("llama", "llama-bpe"), ("smollm3", "smaug-bpe"), ("granite", "smollm")]
)
def test_llama_cpp_gets_our_tokens_and_the_oracles_probabilities(tmp_path, family, pre_tokenizer):
    base = support.save_model(tmp_path / "base", family, **FAMILIES[family])
    save_tokenizer(base, pre_tokenizer, adds_bos=family == "llama")
    TEMPLATE.save(base)
    gguf_file.write(str(base), f"{tmp_path}/m.gguf", "float32")
    tokens = list(loading.examine(str(base)).tokenizer().encode(TEMPLATE.prompt(TEXT)))
    logits = support.oracle_logits(support.oracle(base), tokens)[-1]
    with serve(tmp_path / "m.gguf") as server:
        prompt = server.post("/apply-template", messages=CHAT)["prompt"]
        assert server.post("/tokenize", content=prompt, add_special=True)["tokens"] == tokens
        # llama.cpp reports no token that is half a character, so "a" is forced. The report is unbiased.
        reply = server.post("/completion", prompt=tokens, n_predict=1, n_probs=20, logit_bias=[["a", 100]])
    top = reply["completion_probabilities"][0]["top_logprobs"]
    expected = (logits - np.logaddexp.reduce(logits))[[token["id"] for token in top]]
    np.testing.assert_allclose([token["logprob"] for token in top], expected, atol=1e-3)


def save_writer_of_letters(folder, llama):
    """llama.cpp refuses a reply that is not UTF-8, as a random model's would be."""
    model, hf = support.oracle(llama), transformers.AutoTokenizer.from_pretrained(llama)
    model.lm_head.weight.data[[i for i in range(support.VOCAB) if not hf.decode([i]).isalpha()]] = 0
    model.save_pretrained(shutil.copytree(llama, folder))
    return folder


@needs_llama_cpp
def test_llama_cpp_writes_our_greedy_text_in_16_and_8_bits(command, llama, tmp_path):
    anonymizer = save_adapter(tmp_path / "anonymizer", save_writer_of_letters(tmp_path / "base", llama))
    loaded = support.load(anonymizer)
    (ours,) = LocalModel(loaded.model, loaded.tokenizer).generate([TEMPLATE.prompt(TEXT)], max_new_tokens=8)
    assert len(set(ours.tokens)) > 3
    for dtype in ("auto", "q8_0"):
        path = tmp_path / f"{dtype}.gguf"
        assert command("export", f"--model={anonymizer}", f"--output={path}", f"--dtype={dtype}")[0] == 0
        with serve(path) as server:
            reply = server.post("/v1/chat/completions", messages=CHAT, max_tokens=8)
        assert reply["usage"]["prompt_tokens"] == len(loaded.tokenizer.encode(TEMPLATE.prompt(TEXT)))
        assert reply["choices"][0]["message"]["content"] == ours.text


@pytest.mark.parametrize(
    ("dtype", "kinds", "error"),
    [("auto", {"F16"}, 1e-3), ("bfloat16", {"BF16"}, 4e-3), ("q8_0", {"Q8_0", "F16"}, 6e-3)],
)
def test_the_weights_are_merged_and_rounded(anonymizer, tmp_path, dtype, kinds, error):
    gguf_file.write(str(anonymizer), f"{tmp_path}/m.gguf", dtype)
    tensors = {tensor.name: tensor for tensor in gguf.GGUFReader(tmp_path / "m.gguf").tensors}
    assert {t.tensor_type.name for name, t in tensors.items() if "norm" not in name} == kinds
    assert {t.tensor_type.name for name, t in tensors.items() if "norm" in name} == {"F32"}
    keys = tensors["blk.1.attn_k.weight"]
    merged = loading.examine(str(anonymizer)).merged_weight("layers.1.self_attn.k_proj.weight")
    paired = [head + row for head in (0, 8) for row in (0, 4, 1, 5, 2, 6, 3, 7)]
    np.testing.assert_allclose(gguf.dequantize(keys.data, keys.tensor_type), merged[paired], atol=error)


def test_memory_holds_one_tensor(tmp_path):
    base = support.save_llama(tmp_path / "base", hidden_size=256, intermediate_size=256, num_hidden_layers=12)
    gguf_file.write(str(base), f"{tmp_path}/imports.gguf")
    tracemalloc.start()
    gguf_file.write(str(base), f"{tmp_path}/m.gguf", "float32")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < (tmp_path / "m.gguf").stat().st_size / 4


def test_the_instruction_stays_text_in_both_templates(anonymizer, tmp_path):
    gguf_file.write(str(anonymizer), f"{tmp_path}/my model.gguf")
    template = jinja2.Template(metadata(tmp_path / "my model.gguf")["tokenizer.chat_template"])
    hf = loading.examine(str(anonymizer)).tokenizer().hf
    own = [{"role": "system", "content": "Be brief."}, *CHAT]
    for given, meant in [(CHAT, TEMPLATE.prompt(TEXT)), (own, own)]:
        expected = hf.apply_chat_template(meant, tokenize=False, add_generation_prompt=True)
        assert template.render(messages=given, add_generation_prompt=True) == expected

    source, go, *parameters = (tmp_path / "my model.gguf.Modelfile").read_bytes().decode().splitlines()
    assert source == 'FROM "./my model.gguf"' and go.isprintable() and go.count('"""') == 2
    assert parameters == ["PARAMETER temperature 0", "PARAMETER repeat_penalty 1"]
    # Go and Python read these escapes alike.
    opening = re.match(r'TEMPLATE """{{ if not \.System }}{{ ("(?:[^"\\]|\\.)*") }}{{ end }}', go)[1]
    assert ast.literal_eval(opening) == hf.apply_chat_template(TEMPLATE.prompt("")[:-1], tokenize=False)


def test_the_privacy_statement_is_in_the_file_and_beside_it(anonymizer, tmp_path):
    Statement("record", 100, 1e-5, void=("a reason",)).save(anonymizer)
    gguf_file.write(str(anonymizer), f"{tmp_path}/out/m.gguf")
    found, statement = metadata(tmp_path / "out/m.gguf"), (anonymizer / "privacy.json").read_text()
    assert found["anon_jax.privacy"] == (tmp_path / "out/m.gguf.privacy.json").read_text() == statement
    assert found["general.description"] == (tmp_path / "out/m.gguf.README.md").read_text()
    assert "NOT PRIVATE: a reason." in found["general.description"] and str(tmp_path) not in str(found)


def test_a_model_without_a_chat_template_gets_none(llama, tmp_path):
    (shutil.copytree(llama, tmp_path / "base") / "chat_template.jinja").unlink()
    gguf_file.write(f"{tmp_path}/base", f"{tmp_path}/m.gguf")
    assert not {"tokenizer.chat_template", "general.sampling.temp"} & metadata(tmp_path / "m.gguf").keys()
    assert (tmp_path / "m.gguf.Modelfile").read_text() == 'FROM "./m.gguf"\n'


@pytest.mark.parametrize(
    ("family", "changes", "message"),
    [
        ("qwen2", {}, "family qwen2"),
        ("llama", {"attention_bias": True}, "no biases"),
        ("smollm3", {"no_rope_layers": [1, 0]}, "RoPE or windows"),
    ],
)
def test_other_architectures_are_refused(refusal, tmp_path, family, changes, message):
    base = support.save_model(tmp_path / "base", family, **changes)
    assert message in refusal("export", f"--model={base}", f"--output={tmp_path}/m.gguf")


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("tokenizer.json", '"add_prefix_space": false', '"add_prefix_space": true', "pre-tokenizer"),
        ("tokenizer.json", '"normalizer": null', '"normalizer": {"type": "NFC"}', "pre-tokenizer"),
        ("chat_template.jinja", "{{ message.role }}", "{{ loop.index }}", "chat template"),
        ("anonymizer.json", "Say", "<|end|>", "control token"),
        ("anonymizer.json", "Say", "\\u0000", "control token"),
    ],
)
def test_what_llama_cpp_would_read_differently_is_refused(refusal, llama, tmp_path, file, old, new, message):
    TEMPLATE.save(base := shutil.copytree(llama, tmp_path / "base"))
    (base / file).write_text((base / file).read_text().replace(old, new))
    assert message in refusal("export", f"--model={base}", f"--output={tmp_path}/m.gguf")
    assert list(tmp_path.iterdir()) == [base]


@pytest.mark.parametrize(
    ("name", "flag", "message"),
    [
        ("m.gguf", "--adapter", "--adapter does not go"),
        ("m.gguf", "--push=me/model", "--push does not go"),
        ("m.gguf", "--dtype=q4_0", "unknown dtype"),
        ("a\nSYSTEM b.gguf", "--dtype=auto", "cannot name"),
        ("mine.gguf", "--dtype=auto", "mine.gguf.Modelfile already exists"),
    ],
)
def test_bad_flags_and_names_change_nothing(refusal, llama, tmp_path, name, flag, message):
    (tmp_path / "mine.gguf.Modelfile").write_text("mine")
    assert message in refusal("export", f"--model={llama}", f"--output={tmp_path / name}", flag)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
