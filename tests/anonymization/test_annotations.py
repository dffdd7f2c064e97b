import random
import re

import pytest

from anon_jax.anonymization import annotations, marks, sft_examples
from anon_jax.anonymization.rewriter import GENERALIZING
from anon_jax.data.records import Record
from anon_jax.errors import UserError

TEXT = "Nice day. Ann and I take the Luas to work. It is quick."
SPANS = {"Ann": ("person", None), "the Luas": ("location", "the tram")}


def record(text=TEXT, spans=SPANS):
    found = [
        {"start": (at := text.index(part)), "end": at + len(part), "labels": [label], "replacement": new}
        for part, (label, new) in spans.items()
    ]
    return Record(text, details={"spans": found[::-1]})


def taught(record):
    return [*sft_examples.ROLES["generalize"](sft_examples.Distillation(GENERALIZING), record)]


def test_sentences_hold_every_word_and_cross_no_line():
    text = f"  😀 Hi, Dr. Ås. Is \ud83d it?\r\n\r\n- {'so it goes on and on, ' * 30}end\nok"
    found = [text[start:end] for start, end in marks.sentences(text)]
    assert " ".join(found).split() == text.split() and found[:2] == ["😀 Hi, Dr. Ås.", "Is \ud83d it?"]
    assert all(part == part.strip() and "\n" not in part for part in found)
    assert len(found) > 5 and all(part.endswith(",") for part in found[2:-2])


@pytest.mark.parametrize(
    "braced", ["at {Bay of Biscay} now", "{Oslo}, {Lima}", "{Oslo} beats {Lima}", "{Oslo}\n{Lima}", "{A-Z}"]
)
def test_marked_words_join_only_within_a_phrase(braced):
    text = re.sub("[{}]", "", braced)
    assert marks.braced(text, [span for span in marks.words(text) if text[span[0]].isupper()]) == braced


def test_an_sft_example_is_one_masked_sentence_with_its_telling_word_in_braces():
    each = [taught(record(f"{TEXT} Bye{'!' * n}")) for n in range(40)]
    made = [sft_example for found in each for sft_example in found]
    assert max(map(len, each)) == 1 and len(made) > 30 and each[0] == taught(record(f"{TEXT} Bye"))
    for sft_example in made:
        marked = sft_example.prompt[-1]["content"]
        assert sft_example.prompt == GENERALIZING.prompt(marked) and re.search(
            r"\{[^{}]*Luas[^{}]*\}", marked
        )
        assert re.fullmatch(r"\[PERSON_\d\] and I take the tram to work\.", sft_example.reply)
        assert re.sub("[{}]", "", marked) == sft_example.reply.replace("tram", "Luas")
    assert len({sft_example.prompt[-1]["content"].partition("]")[2] for sft_example in made}) > 1


@pytest.mark.parametrize(
    "spans",
    [
        {"Ann": ("person", None)},
        {"work. It": ("occupation", "it")},
        {"the Luas": ("location", "some big, slow, green, crowded, noisy, modern city tram")},
    ],
    ids=["no cue", "across sentences", "too free"],
)
def test_some_spans_teach_no_rewrite(spans):
    assert not [sft_example for n in range(10) for sft_example in taught(record(TEXT + "!" * n, spans))]


def test_the_finder_learns_a_cues_telling_words_and_a_whole_identifier():
    example = annotations.tagging_example(TEXT, annotations.of(record()))

    def where(values, label):
        return "".join(c for c, row in zip(TEXT, values, strict=True) if row[annotations.LABELS.index(label)])

    found = {label: part for label in annotations.LABELS if (part := where(example.targets, label))}
    assert found == {"cue": "Luas", "location": "Luas", "identifier": "Ann", "person": "Ann"}
    assert [where(example.weights, label) for label in ("cue", "age", "phone")] == [TEXT, "Luas", "Ann"]


def test_augmented_spans_stay_on_their_words():
    texts = set()
    for seed in range(100):
        text, found = annotations.augmented(TEXT, annotations.of(record()), random.Random(seed))
        expected = [part for part in ("ann", "the luas") if part in text.lower()]
        assert [text[span.start : span.end].lower() for span in found] == expected
        texts.add(text)
    assert all(any(part in text for text in texts) for part in ("ANN", "[PERSON_", "the tram", "nice day"))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (Record(TEXT), "no 'spans'"),
        (Record(TEXT, details={"spans": [{"start": 0}]}), "a start, an end"),
        (record(spans=SPANS | {"Luas to": ("age", "")}), "overlap"),
        (record(spans={"Luas": ("location", None)}), "a replacement"),
    ],
)
def test_wrong_spans_are_refused(wrong, message):
    with pytest.raises(UserError, match=message):
        annotations.of(wrong)
