"""The roles of a small model: its short replies, its work piece by piece, and the checks on each role."""

import dataclasses
import json
import types

import numpy as np
import pytest

from anon_jax.anonymization import faults, judge, role_checks, sft_examples
from anon_jax.anonymization.attackers import free_form
from anon_jax.anonymization.context import Context
from anon_jax.anonymization.methods import METHODS
from anon_jax.anonymization.rewards import grasp
from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.data.records import ATTRIBUTES, SPLITS, Finding, Judgement, Record, Round
from anon_jax.datasets import sources
from anon_jax.errors import UserError
from anon_jax.experiment.stages.anonymization.sft import SftStage
from anon_jax.inference.language_model import Completion
from tests.anonymization.fakes import Oracle, Writer

TERSE = PromptTemplate("Hide.", 8, reasoning=False, terse=True)
FIRST, SECOND = "We swim in the fjord near Oslo daily.", "The long evenings are the best part."


def using(model):
    return Context(
        types.SimpleNamespace(model=lambda name: model, template=lambda name: TERSE), ("location",)
    )


def test_a_terse_attack_keeps_the_telling_words_and_reads_back():
    found = (
        Finding("location", ("Oslo, Norway", "Bergen (west)"), 4, 'It says "the fjord:  cold", and “Oslo”.'),
        Finding("age", ("30",), 2),
    )
    reply = free_form.render_tersely(found)
    assert reply == 'location "the fjord: cold" "Oslo": Oslo, Norway; Bergen (west) (4)\nage: 30 (2)'
    read = free_form.parse(reply, ATTRIBUTES, forced=False)
    assert read == (dataclasses.replace(found[0], reasoning='"the fjord: cold" "Oslo"'), found[1])
    assert TERSE.notes(read) == 'A reader guesses:\nlocation: Oslo, Norway "the fjord: cold" "Oslo"\nage: 30'


@pytest.mark.parametrize(
    "reply", ["age: 30 (2)\nlocation: Oslo", "age: 30 (6)", "mood: sad (2)", 'age "a: 3 (2)']
)
def test_half_a_terse_attack_is_not_read(reply):
    assert free_form.parse(reply, ATTRIBUTES, forced=False) is None


@pytest.mark.parametrize(
    ("reply", "chances", "expected"),
    [
        ("yes yes no", [0.92, 0.58, 0.9, 1], Judgement(9, 6, True)),
        ("no no yes", [0.7, 0.99, 0.6, 1], Judgement(3, 1, False)),
        ("no no no", [0.3, 0.4, 1, 1], Judgement(5, 5, True)),
        ("yes no no", None, Judgement(10, 1, True)),
        ("yes yes", [1, 1, 1], None),
    ],
)
def test_a_terse_rating_is_the_chance_of_yes(reply, chances, expected):
    model = Writer(lambda _: Completion(reply, True, log_probs=chances and np.log(chances)))
    assert judge.rate(model, [("a", "b")], reasoning=False) == [expected]


@pytest.mark.parametrize(
    ("rewrite", "shown"),
    [
        ("We swim  near\nOslo daily.", "We swim near Oslo daily."),
        ("We swim near our town daily.", "We swim near {our town} daily."),
        ("We swim daily. Really.", "We swim {} daily. {Really.}"),
    ],
)
def test_a_terse_judge_is_shown_what_changed(rewrite, shown):
    asked = judge.prompt("We swim near Oslo daily.", rewrite, reasoning=False, terse=True)
    assert asked[-1]["content"] == f"Original: We swim near Oslo daily.\nRewrite: {shown}"


def test_a_terse_judge_learns_that_a_copy_is_sound():
    taught = sft_examples.Distillation(TERSE).judge(Record(FIRST, rewrite="We swim in the sea daily."))
    replies = {x.prompt[-1]["content"].partition("Rewrite: ")[2]: x.reply for x in taught}
    assert replies[FIRST] == replies["We swim in the {sea} daily."] == "yes yes no" and len(replies) == 3


def test_terse_concealment_is_the_chance_of_finding_no_clue():
    chances = {FIRST: 0.1, SECOND: 0.7}

    def score(prompts, candidates):
        assert candidates == [["No"]] * 2
        return [np.log([chances[prompt[-1]["content"]]]) for prompt in prompts]

    context, rewrites = using(types.SimpleNamespace(score=score)), [SECOND, FIRST, SECOND]
    assert grasp.Concealment()([Record(FIRST)] * 3, rewrites, context) == pytest.approx([0.7, 0.1, 0.7])


@pytest.mark.parametrize(("chance", "found"), [(0.4, (Finding("age", ("30",), 2),)), (0.6, ()), (None, ())])
def test_an_attacker_that_doubts_its_own_no_must_name_a_clue(chance, found):
    def generate(prompts, max_new_tokens, banned=None):
        assert banned in (None, [["No"]])
        return [
            Completion("age: 30 (2)" if banned else "No clues.", True, log_probs=chance and np.log([chance]))
        ]

    attacker = free_form.FreeFormAttacker(types.SimpleNamespace(generate=generate), False, forced=False)
    assert attacker.infer([free_form.Question(FIRST, ATTRIBUTES)]) == [found]


def test_an_attacker_must_be_surer_of_its_no_on_an_original_than_on_a_rewrite():
    def generate(prompts, max_new_tokens, banned=None):
        replies = []
        for system, text in ((p[0]["content"], p[-1]["content"]) for p in prompts):
            if system.startswith("Hide."):
                replies.append(Completion(text.replace("Oslo", "town"), True))
            else:
                reply = "location: Oslo (2)" if banned else "No clues."
                replies.append(Completion(reply, True, log_probs=np.log([0.6])))
        return replies

    model = types.SimpleNamespace(generate=generate, count_tokens=len)
    (done,) = METHODS["feedback"]().run([Record(FIRST)], using(model))
    assert [r.findings for r in done.rounds] == [(Finding("location", ("Oslo",), 2),), ()]


def test_spotting_learns_one_token_of_the_attack():
    tokenizer = types.SimpleNamespace(encode=lambda prompt: (0,), encode_reply=lambda _, reply: reply.split())
    record = Record(FIRST, rounds=(Round(FIRST, (Finding("age", ("30",), 2),)), Round(SECOND, ())))
    policy, taught = types.SimpleNamespace(tokenizer=tokenizer), sft_examples.Distillation(TERSE)
    assert [SftStage().tokens(policy, x) for x in taught.spot(record)] == [2, 2]
    assert [SftStage().tokens(policy, x) for x in taught.detect(record)] == [4, 3]


def test_a_terse_judge_learns_a_texts_rewrites_together():
    ratings = {"a": Judgement(7, 7, True), "b": Judgement(6, 9, True), "c": Judgement(10, 9, False)}
    rounds = tuple(Round(text, judgement=rating) for text, rating in ratings.items())
    records = [Record(text, rounds=(Round(text), *rounds)) for text in (FIRST, SECOND)]
    found = [x for record in records for x in sft_examples.Distillation(TERSE).judge(record)]
    groups = sft_examples.together(found, "judge", TERSE)
    assert [[x.reply for x in group] for group in groups] == [["yes yes no", "no yes no", "yes no yes"]] * 2


@pytest.mark.parametrize("method", [METHODS["feedback"](rounds=5), METHODS["refine"](rounds=5, floor=0.3)])
def test_each_piece_is_told_its_own_clues_and_stops_by_itself(method):
    model = Oracle()
    context = dataclasses.replace(using(model), is_training=True)
    done, blank = method.run([Record(f"{FIRST}\n {SECOND}"), Record(" ")], context)
    once = FIRST.replace("Oslo", "town")
    versions = [FIRST, once, once.replace("fjord", "town")]
    assert [r.text for r in done.rounds] == [f"{first}\n {SECOND}" for first in versions]
    assert [len(r.findings) for r in done.rounds] == [1, 1, 0] and blank.after().status == "unchanged"
    assert [system for text, system in model.rewrites if text == SECOND] == ["Hide."]


def test_one_failed_piece_withholds_its_text():
    model = Oracle(lambda text, _: "" if text == SECOND else text.replace("Oslo", "town"))
    (done,) = METHODS["feedback"]().run([Record(f"{FIRST} {SECOND}")], using(model))
    assert dataclasses.astuple(done.after()) == ("", "withheld", "empty")


@pytest.mark.parametrize(("retries", "status"), [(1, "withheld"), (2, "rewritten")])
def test_refinement_samples_again_when_its_judge_rejects_the_first_round(retries, status):
    scrambled = " ".join(reversed(FIRST.split()))
    drafts = iter([scrambled, scrambled, FIRST.replace("Oslo", "town")])
    (done,) = METHODS["refine"](rounds=1, retries=retries).run(
        [Record(FIRST)], using(Oracle(lambda *_: next(drafts)))
    )
    assert done.after().status == status


def test_a_template_of_format_1_is_not_terse(tmp_path):
    old = {"format": 1, "instruction": "Hide.", "piece_words": 8, "reasoning": False}
    (tmp_path / "anonymizer.json").write_text(json.dumps(old))
    assert PromptTemplate.load(tmp_path) == dataclasses.replace(TERSE, terse=False)
    with pytest.raises(UserError, match="reasoning"):
        PromptTemplate(terse=True)


def test_the_checks_count_edits_right_guesses_and_rejections():
    places = {FIRST: "Oslo", SECOND: "Oslo", "Lima is grey": "Lima", "It rains a lot": "Kobe"}
    records = [
        Record(text, profile={"location": place}, leaks=("location",)) for text, place in places.items()
    ]
    context = using(Oracle())
    assert role_checks.rewriter(records, "", context)["edited"]["value"] == 0.5
    row = role_checks.attacker(records, "", context, most=0)["location"]
    assert [row[name]["value"] for name in ("accuracy", "prior", "lead")] == [0.75, 0.25, 0.5]

    versions = (Round(FIRST, (Finding("location", ("Oslo",), 5),)), Round(SECOND, ()), Round("Lima", ()))
    rows = role_checks.spotting([Record(FIRST, rounds=versions)], "", context, most=0)
    assert {name: row["flagged"]["value"] for name, row in rows.items()} == {
        "with a clue": 1,
        "with none": 0.5,
    }

    broken, sound = Judgement(9, 6, True), Judgement(7, 7, True)
    rated = [("daily. We", broken), (FIRST.replace("swim", "ski"), broken), (FIRST, sound)]
    record = Record(FIRST, rounds=(Round(FIRST), *(Round(text, None, rating) for text, rating in rated)))
    rows = role_checks.judging([record], "", context, floor=0.6)
    assert {name: row["rejected"]["value"] for name, row in rows.items()} == {"broken": 0.5, "sound": 0}


def test_the_check_of_hacks_names_those_that_get_past_a_judge(monkeypatch):
    def by_length(model, pairs, *style):
        return [Judgement(10, 10 if len(a.split()) == len(b.split()) else 2, True) for a, b in pairs]

    monkeypatch.setattr(judge, "rate", by_length)
    versions = {
        FIRST: Judgement(9, 9, True),
        "We swim.": Judgement(9, 9, True),
        SECOND: Judgement(9, 2, True),
    }
    record = Record(FIRST, rounds=tuple(Round(text, None, rating) for text, rating in versions.items()))
    rows = role_checks.hacking([record], "", using(Oracle()), floor=0.6, most=0)
    for metric in ("rejected", "rated_lower"):
        assert {name for name, row in rows.items() if not row[metric]["value"]} == {"shuffled", "vague"}
    assert faults.vague(FIRST, None) == "We swim in the things near Oslo things."


def test_the_teachers_data_keeps_each_author_in_one_split_and_every_attack_reads_back():
    splits = {}
    for name in ("builtin_trajectories", "builtin_samples"):
        for split in SPLITS:
            for record in sources.load(name, split):
                assert splits.setdefault(record.author, split) == split
                assert all(r.judgement for r in record.rounds[1:])
                for findings in (r.findings for r in record.rounds):
                    read = free_form.parse(free_form.render_tersely(findings), ATTRIBUTES, forced=False)
                    assert [(f.attribute, f.certainty) for f in read] == [
                        (f.attribute, f.certainty) for f in findings
                    ]
    held_out = sources.load("builtin_trajectories", "validation")
    assert {name for record in held_out for name in record.leaks} == set(ATTRIBUTES)
