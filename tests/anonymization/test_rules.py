import pytest

from anon_jax.anonymization.pii import identifiers, restoring, rules
from anon_jax.anonymization.pii.rules import Rules
from anon_jax.data.entities import Entity
from anon_jax.errors import UserError


def masked(*texts, **settings):
    masks = identifiers.mask_row(texts, [[] for _ in texts], Rules.named(**settings))
    assert [mask.scrub(mask.text) for mask in masks] == [mask.text for mask in masks]
    return " | ".join(mask.text for mask in masks)


def test_a_row_shares_its_placeholders_and_nothing_is_read_across_its_texts():
    assert masked("Okafor rang Mr Hale", "Dr Ada Okafor", "Call 020 7946", "0958 now") == (
        "[PERSON_1] rang [PERSON_2] | [PERSON_1] | Call [PHONE_1] | 0958 now"
    )
    assert (
        masked("Ask Mr", "Hale", "[PERSON_1]", "Person 2 is Mr Li")
        == "Ask Mr | Hale | [PERSON_1] | Person 2 is [PERSON_3]"
    )


@pytest.mark.parametrize(
    ("kind", "text", "expected"),
    [
        ("phone", "Ring 020 7946 0958 or jo@example.org", "Ring 020 7946 0958 or [EMAIL_1]"),
        ("email", "Mr Hale is hale@example.org", "[PERSON_1] is hale@example.org"),
        ("url", "See example.org/u/kestrel9 or @kestrel9", "See example.org/u/kestrel9 or [HANDLE_1]"),
        ("url", "See https://example.org/?token=a81Zq0x7", "See https://example.org/?token=[SECRET_1]"),
        ("address", "It is 12 High Street, 0150 Oslo", "It is 12 High Street, [POSTCODE_1] Oslo"),
        ("person", "Mr Hale is @kestrel9", "Mr Hale is [HANDLE_1]"),
    ],
)
def test_a_kept_kind_stays_whole_and_shields_no_other(kind, text, expected):
    assert masked(text, keep=[kind]) == expected


def test_a_taggers_span_does_not_stay_for_holding_a_kept_kind():
    (mask,) = identifiers.mask_row(
        ["Rose Cottage, AB1 2CD"], [[Entity(0, 21, "ADDRESS")]], Rules.named(keep=["postcode"])
    )
    assert mask.text == "[ADDRESS_1]"


@pytest.mark.parametrize(
    "date",
    [
        *("12/03/2021", "3.12.21", "2021-03-12", "2021-03-12T10:15:00Z", "3-Mar-2021", "03/2021", "3/12"),
        *("12 March 2021", "March 12th, 2021", "12th of march", "SEPT. 4", "May 2021", "4 may", "3-5 June"),
    ],
)
def test_dates_go_on_request(date):
    text = f"It was on {date}."
    assert (masked(text), masked(text, dates=True)) == (text, "It was on [DATE_1].")


def test_what_is_no_date_stays():
    text = "In 2021 these 2 may help, with 3/4 of a cup, 1.5 litres and version 3.11.4 on Monday."
    assert masked(text, dates=True) == text


def test_the_same_digits_in_other_groups_are_another_identifier():
    assert masked("1/11/2020, 11/1/2020, 1.11.2020, 10.0.1.11, 10.0.11.1", dates=True) == (
        "[DATE_1], [DATE_2], [DATE_1], [IP_1], [IP_2]"
    )


@pytest.mark.parametrize(
    "text",
    [
        "Old password: Summer2024a new password: summer2024A",
        "Not jo.hale@example.org but johale@example.org",
        "Ring 202-555-0187 x12 or 202-555-0187 x34",
        "See https://example.org/a?page=1, https://example.org/a and https://example.org",
        "nos. 1234/05 and 12/3405",
        "Racks T-1-23 and T-12-3",
    ],
)
def test_identifiers_that_look_alike_each_come_back(text):
    (mask,) = identifiers.mask_row([text], [[]], Rules.named(patterns=[r"T-\d+-\d+"]))
    assert "_2]" in mask.text
    assert restoring.restore(mask.text, identifiers.originals([text], [mask.found])) == text


def test_a_match_without_its_named_group_goes_whole():
    assert masked("T-7 in bed 4", patterns=[r"T-\d+|bed (?P<id>\d+)"]) == "[CUSTOM_1] in bed [ID_1]"


def test_a_users_words_go_in_any_spelling_and_win_over_those_that_stay():
    assert masked("BLUE-HERON, blue\nhéron, blueherons", always=["Blue Heron"], never=["heron"]) == (
        "[CUSTOM_1], [CUSTOM_1], blueherons"
    )


def test_a_word_that_never_goes_shields_nothing_longer():
    text = "Dr Pepper, example.org, jo@example.org"
    assert masked(text, never=["dr pepper", "example.org"]) == "Dr Pepper, example.org, [EMAIL_1]"


def test_a_pattern_leaves_placeholders_and_other_texts_alone():
    assert masked("[PERSON_1] in 7", "8", patterns=[r"\d*", "%+"]) == "[PERSON_1] in [CUSTOM_1] | [CUSTOM_2]"
    assert masked("a %% b", patterns=["%+"]) == "a [CUSTOM_1] b"


def test_a_pattern_without_an_end_is_refused(monkeypatch):
    monkeypatch.setattr(rules, "_PATTERN_SECONDS", 0.01)
    with pytest.raises(UserError, match="pattern 1 takes too long"):
        masked("a" * 60 + "!", patterns=["(a|aa)+$"])


@pytest.mark.parametrize(
    ("kind", "one", "other", "is_same"),
    [
        ("PERSON", "Dr Ada Okafor", "ADA OKAFOR", True),
        ("PERSON", "Okafor", "Ada Okafor", False),
        ("PERSON", "Mr Okafor", "Mrs Okafor", False),
        ("PHONE", "020 7946 0958", "020-7946-0958", True),
        ("EMAIL", "a.nn@example.org", "an.n@example.org", False),
        ("PHONE", "202-555-0187 x12", "202-555-0187 x34", False),
        ("CUSTOM", "T-1-23", "T-12-3", False),
        ("CUSTOM", "Blue Heron", "BLUE-HERON", True),
        ("SECRET", "Tulip9!", "tulip9", False),
    ],
)
def test_what_is_the_same_in_two_rows(kind, one, other, is_same):
    assert (identifiers.signature(kind, one) == identifiers.signature(kind, other)) == is_same
