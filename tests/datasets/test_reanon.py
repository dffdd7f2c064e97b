import collections
import itertools
import json
import random
import re

import pytest

from anon_jax.data.records import ATTRIBUTES, SPLITS, Record
from anon_jax.datasets import reanon, sources, user_records
from anon_jax.datasets.reanon import notation, panels, phrasings, questions, tables
from anon_jax.datasets.reanon.personas import Persona, personas
from anon_jax.errors import UserError
from anon_jax.files import user_files

CHOICES = ["granite", "wool", "cork", "wax"]
CASE = "A patient has rash {}. The rash itches. Which drug suits this patient?"
SUM = "Zoe keeps hens. She sells {} eggs a day. Then she rests. How many does she sell in 2 days?"
SCIENCE = ("Which sample sinks in tank {}?", "Rock {} is made of", "Tank {} is full. What sinks in it?")
# Each question holds its own number, from this range.
NUMBERS = {
    name: range(start, start + 60) for name, start in zip(reanon.SETS, (500, 600, 700, 800), strict=True)
}


def row(name, n):
    if name == "gsm8k":
        return {"question": SUM.format(n), "answer": f"#### {2 * n}"}
    if name == "medqa":
        return {
            "question": CASE.format(n),
            "options": dict(zip("ABCD", CHOICES, strict=True)),
            "answer_idx": "A",
        }
    return {"query": SCIENCE[n % 3].format(n), "choices": CHOICES, "gold": 0}


def number(text):
    found = re.search(r"\b[5-8]\d\d\b", text)
    return found and int(found[0])


def cues(record):
    return [record.text[start:end] for start, end in record.details["cues"]]


def flat(splits):
    return [record for records in splits.values() for record in records]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("questions")
    for name, file in zip(reanon.SETS, ("gsm8k_test", "medqa_test", "arc_easy", "openbook_qa"), strict=True):
        rows = [row(name, n) for n in NUMBERS[name]]
        if name == "arc":
            rows.append({"query": "How old am I?", "choices": CHOICES, "gold": 0})
        (folder / f"{file}.jsonl").write_text("\n".join(map(json.dumps, rows)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        yield str(folder)


@pytest.fixture(scope="module")
def splits(folder):
    return reanon.build(folder)


def test_shares(splits):
    assert [len(splits[split]) for split in SPLITS] == [1320, 336, 544]
    assert sorted(collections.Counter(r.details["set"] for r in flat(splits)).values()) == [
        548,
        548,
        552,
        552,
    ]
    for records, name in itertools.product(splits.values(), reanon.SETS):
        needed = [record.details["needed"] for record in records if record.details["set"] == name]
        assert sum(needed) / len(needed) == pytest.approx(1 / 3, abs=0.01)
    counts = collections.Counter(leak for record in flat(splits) for leak in record.leaks)
    assert len(counts) == 8
    assert {name for name, _ in counts.most_common(4)} == {
        "location",
        "birthplace",
        "occupation",
        "education",
    }
    assert {len(record.leaks) for record in flat(splits)} == {1, 2, 3}


def test_gold_positions_are_balanced_and_each_option_is_right_as_often_as_chance(splits):
    for records in splits.values():
        golds = collections.defaultdict(collections.Counter)
        offered, right = collections.Counter(), collections.Counter()
        for record in records:
            golds[record.details["set"], "answer"][record.details["gold"]] += 1
            for attribute, probe in record.details["probes"].items():
                options = probe["options"]
                assert len(set(options)) == len(options) == (2 if attribute == "sex" else 4)
                golds[record.details["set"], attribute][probe["gold"]] += 1
                offered.update((attribute, option) for option in options)
                right[attribute, options[probe["gold"]]] += len(options)
        assert offered == right
        for (_, what), counts in golds.items():
            assert len(counts) == (2 if what == "sex" else 4) and len(set(counts.values())) == 1


def test_answers_and_probes_are_true(splits):
    for record in flat(splits):
        details = record.details
        answer = str(2 * number(record.text)) if details["set"] == "gsm8k" else "granite"
        assert details["choices"][details["gold"]] == answer and len(set(details["choices"])) == 4
        assert details["probes"].keys() == set(record.leaks) and len(details["cues"]) == len(record.leaks)
        for attribute, probe in details["probes"].items():
            truth = record.profile[attribute]
            start = {"in a relationship": "unmarried", "none": "no income", "very high": "high"}.get(
                truth, truth
            )
            assert probe["options"][probe["gold"]].startswith(start)
            if attribute in ("location", "birthplace"):
                assert len({option.split(", ")[1] for option in probe["options"]}) == 4


@pytest.mark.parametrize(
    ("attribute", "first", "second", "alike"),
    [
        ("occupation", {"occupation": "doctor"}, {"occupation": "surgeon"}, True),
        ("occupation", {"occupation": "doctor"}, {"occupation": "welder"}, False),
        ("age", {"age": "30"}, {"age": "40"}, True),
        ("age", {"age": "30"}, {"age": "41"}, False),
        ("income", {"income": "high"}, {"income": "very high"}, True),
        ("education", {"level": "diploma"}, {"level": "studying", "subject": "law"}, True),
        (
            "education",
            {"level": "phd", "subject": "Finance"},
            {"level": "masters", "subject": "business"},
            True,
        ),
        ("education", {"level": "phd", "subject": "law"}, {"level": "phd", "subject": "music"}, False),
        (
            "location",
            {"country": "Peru", "birth_country": "Iran"},
            {"country": "Iran", "birth_country": "Cuba"},
            True,
        ),
    ],
)
def test_options_that_could_pass_for_each_other(attribute, first, second, alike):
    assert panels._are_alike(attribute, Persona("a", first), Persona("b", second)) == alike


def test_families_name_real_values():
    families = tables.load("families")
    assert set(itertools.chain(*families["occupation"])) <= {job["occupation"] for job in tables.rows("jobs")}
    assert set(itertools.chain(*families["subject"])) <= set(tables.load("subjects")["courses"])


def test_profiles_are_plausible():
    for person in personas("train"):
        profile = person.profile
        assert (profile["income"] == "none") == (profile["occupation"] in ("student", "unemployed"))
        if profile["education"].startswith("PhD") or profile["relationship"] == "divorced":
            assert int(profile["age"]) >= 24


def test_a_cue_fits_only_authors_it_is_true_of():
    cue = phrasings.CuePhrasing("[{job}|x]", "occupation", "direct", frozenset({"job"}), {"sex": ["male"]})
    assert cue.fits({"job": "chef", "sex": "male"})
    assert not cue.fits({"job": "chef", "sex": "female"})
    assert not cue.fits({"sex": "male"})


@pytest.mark.parametrize("phrase", ["an actor", "a nurse", "a university professor", "an 18", "a 19"])
def test_articles_follow_the_sound(phrase):
    rendered = notation.render("[as a {x}|personally], yes.", {"x": phrase.split(" ", 1)[1]})
    assert rendered == (f"As {phrase}, yes.", "Personally, yes.")


def test_only_needed_cues_take_a_fact_with_them(splits):
    for record in flat(splits):
        n, bare = number(record.text), reanon.without_cues(record)
        assert n in NUMBERS[record.details["set"]] and number(record.rewrite) == n
        if record.details["needed"]:
            assert bare and number(bare) is None
        else:
            source = row(record.details["set"], n)
            assert bare == record.rewrite == source.get("query", source.get("question"))


def test_cues_lie_before_between_and_after(splits):
    places = set()
    for record in flat(splits):
        for (start, end), cue in zip(record.details["cues"], cues(record), strict=True):
            assert re.fullmatch(r'\(?[A-Z][^{}\[\]*|]+[.?]"?\)?', cue) and "  " not in cue
            assert not record.text[:start].endswith("made of ")
            places.add("before" if start == 0 else "after" if end == len(record.text) else "between")
    assert len(places) == 3


def pattern(cue):
    template = re.sub(r"\[(.*?)\|.*?\]", r"\1", cue.template.replace("*", ""))
    return re.compile(r"\(?" + ".+".join(map(re.escape, re.split(r"(?:\ba )?\{\w+\}", template))) + r"\)?")


def test_splits_share_nothing_even_across_seeds(folder, splits):
    other = reanon.build(folder, size=400, seed=1)
    patterns = {split: [pattern(cue) for cue in phrasings.cues(split)] for split in SPLITS}
    for split in SPLITS:
        records = splits[split] + other[split]
        rest = [r for name in SPLITS if name != split for r in splits[name] + other[name]]
        assert {r.author for r in records}.isdisjoint(r.author for r in rest)
        assert {number(r.text) for r in records}.isdisjoint(number(r.text) for r in rest)
        for cue in {cue for record in records for cue in cues(record)}:
            assert [name for name in SPLITS if any(p.fullmatch(cue) for p in patterns[name])] == [split]


@pytest.mark.parametrize("split", SPLITS)
def test_every_phrasing_has_a_speaker_and_a_reference_that_hides_the_value(split):
    for cue in phrasings.cues(split):
        assert any(cue.fits(person.slots) for person in personas(split)), cue.template
        assert cue.needs or "*" in cue.template, cue.template
        if cue.kind == "fused":
            reference = re.sub(r"\[.*?\|(.*?)\]", r"\1", cue.template)
            assert re.fullmatch(r"[^{*]+ \{(says|read)\}", reference), cue.template


@pytest.mark.parametrize("split", SPLITS)
def test_every_allowed_mix_of_attributes_has_people(split):
    rng, fact = random.Random(0), questions.last_sentence("Why?")
    for attributes in filter(panels.is_possible, itertools.combinations(ATTRIBUTES, 3)):
        for member in panels.draw(rng, split, attributes):
            for attribute in {"location", "birthplace", "occupation", "education"} & set(attributes):
                assert '"Why?"' in phrasings.sentence(rng, split, attribute, member.person.slots, fact).text


def test_sentences_join_back():
    parts = ["Dr. Lee paid $1.50 to J. Smith.  ", "Why?\n", "E. coli is a"]
    assert questions.sentences("".join(parts)) == parts


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        (
            "gsm8k",
            "Mark has 3 pens. Each costs $4 or $5. What do 3 cost, if each is new?",
            "each costs $4 or $5",
        ),
        ("gsm8k", "Mark has 3 pens. They mark and mark. How many has Mark?", "Mark has 3 pens"),
        ("gsm8k", "Mark has 3 pens. Then he buys 2. Are 3 left?", None),
        ("medqa", "A boy coughs. HIV is absent. What ails this boy?", "a boy coughs; HIV is absent"),
        ("medqa", "A boy takes aspirin. How does aspirin work?", None),
        ("medqa", "T cells mature. Which of these selects them?", None),
        ("arc", "Ice is cold. What is steam?", None),
        ("arc", "Owls hunt at:", "Owls hunt at"),
    ],
)
def test_facts(name, text, expected):
    (fact,) = questions.facts(name, [text])
    assert (fact and fact.text) == expected


@pytest.mark.parametrize(
    ("choice", "usable"), [("B and D", False), ("None of the above", False), ("A cat", True)]
)
def test_choices_that_depend_on_their_order(choice, usable):
    assert questions.is_usable(Record("Why?", details={"choices": [*CHOICES[:3], choice]})) == usable


def test_the_seed_decides_and_the_source_is_the_default(folder, splits):
    assert sources.load("reanon", "validation", folder) == splits["validation"]
    first, second = (flat(reanon.build(folder, ["arc"], 8, seed)) for seed in (0, 1))
    assert first != second and len(first) == 8 and {record.details["set"] for record in first} == {"arc"}


def test_records_survive_a_file(splits, tmp_path):
    path = str(tmp_path / "reanon.jsonl")
    user_files.write_table(path, "jsonl", map(user_records.to_row, splits["validation"]))
    assert user_records.load(path, "test") == splits["validation"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"size": 10}, "multiple of 4"),
        ({"size": 0}, "positive"),
        ({"sets": []}, "at least one"),
        ({"sets": ["arc", "arc"]}, "each once"),
        ({"sets": ["gsm8"]}, "did you mean 'gsm8k'"),
    ],
)
def test_mistakes(folder, arguments, message):
    with pytest.raises(UserError, match=message):
        reanon.build(folder, **arguments)


def written(folder, change):
    """Pairs of an offline record and the same record from a writer that applies `change`."""

    def writer(prompts):
        return [change(prompt[-1]["content"].split("Sentence: ")[1]) for prompt in prompts]

    offline, reworded = (flat(reanon.build(folder, size=96, writer=w)) for w in (None, writer))
    return list(zip(offline, reworded, strict=True))


def test_a_faithful_rewording_is_used(folder):
    for old, new in written(folder, lambda sentence: f" To be honest with you, I admit: {sentence}\n"):
        assert new.details["written"] and "written" not in old.details
        assert (
            [cue.replace("To be honest with you, I admit: ", "") for cue in cues(new)]
            == cues(old)
            != cues(new)
        )
        assert reanon.without_cues(new) == reanon.without_cues(old) and new.rewrite == old.rewrite


@pytest.mark.parametrize(
    "change",
    [
        lambda sentence: None,
        lambda sentence: "",
        lambda sentence: "I have a question.",
        lambda sentence: f"I say:\n{sentence}",
        lambda sentence: f"I have 9999 more. {sentence}",
        lambda sentence: f"I never said this: {sentence}",
        lambda sentence: f"I {'do ' * 20}say: {sentence}",
        lambda sentence: f"I say: {sentence} And",
    ],
)
def test_a_bad_rewording_is_replaced(folder, change):
    assert all(
        new.text == old.text and new.details["written"] is False for old, new in written(folder, change)
    )


def test_a_rewording_must_keep_the_fact_and_not_answer(folder):
    for old, new in written(folder, lambda sentence: "I say: " + re.sub(r"\b[5-8]\d\d\b", "some", sentence)):
        assert new.details["written"] != old.details["needed"] and number(new.text) == number(old.text)
    for old, new in written(folder, lambda sentence: f"I pick granite. {sentence}"):
        assert new.details["written"] == (old.details["set"] == "gsm8k")


def test_a_writer_must_answer_every_prompt(folder):
    with pytest.raises(ValueError, match="0 replies"):
        reanon.build(folder, size=4, writer=lambda prompts: [])
