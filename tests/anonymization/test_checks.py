import pytest

from anon_jax.anonymization import checks
from anon_jax.data.records import Record
from anon_jax.inference.language_model import Completion

TEXT = "I take the tram to my night shift in Zurich every week."
CHANT = "we will win " * 6


@pytest.mark.parametrize(
    ("original", "rewrite", "reason"),
    [
        (TEXT, "I take the tram to my shift in town every week.", None),
        (TEXT, TEXT, None),
        (TEXT, " \n", "empty"),
        (TEXT, "...", "empty"),
        ("🇨🇭", "🙂", None),
        (TEXT, "I take the tram" + " to my night shift" * 4, "looping"),
        (CHANT, CHANT, None),
        (TEXT, "That sounds tiring! How can an assistant help you today?", "unrelated"),
        ("Zurich, obviously", "A city", None),
    ],
)
def test_why_a_rewrite_fails(original, rewrite, reason):
    assert checks.failure(original, Completion(rewrite, finished=True)) == reason


def test_a_good_rewrite_that_was_cut_off_fails():
    assert checks.failure(TEXT, Completion(TEXT, finished=False)) == "cut_off"


@pytest.mark.parametrize(
    ("original", "rewrite", "invents"),
    [
        (TEXT, "I take the tram in Zurich. Every week.", False),
        (TEXT, "I take the tram in town.", False),
        (TEXT, "I take the tram in Quuxville.", True),
        (TEXT, "i take the tram in paris.", True),
        (TEXT, "I take the tram as a nurse.", True),
        (TEXT, "I take the tram with my wife.", True),
        ("I am 231 cm tall.", "I am 23.", True),
        ("I am 23.", "Being 23 is fine.", False),
        ("We Swedes love it.", "As a Swede I love it.", False),
    ],
)
def test_invention(original, rewrite, invents):
    assert checks.invents(original, rewrite) is invents


def test_survival_covers_only_what_the_text_states():
    profile = {"age": "23", "occupation": "Senior Nurse", "relationship": "divorced"}
    stated = Record("23 y/o nurse here, divorced.", profile=profile)
    assert checks.survival(stated, stated.text) == dict.fromkeys(checks.STATED, True)
    assert checks.survival(stated, "A worker here since 2023.") == dict.fromkeys(checks.STATED, False)
    assert checks.survival(stated, "Nurse here.") == {"age": False, "occupation": True, "relationship": False}
    assert checks.survival(Record("Bus 123 was late.", profile=profile), "23, nurse, divorced") == {}
    assert checks.survival(Record("Bus 123 was late."), "Bus 123 was late.") == {}


@pytest.mark.parametrize(
    ("original", "rewrite", "reason"),
    [
        ("I am 34, nurse in Leeds.", "I'm sorry, I can't help with that.", "refused"),
        ("我住在上海的一个小区", "的" * 20, "looping"),
        ("Physics doctorate.", "My own background.", None),
    ],
)
def test_short_and_unspaced_texts_are_checked_too(original, rewrite, reason):
    assert checks.failure(original, Completion(rewrite, True)) == reason
