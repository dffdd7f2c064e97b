import json
import shutil

import jax
import numpy as np
import peft
import pytest
import torch
import transformers

from anon_jax.errors import UserError
from anon_jax.inference.tagger import Tagger
from anon_jax.models import token_classifier
from anon_jax.models.architecture import Lora
from anon_jax.training import tagging
from tests import support

LABELS = ("x", "y", "z")
WORDS = ["we", "row", "past", "the", "old", "mill", "9"]
TEXTS = ["we row past the old mill", "the mill", "", "old we row"]


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    return str(support.save_roberta(tmp_path_factory.mktemp("roberta"), WORDS))


@pytest.fixture(scope="module")
def trained(base):
    """A new adapter does nothing, so it would hide any mistake. These weights are exact in 16 bits."""
    model, rng = (
        token_classifier.create(base, LABELS, Lora(4, 6.0), support.mesh(), 0),
        np.random.default_rng(0),
    )
    weights = {name: rng.normal(0, 0.2, w.shape).astype(np.float16) for name, w in model.split()[0].items()}
    return Tagger.over(model.update({name: w.astype(np.float32) for name, w in weights.items()}), base)


@pytest.fixture(scope="module")
def folder(trained, base, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finder")
    token_classifier.write(folder, trained.model.split()[0], trained.model.spec, base)
    return folder


@pytest.fixture(scope="module")
def tagger(folder):
    return Tagger.load(str(folder), support.mesh(data=2))


@pytest.fixture(scope="module")
def oracle(base, folder):
    """The logits of one text's tokens under transformers and PEFT."""
    model = transformers.AutoModelForTokenClassification.from_pretrained(base, num_labels=len(LABELS))
    model, tokenizer = (
        peft.PeftModel.from_pretrained(model, folder),
        transformers.AutoTokenizer.from_pretrained(base),
    )
    return lambda text: model.eval()(**tokenizer(text, return_tensors="pt")).logits[0, 1:-1].detach()


def test_packed_texts_match_peft_one_by_one_before_and_after_merging(trained, tagger, oracle):
    assert tagger.labels == LABELS
    for ours, texts in ((trained, TEXTS), (tagger, TEXTS * 30)):
        expected = {text: oracle(text).sigmoid() for text in TEXTS}
        for text, found in zip(texts, ours.tag(texts), strict=True):
            np.testing.assert_allclose(found.probabilities, expected[text], atol=1e-5)
    assert tagger.tag([]) == []


def test_a_compact_tagger_only_rounds_its_matrices(folder, tagger):
    compact = Tagger.load(str(folder), tagger.model.spec.mesh, compact=True)
    halved = {
        name: np.asarray(w).astype(np.float16) for name, w in tagger.model.weights.items() if w.ndim > 1
    }
    for name, weight in halved.items():
        np.testing.assert_array_equal(compact.model.weights[name], weight, strict=True)
    rounded = tagger.model.update({name: w.astype(np.float32) for name, w in halved.items()})
    (found,), (expected,) = compact.tag(TEXTS[:1]), Tagger(rounded, tagger.tokenizer).tag(TEXTS[:1])
    np.testing.assert_allclose(found.probabilities, expected.probabilities, atol=1e-6)


def test_a_long_text_is_read_in_windows_and_its_ends_as_if_alone(tagger, oracle):
    words = [f" {word}" for word in np.random.default_rng(0).choice(WORDS[:-1], 200)]
    text = "".join(words)
    (found,), windows = tagger.tag([text]), tagger.windows(text)
    assert found.offsets[:, 1].tolist() == np.cumsum([*map(len, words)]).tolist()
    assert max(map(len, windows)) == 64 and sum(len(window) - 2 for window in windows) > 200
    first, last = (oracle("".join(part)).sigmoid() for part in (words[:62], words[2 - len(windows[-1]) :]))
    np.testing.assert_allclose(found.probabilities[:40], first[:40], atol=1e-5)
    np.testing.assert_allclose(found.probabilities[-1], last[-1], atol=1e-5)
    assert not np.allclose(found.probabilities[61], first[61], atol=1e-3)  # The next window shows more.


def test_odd_characters_keep_their_places_and_end_no_text(tagger):
    text = "é😀\ud83d</s>ø"
    (found,), (window,) = tagger.tag([text]), tagger.windows(text)
    assert found.offsets.tolist() == [[i, i + 1] for i in range(len(text))]
    assert window.ids.count(window.ids[-1]) == 1


def test_a_word_of_one_character_is_tagged(tagger):
    (found,) = tagger.tag([" we row 9 past"])
    assert found.offsets[:, 1].tolist() == [3, 7, 9, 14]


def test_the_loss_is_weighted_cross_entropy_at_each_tokens_last_character(trained, oracle):
    rng, texts = np.random.default_rng(0), [" we row past", " the mill"]
    examples = [
        tagging.TaggedText(t, rng.integers(2, size=(len(t), 3)), rng.random((len(t), 3))) for t in texts
    ]
    expected = 0.0
    for text, targets, weights in examples:
        last = np.cumsum([len(word) + 1 for word in text.split()]) - 1
        expected += torch.nn.functional.binary_cross_entropy_with_logits(
            oracle(text).double(),
            torch.tensor(1.0 * targets[last]),
            torch.tensor(weights[last]),
            reduction="sum",
        )
    windows = [window for example in examples for window in tagging.windows(example, trained)]
    (microbatch,) = tagging.term(windows, trained).microbatches
    total, count = jax.jit(tagging.objective)(trained.model, microbatch)["loss"]
    assert (total, count) == (pytest.approx(float(expected), rel=1e-4), 5)


def test_what_is_no_classifier_of_this_release_is_refused(base, folder, tmp_path):
    with pytest.raises(UserError, match="is not a finder"):
        Tagger.load(base, support.mesh())
    newer = shutil.copytree(folder, tmp_path / "newer")
    (newer / token_classifier.LABELS_FILE).write_text(json.dumps({"format": 99, "labels": LABELS}))
    with pytest.raises(UserError, match="upgrade"):
        Tagger.load(str(newer), support.mesh())
