"""How `benchmarks.identifiers` counts, on spans written by hand."""

import json
import sys

import pytest

from anon_jax.anonymizer.pipeline import FOREIGN, Result
from anon_jax.data.records import Record
from anon_jax.errors import UserError
from benchmarks import identifiers

TEXT = "Dr Ann Lee has Crohn's, case 12/34, in Oslo."


def spans(*phrases):
    return [(TEXT.index(phrase), TEXT.index(phrase) + len(phrase)) for phrase in phrases]


@pytest.mark.parametrize(
    ("masked", "passed", "gone", "wrong", "lost"),
    [
        (["Ann Lee", "12", "34"], 1, 2, 0, 0),
        (["Ann Le", "12/34"], 0, 1, 0, 0),
        (["Ann Lee", "12/34", "Oslo"], 1, 2, 1, 0),
        (["Ann Lee", "12/34", "Crohn"], 0, 2, 1, 1),
    ],
)
def test_a_written_case(tmp_path, masked, passed, gone, wrong, lost):
    row = {"text": TEXT, "gone": ["Dr Ann Lee", "12/34"], "stays": ["Crohn's"]}
    (path := tmp_path / "cases.jsonl").write_text(json.dumps(row))
    (case,) = identifiers.written_cases(str(path))
    counts = identifiers.count(case, spans(*masked))
    names = ("cases passed", "identifiers gone", "other words masked", "stays lost")
    assert [counts[name] for name in names] == [passed, gone, wrong, lost]


def test_a_court_case():
    labels = [("DIRECT", "PERSON"), ("QUASI", "CODE"), ("QUASI", "LOC")]
    annotated = [[*s, *label] for s, label in zip(spans("Dr Ann Lee", "12/34", "Oslo"), labels, strict=True)]
    case = identifiers.court_case(Record(TEXT, details={"spans": annotated}))
    assert identifiers.figures([case], [spans("Ann Lee", "Oslo", "case")]) == {
        "cases passed": "1/1 (100.0%)",
        "DIRECT gone": "1/1 (100.0%)",
        "PERSON gone": "1/1 (100.0%)",
        "CODE gone": "0/1 (0.0%)",
        "other words masked": "1/5 (20.0%)",
    }


def test_what_we_withhold_counts_as_masked():
    assert identifiers.removed("Ja, bitte", Result("", "withheld", "language")) == [(0, 2), (4, 9)]
    assert identifiers.removed("Yes. Ja", Result(f"Yes. {FOREIGN}", "rewritten")) == [(5, 7)]


def test_presidios_spans_are_saved_and_filtered(tmp_path):
    answer = [[0, 1, "PERSON", 0.85], [1, 2, "LOCATION", 0.85], [2, 3, "IN_PAN", 0.01]]
    script = f"import json, sys\nfor _ in json.load(sys.stdin): print({json.dumps(answer)!r})"
    (python := tmp_path / "python").write_text(f"#!{sys.executable}\n{script}")
    python.chmod(0o700)
    found = identifiers.presidio(["abc"], "spacy", str(python), tmp_path)
    assert found == identifiers.presidio(["abc"], "spacy", None, tmp_path) == [answer]
    with pytest.raises(UserError, match="lacks 1 texts"):
        identifiers.presidio(["abc", "new"], "spacy", None, tmp_path)
    settings = dict(identifiers.presidio_settings("spacy", found))
    assert settings["Presidio, spacy, all types, scores from 0"] == [[(0, 1), (1, 2), (2, 3)]]
    assert settings["Presidio, spacy, our types, scores from 0.4"] == [[(0, 1)]]
