import json

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers

from anon_jax.errors import UserError
from anon_jax.inference import text_encoder
from anon_jax.inference.text_encoder import TextEncoder
from tests import support

NER = "dslim/bert-base-NER"
TEXTS = [
    "I moved from Ljubljana to New York with Anna Kowalczyk.",
    "She works at Siemens, in İzmir 😀.",
    "",
    "ok",
]
PAIRS = [("the user lives by the sea", "a small town"), ("", "the town " * 40)]


def save(folder, kind, auto):
    letters = "abcdefghijklmnopqrstuvwxyz"
    if kind == "bert":
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{c}" for c in letters)]
        tokenizer = transformers.BertTokenizer(vocab={word: i for i, word in enumerate(words)})
    else:
        words = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", "Ġ", *letters]
        tokenizer = transformers.RobertaTokenizer(vocab={word: i for i, word in enumerate(words)}, merges=[])
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.for_model(
        kind, vocab_size=60, max_position_embeddings=66, initializer_range=0.3, num_labels=3, **sizes
    )
    torch.manual_seed(0)
    model = auto.from_config(config).eval()
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn_like(weight) * (weight.ndim == 1)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model, tokenizer


def mean_pooled(model, tokenizer, texts):
    inputs = tokenizer(texts, padding=True, return_tensors="pt")
    with torch.no_grad():
        sums = (model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1)
    return torch.nn.functional.normalize(sums).numpy()


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_pair_scores_match_transformers(tmp_path, kind):
    model, tokenizer = save(tmp_path, kind, transformers.AutoModelForSequenceClassification)
    ours = TextEncoder.load(str(tmp_path), support.mesh(data=4))
    inputs = tokenizer(
        *map(list, zip(*PAIRS, strict=True)),
        padding=True,
        truncation=True,
        max_length=ours.length,
        return_tensors="pt",
    )
    np.testing.assert_allclose(ours.score_pairs(PAIRS), model(**inputs).logits.detach(), atol=1e-4)
    with pytest.raises(UserError, match="token classification"):
        ours.entities(["text"])


@pytest.mark.parametrize("kind", ["bert", "roberta"])
def test_short_texts_share_a_row_and_are_tagged_as_if_alone(tmp_path, monkeypatch, kind):
    model, tokenizer = save(tmp_path, kind, transformers.AutoModelForTokenClassification)
    texts, shapes = ["a b c d e f g h"[:size] for size in range(1, 16, 2)] + ["x y z q r s t u v"] * 4, []
    real = text_encoder._likeliest
    monkeypatch.setattr(text_encoder, "_likeliest", lambda m, r: shapes.append(r.tokens.shape) or real(m, r))
    monkeypatch.setattr(text_encoder, "_join_tags", lambda found: [label for _, label in found.values()])
    ours = TextEncoder.load(str(tmp_path), support.mesh())
    alone = [model(**tokenizer(text, return_tensors="pt")).logits[0, 1:-1].argmax(-1) for text in texts]
    assert ours.entities(texts) == [[ours.labels[i] for i in own] for own in alone]
    assert shapes == [(1, 256)] and ours.entities([]) == []


def test_the_end_of_a_long_text_counts(tmp_path):
    model, tokenizer = save(tmp_path, "bert", transformers.AutoModel)
    ours, parts = TextEncoder.load(str(tmp_path), support.mesh()), ["a b " * 32, "x y " * 32]
    expected = mean_pooled(model, tokenizer, parts)
    np.testing.assert_allclose(ours.embed(parts), expected, atol=1e-5)
    whole = ours.embed(["".join(parts)])[0]
    assert whole @ expected[0] == pytest.approx(whole @ expected[1], abs=0.02) and whole @ expected[0] < 0.999


def test_luar_pools_an_authors_passages_as_its_paper_says(tmp_path):
    model, tokenizer = save(tmp_path, "roberta", transformers.AutoModel)
    linear, config = torch.nn.Linear(16, 5), json.loads((tmp_path / "config.json").read_text())
    weights = torch.nn.ModuleDict({"transformer": model, "linear": linear}).state_dict()
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    (tmp_path / "config.json").write_text(json.dumps(config | {"model_type": "LUAR", "embedding_size": 5}))
    ours = TextEncoder.load(str(tmp_path), support.mesh())
    parts = [letter * (ours.length - 2) for letter in "ax"]
    with torch.no_grad():
        means = model(**tokenizer(parts, return_tensors="pt")).last_hidden_state.mean(1)[None]
        pooled = torch.nn.functional.scaled_dot_product_attention(means, means, means).amax(1)
        expected = torch.nn.functional.normalize(linear(pooled))
    np.testing.assert_allclose(ours.embed(["".join(parts)]), expected, atol=1e-5)


def test_a_decoder_is_no_encoder(llama):
    with pytest.raises(UserError, match="unknown encoder 'llama'"):
        TextEncoder.load(str(llama), support.mesh())


@pytest.mark.real_weights
def test_minilm_matches_transformers():
    name = text_encoder.DEFAULT
    ours, tokenizer = TextEncoder.load(name, support.mesh()), transformers.AutoTokenizer.from_pretrained(name)
    expected = mean_pooled(transformers.AutoModel.from_pretrained(name), tokenizer, TEXTS)
    np.testing.assert_allclose(ours.embed(TEXTS), expected, atol=1e-5)
    same, near, far = ours.similarity(
        ["I teach in Porto."] * 3, ["I teach in Porto.", "I teach in a city.", "Eggs\ud800"]
    )
    assert same == pytest.approx(1) and near > far + 0.3


@pytest.mark.real_weights
def test_entities_match_transformers_pipeline_and_reach_the_end_of_a_long_text():
    ours = TextEncoder.load(NER, support.mesh())
    theirs = transformers.pipeline("ner", NER, aggregation_strategy="first")
    expected = [
        [(e["start"], e["end"], e["entity_group"]) for e in theirs(text)] if text else [] for text in TEXTS
    ]
    assert ours.entities(TEXTS) == expected and len(expected[0]) == 3

    long = "It rained all day, and then it rained again. " * 50 + "Then Anna Kowalczyk left."
    assert [(long[e.start : e.end], e.label) for e in ours.entities([long])[0]] == [("Anna Kowalczyk", "PER")]
