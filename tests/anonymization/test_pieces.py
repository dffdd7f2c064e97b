import random

import pytest

from anon_jax.anonymization import pieces
from anon_jax.data.records import Record


def cut(text, size):
    return [text[start:end] for start, end in pieces.cut(text, size)]


def random_text(rng):
    words = ["tram", "Dr.", "ok.", "why?", "é", "東京。", "🙂", "---", '"so!"', "a", "b", "c"]
    gaps = [" "] * 12 + ["  ", "\t", "\n", "\r\n", "\n\n ", "\u00a0"]
    return rng.choice(["", " ", "\n"]) + "".join(
        rng.choice(words) + rng.choice(gaps) for _ in range(rng.randrange(60))
    )


@pytest.mark.parametrize("size", [0, 1, 4, 30])
def test_pieces_cover_every_word_and_join_back(size):
    rng = random.Random(size)
    for text in (random_text(rng) for _ in range(200)):
        spans, found = pieces.cut(text, size), cut(text, size)
        assert pieces.join(text, spans, found) == text
        assert pieces.join(text, spans, [piece.upper() for piece in found]) == text.upper()
        assert [word for piece in found for word in piece.split()] == text.split()
        assert all(piece and piece == piece.strip() for piece in found)
        if size:
            assert all("\n" not in piece and len(piece.split()) <= 3 * size for piece in found)


@pytest.mark.parametrize(
    ("text", "size", "expected"),
    [
        ("I took it. It was late. We ran home.", 6, ["I took it. It was late.", "We ran home."]),
        ("We saw Dr. Lee there. It was late.", 3, ["We saw Dr. Lee there.", "It was late."]),
        ("It was very late. 🙂", 4, ["It was very late. 🙂"]),
        ("a b c d e f g h i", 2, ["a b c d e f", "g h i"]),
        ("one\ntwo", 30, ["one", "two"]),
        (" one.\ntwo ", 0, ["one.\ntwo"]),
        (" \n", 0, []),
    ],
)
def test_where_a_text_is_cut(text, size, expected):
    assert cut(text, size) == expected


def test_pieces_of_a_record_keep_its_labels_and_drop_its_rewrite():
    record = Record("I took it. It was late.", "ann", {"age": "31"}, ("age",), "whole")
    assert pieces.split_texts(record, 3) == [
        Record(text, "ann", {"age": "31"}, ("age",)) for text in ("I took it.", "It was late.")
    ]


def test_each_piece_is_paired_with_its_own_rewrite():
    rng = random.Random(0)
    for _ in range(100):
        expected = []
        for sentence in range(rng.randint(1, 6)):
            words = [f"w{sentence}x{i}" for i in range(rng.randint(5, 8))]
            edited, at = list(words), rng.randrange(1, len(words) - 1)
            edited[at : at + 1] = ["other"] * rng.randrange(4)
            expected.append((" ".join(words) + ".", " ".join(edited) + "."))
        text, rewrite = map(" ".join, zip(*expected, strict=True))
        pairs = pieces.split_pair(Record(text, rewrite=rewrite), 5)
        assert [(pair.text, pair.rewrite) for pair in pairs] == expected


def test_pairs_lose_no_word_however_unlike_the_rewrite():
    rng = random.Random(1)
    for _ in range(200):
        record = Record(random_text(rng) + "end", rewrite=random_text(rng) + "end")
        pairs = pieces.split_pair(record, 4)
        assert all(pair.text and pair.rewrite for pair in pairs)
        assert " ".join(pair.text for pair in pairs).split() == record.text.split()
        assert " ".join(pair.rewrite for pair in pairs).split() == record.rewrite.split()


def test_sentences_that_the_rewrite_merges_stay_joined():
    record = Record("I live in Oslo. Nursing is hard work.", rewrite="Life here and my job are tiring.")
    assert pieces.split_pair(record, 4) == [record]
