import dataclasses
import importlib.resources
import json

import numpy as np
import pytest

from anon_jax.errors import UserError
from anon_jax.files import user_files
from anon_jax.inference.batching import Apart, Batching
from anon_jax.inference.language_model import Completion
from anon_jax.inference.local import LocalModel
from anon_jax.synthesis import corpus, extractors, schema
from anon_jax.synthesis.control import Control
from anon_jax.synthesis.generator import Generator, SamplingSettings, pooled
from tests import support

FIELDS = schema.from_json(
    {
        "part": {
            "column": "code",
            "codes": {"head": r"1\d", "leg": r"5\d"},
            "rules": {"head": "eye", "leg": "knee"},
        },
        "shift": {"column": "shift", "values": ["Day", "Other", "Night"], "scored": False},
        "tool": ["saw", "drill"],
    }
)
PART, SHIFT, TOOL = FIELDS


class Scripted:
    def __init__(self, *replies):
        self.replies = [
            reply if isinstance(reply, Completion) else Completion(reply, True) for reply in replies
        ]

    def generate(self, prompts, **options):
        self.prompts = prompts
        return self.replies


def test_a_value_that_the_schema_lacks_goes_to_the_catch_all():
    assert [PART.from_cell(cell) for cell in ("13", " LEG", "130", "secret", "")] == [
        "head",
        "leg",
        *["other"] * 3,
    ]
    assert SHIFT.values == ("Day", "Night", "Other") and SHIFT.from_cell("dusk") == "Other"


def test_the_earliest_rule_wins_and_a_model_reads_only_the_rest():
    def reader(texts, fields):
        assert fields == (TOOL,)
        return [{"tool": "saw"}] * len(texts)

    found = extractors.extract(["Knee, then eye", "eye and knee", "toe"], (PART, TOOL), reader)
    assert found == [{"part": part, "tool": "saw"} for part in ("leg", "head", "other")]


@pytest.mark.parametrize("apart", [True, False])
def test_a_models_label_is_its_best_option_and_ignores_the_other_texts(llama, apart):
    loaded, texts = support.load(llama), ["the sea", "a small town by the sea " * 3, "the user", "the sea"]
    model = LocalModel(loaded.model, loaded.tokenizer)
    found = extractors.by_options(model, apart)(texts, (TOOL, SHIFT))
    for field in (TOOL, SHIFT):
        stem = {"role": "assistant", "content": f"The {field.name} is"}
        prompts = [[{"role": "user", "content": text}, stem] for text in ["N/A", *texts]]
        prior, *scores = model.score(prompts, [[f" {value}" for value in field.values]] * 5)
        assert [row[field.name] for row in found] == [field.values[np.argmax(s - prior)] for s in scores]


@dataclasses.dataclass(frozen=True)
class Answering:
    """It would give each text these JSON values, with these probabilities. After a stem it says "drill"."""

    answers: dict
    batching: Batching = dataclasses.field(default_factory=Batching)

    def score(self, prompts, candidates):
        assert isinstance(self.batching, Apart)

        def chance(prompt, start):
            text = prompt[-2]["content"]
            if prompt[0]["role"] != "system":
                return 0.5 * (start == " drill" and text != "N/A")
            listed = {f" {json.dumps(value)}": p for value, p in self.answers[text].items()}
            assert all(answer.strip() in prompt[0]["content"] for answer in listed)
            return sum(p for answer, p in listed.items() if answer.startswith(start))

        return [np.log([chance(p, c) + 1e-9 for c in cs]) for p, cs in zip(prompts, candidates, strict=True)]


def test_a_model_that_finds_nothing_in_an_empty_text_chooses_from_the_list():
    values = ["saw", "saw blade", "sawhorse", "saw blade guard", '6" nail', "--", "drill"]
    answers = {value: {"drill": 0.4, value: 0.6} for value in values}
    answers |= {"N/A": {"unknown": 1.0}, "vague": {"saw": 0.4, "other": 0.3, "unknown": 0.3}}
    found = extractors.by_options(Answering(answers))([*values, "vague"], schema.from_json({"tool": values}))
    assert [row["tool"] for row in found] == [*values, "other"]


@pytest.mark.parametrize("blank", ["unknown", "Not stated"])
def test_a_schemas_own_blank_is_kept_apart_from_the_catch_all(blank):
    model = Answering({"N/A": {blank: 1.0}, "a": {blank: 1.0}, "b": {"other": 1.0}})
    found = extractors.by_options(model)(["a", "b"], schema.from_json({"tool": ["drill", blank]}))
    assert [row["tool"] for row in found] == [blank, "other"]


@pytest.mark.parametrize(("empty", "more"), [("saw", 0), ("unknown", 900)], ids=["it guesses", "a long list"])
def test_any_other_model_continues_the_stem(empty, more):
    fields = schema.from_json({"tool": ["saw", "drill", *(f"tool {i}" for i in range(more))]})
    model = Answering({"N/A": {empty: 1.0}, "a text": {"saw": 1.0}})
    assert extractors.by_options(model)(["a text"], fields) == [{"tool": "drill"}]


@pytest.mark.parametrize("name", ["injuries", "injuries_detailed", "clinical_notes"])
def test_a_shipped_schema_survives_a_round_trip(name):
    found = schema.read(str(importlib.resources.files("anon_jax.configs") / f"{name}.json"))
    assert schema.from_json(json.loads(json.dumps(schema.to_json(found)))) == found


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([], "JSON object"),
        ({"format": 2, "fields": {}}, "upgrade"),
        ({"Text": ["a"]}, "name of its own"),
        ({"a": ["x", "X "]}, "twice"),
        ({"a": []}, "1 to 1000 values"),
        ({"a": "x, y"}, "must be a list"),
        ({"a": {"rule": {}}}, "did you mean 'rules'"),
        ({"a": {"rules": {"x": "("}}}, "no regular expression"),
        ({"a": {"values": ["x"], "rules": {"y": "y"}}}, "not among its values"),
        ({"a": {"codes": {"x": "1"}}}, "no column"),
    ],
)
def test_a_bad_schema_is_refused(content, message):
    with pytest.raises(UserError, match=message):
        schema.from_json(content)


@pytest.mark.parametrize("version", [1, 1.0, "1"])
def test_the_format_as_people_type_it_and_a_field_named_format(version):
    found = schema.from_json({"format": version, "fields": {"format": ["a"]}})
    assert found == schema.from_json({"format": ["a"]}) == (schema.Field("format", ("a", "other")),)


def test_a_header_may_have_spaces_for_underscores(tmp_path):
    (tmp_path / "in.csv").write_text("Case Notes,Ward Code,Patient ID\nIt hurt.,S1,7\n")
    fields = schema.from_json({"ward": {"column": "ward_code", "values": ["S1"]}})
    found = corpus.read(str(tmp_path / "in.csv"), "case_notes", "patient_id", fields)
    assert found == [corpus.Document("It hurt.", "7", {"ward": "s1"})]


@pytest.mark.parametrize("name", ["_id", "class_", "ward_code"])
def test_a_field_can_be_fixed_by_its_folded_name(name):
    made = Generator(schema.from_json({name: ["a", "b"]}), [({name: "a"}, 1)], 8)
    assert made.rows(1, [0], {user_files.fold(name): "B"}) == [{name: "b"}]


def test_a_heading_is_followed_by_the_values_that_say_something():
    made = Generator(FIELDS, (), 8, "Report")
    assert made.prompt({"part": "head", "shift": "Other", "tool": "saw"}) == "Report (head, saw):"
    assert made.prompt({"part": "other"}) == made.prompt({}) == "Report:"


def test_a_draft_keeps_the_lines_that_are_fields():
    model = Scripted(
        Completion("Here it is:\n1. **Mood**: glad, sad, Glad.\ntext: a, b\nsize: big, sm", False)
    )
    assert schema.draft(model, "diaries", 3) == (schema.Field("mood", ("Glad", "sad", "other")),)
    with pytest.raises(UserError, match="no schema"):
        schema.draft(Scripted("Sorry."), "diaries", 3)


def test_a_user_is_one_unit_however_the_id_is_spelled(tmp_path):
    rows = [("Ann", "a"), (" ann", "b"), (17, "c"), ("17.0", "d"), (17.0, "e"), (None, " ")]
    (path := tmp_path / "x.jsonl").write_text("\n".join(json.dumps({"User": u, "text": t}) for u, t in rows))
    found = corpus.read(str(path), "text", "user", ())
    assert len({document.rank for document in found}) == 2
    as_rows = [document._asdict() for document in found]
    assert [len(unit) for unit in corpus.by_unit(as_rows)] == [2, 3]
    assert corpus.one_each(as_rows) == corpus.one_each(as_rows[::-1])[::-1]
    path.write_text('{"user": "", "text": "private"}')
    with pytest.raises(UserError, match="line 1: the column 'user' is empty"):
        corpus.read(str(path), "text", "user", ())


def test_a_fixed_attribute_conditions_the_others():
    pool = pooled([{"part": "head", "tool": "saw"}] * 3 + [{"part": "leg", "tool": "drill"}])
    made = Generator((PART, TOOL), pool, 8)
    assert np.mean([row["tool"] == "saw" for row in made.rows(2000, [0])]) == pytest.approx(0.75, abs=0.03)
    assert made.rows(9, [0], {"Part": " LEG"}) == [{"part": "leg", "tool": "drill"}] * 9
    assert made.rows(1, [0], {"part": "leg", "tool": "other"}) == [{"part": "leg", "tool": "other"}]
    with pytest.raises(UserError, match="did you mean 'head'"):
        made.rows(1, [0], {"part": "heda"})


def test_an_anchor_is_the_best_of_its_samples():
    task = Control(Generator(FIELDS, (), 8), lambda texts, _: [{"tool": text.split()[-1]} for text in texts])
    wanted = {"part": "head", "shift": "Day", "tool": "saw"}
    model = Scripted("eye drill", Completion("eye saw", False), "an eye saw", *["knee drill"] * 3)
    assert task.rewards([wanted] * 6, model.replies, 0).total.tolist() == [1, 0, 2, 0, 0, 0]
    assert task.anchors(model, [wanted] * 2, 3, SamplingSettings(), 0) == [(wanted, "an eye saw")]
