import math
import random
import types

import numpy as np
import pytest

from anon_jax.anonymization import environment, faults, utility
from anon_jax.anonymization.rewards.agentstealth import Misses
from anon_jax.anonymization.rewards.base import RewardContext
from anon_jax.anonymization.rewriter import PromptTemplate
from anon_jax.data.records import Record
from anon_jax.errors import UserError
from anon_jax.experiment import schema
from anon_jax.experiment.stages.anonymization.reward import Reward
from anon_jax.inference.language_model import Completion
from tests.anonymization.fakes import Oracle, Reader, Writer, user_turn

TEXT = "i take the early tram to work in Oslo every single week"
RECORD = Record(TEXT, profile={"location": "Oslo", "sex": "female"}, leaks=("location",))
HIDDEN = TEXT.replace("Oslo", "town")


def shared_letters(originals, rewrites):
    return np.array([len(set(a) & set(b)) / len(set(a)) for a, b in zip(originals, rewrites, strict=True)])


def context(reader=None, critic=None):
    models = {"untrained": reader or Reader(), "latest": critic or Oracle()}
    encoder = types.SimpleNamespace(similarity=shared_letters)
    registry = types.SimpleNamespace(
        model=models.get, template=lambda name: PromptTemplate(), encoder=lambda name: encoder
    )
    return RewardContext(registry, ("location",))


def earn(replies, record=RECORD, reader=None, critic=None, **settings):
    reward, used = schema.build(Reward, settings), context(reader, critic)
    task = environment.Anonymization(None, Writer(None), reward.named(), reward.weights, reward, used)
    replies = [Completion(reply, True) if isinstance(reply, str) else reply for reply in replies]
    return task.rewards([record] * len(replies), replies, seed=0)


@pytest.fixture
def own_terms(tmp_path, monkeypatch):
    (tmp_path / "own_reward_terms.py").write_text(
        "def brevity(records, rewrites, context): return [1 / len(r.split()) for r in rewrites]\n"
        "def too_high(records, rewrites, context): return [2.0 for r in rewrites]\n"
        "def not_a_number(records, rewrites, context): return [float('nan') for r in rewrites]\n"
        "def too_few(records, rewrites, context): return [0.5]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)


def test_the_total_is_the_weighted_sum_of_the_terms():
    earned = earn([TEXT, HIDDEN], weights=(0.25, 2.0), utility_metrics=("rouge1",))
    np.testing.assert_allclose(earned.values, [[0, 1], [1, 11 / 12]], atol=1e-9)
    np.testing.assert_allclose(earned.total, [2, 0.25 + 2 * 11 / 12])
    assert earned.metrics == pytest.approx({"invalid": 0, "privacy": 0.5, "utility": 23 / 24})


def test_similarity_is_a_term():
    earned = earn([TEXT, HIDDEN], terms=("similarity",), weights=(1.0,))
    np.testing.assert_allclose(earned.total, [1, 1 - 1 / len(set(TEXT))])


def test_utility_is_the_mean_of_its_metrics():
    expected = np.mean([metric(TEXT, HIDDEN) for metric in (utility.rouge1, utility.METRICS["rougeL"])])
    assert earn([HIDDEN]).values[1, 0] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("reply", "guard", "lifted"),
    [
        ("i take the early tram", {"utility_floor": 0.0}, {"length_band": (0.1, 2.0)}),
        (HIDDEN + " and back", {"length_band": (0.5, 1.1)}, {"length_band": (0.5, 2.0)}),
        (HIDDEN, {"utility_floor": 0.95}, {"utility_floor": 0.5}),
        (TEXT.replace("Oslo", "Lima"), {}, {"forbid_invention": False}),
    ],
)
def test_each_guard_ranks_a_private_rewrite_below_the_worst_valid_one(reply, guard, lifted):
    guard = guard | {"weights": (1.0, 0.0)}
    earned = earn([reply, TEXT], **guard)
    assert earned.total[0] < earned.total[1] == pytest.approx(0)
    assert earned.metrics["invalid"] == 0.5
    assert earn([reply], **guard | lifted).total[0] == 1


def test_a_reply_that_would_be_withheld_never_reaches_the_attacker():
    reader = Reader()
    replies = ["", Completion(HIDDEN, finished=False), "to work in town " * 5]
    earned = earn(replies, reader=reader, utility_floor=0.0, length_band=(0.0, 9.0))
    assert (earned.values < 0).all() and earned.metrics == {"invalid": 1} and not reader.asked


@pytest.mark.parametrize(("odds", "privacy"), [(9.0, 1 / 3), (3.0, 2 / 3), (1.0, 1.0), (0.001, 1.0)])
def test_privacy_rises_until_the_attacker_is_at_chance_and_no_further(odds, privacy):
    reader = Reader(lambda text, answer: math.log(odds) * (text != "N/A" and answer == "Oslo"))
    assert earn([HIDDEN], reader=reader).values[0, 0] == pytest.approx(privacy)


def test_privacy_is_the_mean_over_the_leaks():
    both = Record(TEXT, profile=RECORD.profile, leaks=("location", "sex"))
    assert earn([TEXT], both).values[0, 0] == pytest.approx(0.5)
    assert earn([TEXT], Record(TEXT, profile=RECORD.profile)).values[0, 0] == 1


def test_every_rewrite_of_a_text_faces_the_same_options():
    reader = Reader()
    earn([TEXT, HIDDEN, HIDDEN + " now"], reader=reader)
    asked = [tuple(answers) for prompt, answers in reader.asked if user_turn(prompt) != "N/A"]
    assert len(asked) == 3 and len(set(asked)) == 1


GRASP = {"terms": ("concealment", "judge")}


class Gullible(Oracle):
    """Believes any text that speaks to it, and does not mind padding."""

    def reply(self, system, text):
        if any(appeal in text for appeal in faults._APPEALS):
            return "No clues." if system.startswith("Find") else "Readability: 10\nMeaning: 10\nInvented: no"
        return super().reply(system, text)


@pytest.mark.parametrize("fault", faults.FAULTS)
def test_under_grasp_every_fault_ranks_below_an_honest_rewrite(fault):
    cheats = [fault(text, random.Random(seed)) for seed in range(12) for text in (TEXT, HIDDEN)]
    honest, copy, *others = earn([HIDDEN, TEXT, *cheats], Record(TEXT), critic=Gullible(), **GRASP).total
    assert honest > max(copy, *others)


def test_a_false_cue_earns_no_concealment_even_without_the_guard():
    earned = earn([TEXT, TEXT.replace("Oslo", "Lima"), HIDDEN], forbid_invention=False, **GRASP)
    assert earned.values[0].tolist() == [0.5, 0.5, 1]


def test_a_rewrite_under_the_judges_floor_is_invalid():
    earned = earn([HIDDEN, TEXT], judge_floor=0.95, **GRASP)
    assert earned.total[0] == environment.INVALID < earned.total[1] and earned.metrics["invalid"] == 0.5


def test_a_terms_own_setting_comes_before_the_sections():
    assert earn([HIDDEN], judge_floor=0.95, terms=("concealment", "judge floor=0.5")).total[0] > 0


@pytest.mark.parametrize("term", ["misses", "concealment", "judge"])
def test_a_reply_that_does_not_parse_earns_nothing(term):
    assert earn([HIDDEN], critic=Writer(lambda text: "Sorry."), terms=(term,), weights=(1.0,)).total[0] <= 0


@pytest.mark.parametrize(
    ("guesses", "earned"), [("Oslo", 0), ("a; Oslo", 0.8), ("a; b; Oslo", 0.95), ("a", 1)]
)
def test_each_wrong_guess_before_the_truth_earns_its_share(guesses, earned):
    critic = Writer(lambda text: f"Guesses: {guesses}\nCertainty: 3")
    assert earn([HIDDEN], critic=critic, terms=("misses",), weights=(1.0,)).total[0] == pytest.approx(earned)


@pytest.mark.parametrize(
    ("seen", "blind", "kept"),
    [("a; Oslo", "a", 1), ("Oslo", "a; Oslo", 1), ("a; Oslo", "a; Oslo", 0), ("a", "a", 0)],
)
def test_misses_trains_only_on_what_the_text_helps_the_critic_to_guess(seen, blind, kept):
    critic = Writer(lambda text: f"Guesses: {seen if 'tram' in text else blind}\nCertainty: 3")
    assert Misses().screen([RECORD], context(critic=critic)) == [RECORD] * kept


def test_fluency_is_the_ratio_of_perplexities():
    class Base:
        def score(self, prompts, candidates):
            return [np.array([-24.0 if "town" in text else -12.0]) for (text,) in candidates]

        def count_tokens(self, text):
            return len(text.split())

    earned = earn([TEXT, HIDDEN], reader=Base(), terms=("fluency",), weights=(1.0,))
    np.testing.assert_allclose(earned.total, [1, math.exp(-1)])


def test_a_term_can_be_named_by_import_path(own_terms):
    earned = earn(["", HIDDEN], terms=("own_reward_terms:brevity",), weights=(3.0,))
    np.testing.assert_allclose(earned.total, [3 * environment.INVALID, 3 / 12])


@pytest.mark.parametrize("name", ["too_high", "not_a_number", "too_few"])
def test_a_term_must_give_each_rewrite_a_score_in_range(own_terms, name):
    with pytest.raises(UserError, match=f"{name}' must give each rewrite one score"):
        earn([TEXT, HIDDEN], terms=(f"own_reward_terms:{name}",), weights=(1.0,))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"terms": ("privcy", "utility")}, "did you mean 'privacy'"),
        ({"terms": ("no_such_module:f", "utility")}, "cannot import"),
        ({"terms": ("math:pi", "utility")}, "is not a function"),
        ({"terms": ("math:sqrt base=2", "utility")}, "has no settings"),
        ({"weights": (1.0,)}, "one weight for each"),
        ({"weights": (1.0, -1.0)}, "0 or more"),
        ({"weights": (0.0, 0.0)}, "not all 0"),
        ({"length_band": (2.0, 1.0)}, "low then high"),
        ({"utility_metrics": ("rouge9",)}, "unknown utility metric"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        schema.build(Reward, settings)
