import pytest

from anon_jax.anonymizer.finder import Finder
from anon_jax.anonymizer.hiding import Hiding
from anon_jax.errors import UserError
from tests.anonymization.fakes import Marker
from tests.anonymizer.building import edited, tagging

DIET = "diet: vegan; halal; kosher"


def test_each_word_is_blamed_for_its_own_attribute():
    text = "I left my scalpel, sadly, by the fjord at 34 today."
    assert edited(tagging(), text) == "I left my [OCCUPATION], sadly, by the [LOCATION] today."
    assert edited(tagging(hide=["age"]), text) == text.replace("34", "[AGE]")


def test_one_token_marks_its_whole_word_and_a_sign_is_a_word():
    built = tagging(("heim", "location", 1.0), ("£|🇳🇴", "location", 1.0))
    assert edited(built, "In Trondheim, pay £ now 🇳🇴") == "In [LOCATION], pay [LOCATION] now [LOCATION]"


def test_a_sensitive_attribute_is_hidden_on_request():
    text = "I lost my rosary again in Bergen."
    assert edited(tagging(), text) == "I lost my rosary again in [LOCATION]."
    assert edited(tagging(hide=["Religion"]), text) == "I lost my [RELIGION] again in Bergen."


def test_a_word_that_shows_two_attributes_is_hidden_for_either():
    text, both = "I dropped my scalpel.", ("scalpel", "education", 1.0)
    assert edited(tagging(both, hide=["education"]), text) == "I dropped my [EDUCATION]."
    assert edited(tagging(both, hide=["occupation"]), text) == "I dropped my [OCCUPATION]."


def test_a_kept_attribute_neither_changes_nor_counts_as_leakage():
    (result,) = tagging(keep=["occupation"]).anonymize(["I dropped my scalpel."])
    assert (result.status, result.leakage_before) == ("unchanged", 0)


def test_to_keep_one_kind_of_place_keeps_both():
    names = {attribute.name for attribute in Hiding.named(keep=["location", "occupation"]).hide}
    assert names == {"age", "sex", "education", "income", "relationship"}


def test_an_attribute_of_ones_own_is_found_by_its_values_and_by_closeness():
    text = "Vegans in Bergen eat tofu, or `tofu`, and never HALAL food."
    expected = "[DIET] in Bergen eat [DIET], or `tofu`, and never [DIET] food."
    assert edited(tagging(hide=[DIET]), text) == expected


def test_values_are_not_patterns_and_a_name_becomes_one_tag():
    built = tagging(hide=["blood test: HIV+; C++"])
    assert edited(built, "I am HIV+ and fine").startswith("I am [BLOOD_TEST]")


def test_an_attribute_of_ones_own_can_be_kept():
    text, more = "We ate tofu again in Bergen.", ("tofu", "location", 1.0)
    assert edited(tagging(more), text) == "We ate [LOCATION] again in [LOCATION]."
    assert edited(tagging(more, keep=[DIET]), text) == "We ate tofu again in [LOCATION]."


@pytest.mark.parametrize(("strength", "expected"), [(0, "lake"), (1, "[LOCATION]")])
def test_strength_decides_on_a_faint_cue(strength, expected):
    faint = "lake", "location", (Hiding.named(strength=0).threshold + Hiding.named(strength=1).threshold) / 2
    assert edited(tagging(faint, strength=strength), "I row on the lake.") == f"I row on the {expected}."


def test_a_function_word_alone_goes_only_if_the_finder_is_sure():
    doubtful = (Hiding.named().threshold + Hiding.named().limit) / 2
    built = tagging(("lake", "location", doubtful), ("her", "sex", doubtful))
    assert edited(built, "I saw her row on the lake.") == "I saw her row on the [LOCATION]."
    assert edited(tagging(("her", "sex", 1.0)), "I saw her row.") == "I saw [SEX] row."


def test_identifiers_are_joined_by_kind_and_masked_whatever_is_kept():
    built = tagging(("Kirkeveien, flat two", "address", 1.0), hide=["age"])
    text = "Tomasz, Ingrid Solheim and Nordlys Bakery are at Kirkeveien, flat two."
    assert edited(built, text) == "[PERSON_1], [PERSON_2] and [ORGANISATION_1] are at [ADDRESS_1]."


def test_a_possessive_stays_after_its_placeholder():
    text = "Tomasz's dog ate Nordlys Bakery’s bread."
    assert edited(tagging(), text) == "[PERSON_1]'s dog ate [ORGANISATION_1]’s bread."


def test_a_broken_finder_passes_nothing():
    with pytest.raises(UserError, match="not finite"):
        tagging((".", "location", float("nan"))).anonymize(["I row."])


def test_a_finder_with_other_labels_is_refused():
    (other := Marker()).labels = Marker.labels[::-1]
    with pytest.raises(UserError, match="other labels"):
        Finder(other, Hiding.named())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"hide": ["age"], "keep": ["AGE"]}, "both hidden and kept"),
        ({"hide": ["diet: vegan; vegan"]}, "two or more"),
        ({"hide": [": a; b"]}, "a name"),
        ({"strength": float("nan")}, "from 0 to 1"),
    ],
)
def test_wrong_settings_are_refused(settings, message):
    with pytest.raises(UserError, match=message):
        Hiding.named(**settings)


def test_a_date_goes_whole_if_any_part_of_it_is_found():
    finder = tagging(("04|1961", "birthdate", 1.0)).finder
    readings = finder.read(["on 17/04/2001, at 5", "on 04-17-1961, at 5"])
    assert [reading.identifiers for reading in readings] == [[(3, 13, "BIRTHDATE")]] * 2
