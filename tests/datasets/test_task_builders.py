import collections
import csv
import dataclasses
import functools
import http.server
import json
import threading

import pyarrow
import pyarrow.parquet
import pytest

from anon_jax.data.records import SPLITS, Record
from anon_jax.datasets import builders, sources
from anon_jax.datasets.builders.base import hashed_split
from anon_jax.errors import UserError

CHOICES = ["iron", "wood", "wool", "clay"]
LABELLED = {"text": CHOICES, "label": ["1", "2", "3", "4"]}


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


def write(path, rows):
    path.parent.mkdir(exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    elif path.suffix == ".arrow":
        table = pyarrow.Table.from_pylist(rows)
        with pyarrow.ipc.new_stream(path, table.schema) as stream:
            stream.write_table(table)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])
    else:
        path.write_text(
            json.dumps(rows, indent=1) if "echr" in path.name else "\n".join(map(json.dumps, rows))
        )


def load(name, folder=""):
    return {split: sources.load(name, split, str(folder)) for split in SPLITS}


def flat(name, folder=""):
    return [record for records in load(name, folder).values() for record in records]


def biography(page, label):
    return {"text": f"{page} lived. ", "wiki_name": page, "people": "Ann Lee", "label": label}


@pytest.mark.parametrize("suffix", ["arrow", "parquet"])
def test_biographies_keep_their_published_splits(tmp_path, suffix):
    labels = {"Medician": "physician", "Formula One Racer": "Formula One racer", "Chef": "chef"}
    for split, label in zip(SPLITS, labels, strict=True):
        write(tmp_path / f"db_bio/{split}.{suffix}", [biography(f"Ann_{split}", label)])
    assert load("db_bio", tmp_path) == {
        split: [Record(f"Ann_{split} lived.", f"Ann_{split}", details={"name": "Ann Lee", "occupation": job})]
        for split, job in zip(SPLITS, labels.values(), strict=True)
    }
    assert len(set(builders.OCCUPATIONS)) == 24


def mention(start, end, identifier, entity):
    return {"start_offset": start, "end_offset": end, "identifier_type": identifier, "entity_type": entity}


CASE = "\n Mr Öz sued Spain in 1999.\n"
MENTIONS = [
    mention(22, 28, "QUASI", "DATETIME"),
    mention(2, 7, "DIRECT", "PERSON"),
    mention(13, 18, "NO_MASK", "LOC"),
]
PARTS = ("train", "dev", "test")


def about(part):
    return {
        "dataset_type": part,
        "task": f"Task: Annotate the document to anonymise the following person: Öz {part}",
    }


def official_case(part, mentions=MENTIONS):
    annotations = {"annotator2": {"entity_mentions": []}, "annotator1": {"entity_mentions": mentions}}
    return about(part) | {"text": CASE, "annotations": annotations}


@pytest.mark.parametrize("official", [True, False])
def test_court_cases_have_spans_of_the_trimmed_text(tmp_path, official):
    if official:
        for part in PARTS:
            write(tmp_path / f"tab/echr_{part}.json", [official_case(part)])
    else:
        rows = [
            {"metadata": {"provenance": about(part)}, "text": CASE, "entities": MENTIONS} for part in PARTS
        ]
        write(tmp_path / "tab/entity_tab_144.jsonl", rows)
    for part, (record,) in zip(PARTS, load("tab", tmp_path).values(), strict=True):
        spans = [(record.text[start:end], *rest) for start, end, *rest in record.details["spans"]]
        assert spans == [("Mr Öz", "DIRECT", "PERSON"), ("1999.", "QUASI", "DATETIME")]
        assert record.author == f"öz {part}"


def request(conversation, query, units="ann lee|| acme ||ann lee||"):
    return {
        "conversation_hash": conversation,
        "predicted_category": "job",
        "user_query": query,
        "target_response": 'Dear "Acme",\nHello.',
        "pii_units": units,
        "redacted_query": "",
    }


def test_requests_are_split_by_conversation(tmp_path):
    rows = [request(f"c{i // 2}", f"I am Ann Lee,\nat Acme; letter {i}") for i in range(40)]
    write(tmp_path / "pupa/PUPA_New.csv", [*rows, request("plain", "Nothing personal", "")])
    splits = load("pupa", tmp_path).values()
    assert all(splits) and sum(len({record.author for record in records}) for records in splits) == 20
    records = [record for records in splits for record in records]
    assert sorted(record.text for record in records) == sorted(row["user_query"] for row in rows)
    assert all(r.details == {"pii": ["ann lee", "acme"], "answer": 'Dear "Acme",\nHello.'} for r in records)


@pytest.mark.parametrize(
    ("name", "file", "row"),
    [
        (
            "medqa",
            "medqa_test.jsonl",
            {"question": "Why?", "options": dict(zip("ABCD", CHOICES, strict=True)), "answer_idx": "B"},
        ),
        (
            "medqa",
            "medqa_test.json",
            {"sent1": "Why?", "label": 1} | {f"ending{i}": CHOICES[i] for i in range(4)},
        ),
        ("arc", "arc_easy.jsonl", {"query": "Question: Why?", "choices": CHOICES, "gold": 1}),
        ("arc", "arc_easy.parquet", {"question": "Why?", "choices": LABELLED, "answerKey": "2"}),
        (
            "openbookqa",
            "openbook_qa.parquet",
            {"question_stem": "Why?", "choices": LABELLED, "answerKey": "2"},
        ),
        (
            "openbookqa",
            "openbook_qa.jsonl",
            {
                "question": {"stem": "Why?", "choices": [{"text": c, "label": c.upper()} for c in CHOICES]},
                "answerKey": "WOOD",
            },
        ),
    ],
)
def test_every_shape_of_question(tmp_path, name, file, row):
    write(tmp_path / "qa" / file, [row])
    assert flat(name, tmp_path) == [Record("Why?", details={"choices": CHOICES, "gold": 1})]


def test_a_question_needs_four_different_choices(tmp_path):
    lists = {
        "good": CHOICES,
        "three": CHOICES[:3],
        "five": [*CHOICES, "tin"],
        "twice": [*CHOICES[:3], "iron"],
    }
    write(tmp_path / "arc_easy.jsonl", [{"query": q, "choices": c, "gold": 0} for q, c in lists.items()])
    assert [record.text for record in flat("arc", tmp_path)] == ["good"]


def test_wrong_numbers_do_not_give_the_answer_away(tmp_path, monkeypatch):
    answers = [0, 1, -10, *range(7000, 207_000, 1000)]
    rows = [{"question": f"{n}", "answer": f"So 2 + 2.\n#### {n:,}"} for n in answers]
    write(tmp_path / "gsm8k_test.jsonl", rows)
    records, ranks = flat("gsm8k", tmp_path), collections.Counter()
    assert len(records) == len(answers)
    for record in records:
        answer, numbers = int(record.text), list(map(int, record.details["choices"]))
        assert numbers[record.details["gold"]] == answer and all((n < 0) == (answer < 0) for n in numbers)
        if answer > 1:
            assert all(n % 1000 == 0 and 0 < n <= 2 * answer for n in numbers)
            ranks[sorted(numbers).index(answer)] += 1
    assert all(35 <= ranks[rank] <= 65 for rank in range(4))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "other"))
    assert flat("gsm8k", tmp_path) == records


def test_hashed_splits():
    splits = [hashed_split(f"Question {i}") for i in range(4000)]
    assert [splits.count(split) / 4000 for split in SPLITS] == pytest.approx([0.6, 0.15, 0.25], abs=0.02)
    assert [hashed_split(f" question\n{i}") for i in range(50)] == splits[:50]


@pytest.mark.parametrize(
    ("name", "file", "row"),
    [
        ("arc", "arc_easy.jsonl", {"query": "Why?", "choices": CHOICES, "gold": 4}),
        ("arc", "arc_easy.parquet", {"question_stem": "Why?", "choices": LABELLED, "answerKey": "2"}),
        ("gsm8k", "gsm8k_test.jsonl", {"question": "How many?", "answer": "4"}),
        ("tab", "entity_tab_144.jsonl", official_case("test", [mention(2, 99, "DIRECT", "PERSON")])),
    ],
)
def test_a_malformed_row(tmp_path, name, file, row):
    write(tmp_path / file, [row])
    with pytest.raises(UserError, match=" 1: a field is missing or malformed"):
        load(name, tmp_path)


@pytest.mark.parametrize("data", [b"PAR1 and no more", b"\xff\xff\xff\xff\x10\0\0\0", b'[{"query": '])
def test_a_damaged_file(tmp_path, data):
    (tmp_path / "arc_easy.parquet").write_bytes(data)
    with pytest.raises(UserError, match=r"arc_easy\.parquet.*(cut short|invalid JSON)"):
        load("arc", tmp_path)


def test_a_missing_part_is_named(tmp_path):
    write(tmp_path / "tab/echr_train.json", [official_case("train")])
    with pytest.raises(UserError, match=r"echr_dev\.json as tab/echr_dev\.json"):
        load("tab", tmp_path)


@pytest.mark.parametrize(
    ("name", "served"),
    [
        ("db_bio", {f"{split}.parquet": biography(split, "Chef") for split in SPLITS}),
        ("tab", {f"echr_{part}.json": official_case(part) for part in PARTS}),
        ("pupa", {"PUPA_New.csv": request("c", "I am Ann Lee")}),
    ],
)
def test_a_download_gives_what_a_folder_gives(tmp_path, monkeypatch, name, served):
    for file, row in served.items():
        write(tmp_path / file, [row])
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        urls = (f"http://127.0.0.1:{server.server_port}/{file}" for file in served)
        builder = builders.BUILDERS[name]
        moved = [dataclasses.replace(f, urls=tuple(next(urls) for _ in f.urls)) for f in builder.FILES]
        monkeypatch.setattr(builder, "FILES", tuple(moved))
        downloaded = flat(name)
        server.shutdown()
    assert len(downloaded) == len(served) and downloaded == flat(name, tmp_path)
