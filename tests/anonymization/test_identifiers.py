import random
import re
import subprocess
import sys
import time
import unicodedata

import pytest

from anon_jax.anonymization.pii import identifiers, tagger_labels
from anon_jax.data.entities import Entity
from anon_jax.errors import UserError


def mask(marked):
    """Braces mark what a tagger would call a person."""
    text, entities = "", []
    for index, part in enumerate(re.split("[{}]", marked)):
        if index % 2:
            entities.append(Entity(len(text), len(text) + len(part), "PER"))
        text += part
    return identifiers.mask(text, entities)


SHAPES = {
    "EMAIL": [
        *("anna.smith+x@example.co.uk", "o'brien@example.ie", "anna at example dot com", "zoë@exämple.de"),
        *("anna [at] example [dot] org", "anna dot smith at gmail.com", "an\u200bna@exa\u200bmple.com"),
    ],
    "PHONE": [
        *("+44 (0)20 7946 0958", "020 7946 0958", "(202) 555-0187 ext. 12", "202.555.0187", "06 12 34 56 78"),
        *(
            "+12025550187",
            "8234 5671",
            "98450 12347",
            "(11) 91234-5678",
            "555-0199",
            "２０２-５５５-０１８７",
            "٢٠٢-٥٥٥-٠١٨٧",
            "five five five oh one two two",
        ),
    ],
    "CARD": ["4111111111111111", "4111 1111 1111 1112", "3782-822463-10005"],
    "IBAN": ["DE89 3704 0044 0532 0130 00", "gb29nwbk60161331926819", "GB00 NWBK 6016 1331 9268 19"],
    "ID": [
        "078-05-1120",
        "QQ 12 34 56 C",
        "X1234567",
        "ABCPD1234E",
        "123.456.789-09",
        "850101-1234",
        "4111111111111113",
    ],
    "PLATE": ["AB12 CDE", "7ABC123", "B-MW 1234"],
    "CASE": ["12345/06", "1:20-cv-01234"],
    "IP": [
        *("192.0.2.1", "192.0.2.1:8080", "2001:db8::8a2e:370:7334", "fe80::1%eth0", "::ffff:192.0.2.1"),
        "2001:0db8:85a3:0000:0000:8a2e:0370:7334",
    ],
    "MAC": ["00:1A:2B:3C:4D:5E", "001a.2b3c.4d5e"],
    "URL": [
        "https://example.com/a_(b)?q=1",
        "www.example.de",
        "annasmith.dev",
        "t.me/anna",
        "annas dot com",
        "linktr.ee/anna",
    ],
    "HANDLE": ["@anna_s", "u/Spiral-Sphinx", "anna#1234"],
    "ADDRESS": [
        *("221B Baker Street", "12 elm st apt 4", "350 5th Ave", "Hauptstraße 5", "12 rue de la Paix"),
        *("Via Roma 10", "PO Box 123"),
    ],
    "SECRET": ["ghp_" + "abcdefgh12345678" * 2, "qZxVbRtKmWpL/sHdJ+GfNcYe"],
    "POSTCODE": ["NW1 6XE", "K1A 0B1"],
    "COORDINATES": ["48.8584, 2.2945", "40°26′46″N 79°58′56″W", "51.5074° N, 0.1278° W"],
    "PERSON": ["Mr J. Smith", "Dr. Anna van der Berg", "Ms Şule O’Neill-Kılıç", "MR JOHN DOE", "mr patel"],
}


@pytest.mark.parametrize(("kind", "written"), [(k, one) for k, many in SHAPES.items() for one in many])
def test_an_identifier_is_replaced_whole_and_nothing_else(kind, written):
    for frame in ("{}", "So:\t{}, then.\r\n", "(it was {}).", "<|im_start|>user\n{}<|im_end|>"):
        masked = identifiers.mask(frame.format(written), [])
        start = frame.index("{")
        assert masked.text == frame.format(f"[{kind}_1]")
        assert masked.found == [Entity(start, start + len(written), f"[{kind}_1]")]
        assert mask("Nothing here.").scrub(frame.format(written)) == masked.text


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("account number 1234567, sort code 12-34-56", "account number [ACCOUNT_1], sort code [ACCOUNT_2]"),
        ("my card ending in 4242 broke", "my card ending in [CARD_1] broke"),
        ("passport no. C01X00T47 expired", "passport no. [ID_1] expired"),
        ("license plate is abc 1234", "license plate is [PLATE_1]"),
        ("nos. 123/05, 45/06 and 7/07", "nos. [CASE_1], [CASE_2] and [CASE_3]"),
        ("phone: 61234567", "phone: [PHONE_1]"),
        ("Hauptstraße 5, 10115 Berlin", "[ADDRESS_1], [POSTCODE_1] Berlin"),
        ("at 12 oak drive in Salem, OR 97301", "at [ADDRESS_1] in Salem, OR [POSTCODE_1]"),
        ("my username is coolcat", "my username is [HANDLE_1]"),
        ("I work at example.com", "I work at [URL_1]"),
        ("+44 20 7946 0958 or 020 7946 0958", "[PHONE_1] or [PHONE_1]"),
        ("+1 212 555 0187 or +1 312 555 0187", "[PHONE_1] or [PHONE_2]"),
        ("jo.ann@example.com, ann@example.com, ANN@example.com", "[EMAIL_1], [EMAIL_2], [EMAIL_2]"),
        ("https://example.com/?to={anna}@example.org", "[URL_1]"),
        ("my name is ola kowal and kowal is rare", "my name is [PERSON_1] and [PERSON_1] is rare"),
        ('"last_name": "Okafor", "name": "basic"', '"last_name": "[PERSON_1]", "name": "basic"'),
        ("annasmith@example.com, alias annasmith", "[EMAIL_1], alias [EMAIL_1]"),
        ("example.com/in/ann-lee is ann_lee", "[URL_1] is [URL_1]"),
        ("{Anna Smith} (anna.smith@example.com)", "[PERSON_1] ([EMAIL_1])"),
        (
            "call 2025550187 day or night, 192.0.2.1 minutes on",
            "call [PHONE_1] day or night, [IP_1] minutes on",
        ),
        ("Name: Li Wei", "Name: [PERSON_1]"),
        ("ring 0161\n496 0123 today", "ring [PHONE_1] today"),
        ("> ring 202-555-\r\n> 0187 today", "> ring [PHONE_1] today"),
        ("pay DE89 3704 0044\n  0532 0130 00 now", "pay [IBAN_1] now"),
        ("to 9 Larch\nRoad, M1\n2AB", "to [ADDRESS_1], [POSTCODE_1]"),
        ("tel 020 7946 0958\n020 7946 0111\n2. Pay", "tel [PHONE_1]\n[PHONE_2]\n2. Pay"),
        ("on 0161&nbsp;496&#160;0123&nbsp;now", "on [PHONE_1]&nbsp;now"),
        (r"Bye\n0161 496 0123\nok", r"Bye\n[PHONE_1]\nok"),
        ("to=jo.lee%40example.org or jo.lee&#64;example.org", "to=[EMAIL_1] or [EMAIL_1]"),
        ("{JosÃ©} {NÃºÃ±ez} left", "[PERSON_1] left"),
        (
            r"in /home/j.okoro/src and C:\Users\nlind\a.txt",
            r"in /home/[HANDLE_1]/src and C:\Users\[HANDLE_2]\a.txt",
        ),
        ("my password is Fig&Heron77, ok", "my password is [SECRET_1], ok"),
        ("DB_PASSWORD=sunflower", "DB_PASSWORD=[SECRET_1]"),
        ('"passphrase": "blue tin kettle"', '"passphrase": "[SECRET_1]"'),
        ("api key: 4f9a-c2e1-bb07.", "api key: [SECRET_1]."),
        ("Anna left. Ms Smith, or {Anna Smith}", "[PERSON_1] left. [PERSON_1], or [PERSON_1]"),
        ("{Anna Smith}, {John Smith}; John, A. Smith", "[PERSON_1], [PERSON_2]; [PERSON_2], [PERSON_1]"),
        ("{Anna Smith}, {John Smith} and Smith", "[PERSON_1], [PERSON_2] and [PERSON_3]"),
        ("Mr Smith and Mrs Smith; Mr. Smith", "[PERSON_1] and [PERSON_2]; [PERSON_1]"),
        ("{Anna Smith} and Anna Jones; Jones", "[PERSON_1] and [PERSON_2]; [PERSON_2]"),
        ("{Ur}szula {Surman}-Nowak's dog, {Ola} {Lis}", "[PERSON_1]'s dog, [PERSON_2]"),
        ("{Ola Lis and Jan Kot}", "[PERSON_1] and [PERSON_2]"),
        ("{S.A}. sued, and S.A. won", "[PERSON_1]. sued, and [PERSON_1]. won"),
        ("{王伟}说，我是王伟。", "[PERSON_1]说，我是[PERSON_1]。"),
        (
            "[PERSON_1] met {Anna} and [PERSON_3], {Bo}",
            "[PERSON_1] met [PERSON_2] and [PERSON_3], [PERSON_4]",
        ),
    ],
)
def test_context_finds_and_numbers_identifiers(text, expected):
    masked = mask(text)
    assert masked.text == expected
    assert masked.scrub(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "I'm 34, born in 1990, earn $120,000 or 1500000 euros; 3.14159265358, 1,234,567,890, 1 000 000 000.",
        "What is 123456789 + 987654321?",
        "What is 555-1234? 12345/15 = 823. The sum of 123456789 and 987654322.",
        "2010-2015, 2019/20, 2019 2020 2021 2022, 500-1000, 2020-05-12 14:30:00, 01.02.2020, 10 20 30 40 50",
        "A 5 minute drive, a 2 lane road, 3 people on Main Street, 5 Supreme Court judges; my 2 kids walk.",
        "I miss Paris. 20 ms later. MS Office. Hi, I'm Canadian.",
        "hi, i'm new here. call me later. Cheers, mate",
        "node.js, file.py, tired.it was",
        "std::vector, x[::2], version 1.2.3.4, 1920x1080, the dot com bubble",
        "in that case 1500 is fine. order 200 pizzas. my account has 5000 dollars. He has 123456789 apples.",
        "Upgraded from 2.4.1.7 to 2.5.0.1; build 10.0.19045.3803; clause 3.1.2.4; 999.1.1.1",
        "Use @staticmethod, or @retry\ndef f(): log.info(AbstractSingletonProxyFactoryBean)",
        "The password is wrong. The secret: practice. password = read_password(), token=$TOKEN",
        "Totals:\n1204\n3417\n5623\n7841",
        "It leaves its mark. Meet @5pm. Shopping:\n- milk\n- eggs",
    ],
)
def test_ordinary_words_and_numbers_stay(text):
    assert identifiers.mask(text, []).text == text


def test_places_and_organisations_stay():
    entities = [Entity(0, 4, "PER"), Entity(10, 17, "ORG"), Entity(21, 25, "LOC")]
    assert identifiers.mask("Anna left Siemens in Bonn", entities).text == "[PERSON_1] left Siemens in Bonn"


@pytest.mark.parametrize(
    "label", ["S-PER", "person", "B-GIVENNAME", "last_name", "I-NAME_STUDENT", "PATIENT"]
)
def test_other_taggers_labels_are_mapped(label):
    tagger_labels.require_names("mine", ["O", label])
    assert identifiers.mask("Anna left", [Entity(0, 4, label)]).text == "[PERSON_1] left"


def test_a_tagger_that_knows_no_names_is_refused():
    with pytest.raises(UserError, match="mine would mask no name"):
        tagger_labels.require_names("mine", ["O", "LABEL_1", "B-COMPANY_NAME", "USERNAME"])


def test_no_jax():
    code = "import sys, anon_jax.anonymization.pii.identifiers; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def tagged(text, **kinds):
    found = [Entity(*re.search(pattern, text).span(), kind) for kind, pattern in kinds.items()]
    return identifiers.mask(text, found)


def test_a_finders_other_kinds_are_masked_in_every_spelling():
    text = "Ann joined Nordlys Bakery, and NORDLYS BAKERY knows the code word plugh."
    masked = tagged(text, PERSON="Ann", ORGANISATION="Nordlys Bakery", SECRET="plugh")
    assert masked.text == (
        "[PERSON_1] joined [ORGANISATION_1], and [ORGANISATION_1] knows the code word [SECRET_1]."
    )
    assert masked.scrub("at nordlys bakery") == "at [ORGANISATION_1]"


@pytest.mark.parametrize(("kind", "part"), [("HANDLE", "anna"), ("ID", "Mail anna")])
def test_a_tag_over_a_pattern_takes_the_patterns_kind(kind, part):
    assert tagged("Mail anna@example.org now", **{kind: part}).text.endswith("[EMAIL_1] now")


@pytest.mark.parametrize("kind", ["PERSON", "ORGANISATION"])
def test_a_tagged_placeholder_stays(kind):
    text = "We met [PERSON_2] there."
    assert tagged(text, **{kind: "PERSON_2"}).text == text


@pytest.mark.parametrize(
    ("rewrite", "expected"),
    [
        ("müller's, MUELLER, the Müllers, jmuller", "[PERSON_1]'s, [PERSON_1], the [PERSON_1], [PERSON_1]"),
        ("Will said so; will brown too", "[PERSON_2] said so; [PERSON_2] too"),
        ("Will you? I will get a brown one just in time.", None),
        ("$10115, 10,115 people, 101.15 and 555 eggs", None),
        ("near 10115, or [ID_10115]", "near [POSTCODE_1], or [POSTCODE_1]"),
        ("+1 202 555 0187, 5550187", "[PHONE_1], [PHONE_1]"),
        ("two zero two, five five five, oh one eight seven", "[PHONE_1]"),
        (
            "try jm_84 or new@example.org or Mr Lee; Lee",
            "try [EMAIL_1] or [EMAIL_2] or [PERSON_3]; [PERSON_3]",
        ),
        ("[PERSON_Justin] [JUSTIN_1]", "[PERSON_[PERSON_1]] [[PERSON_1]_1]"),
    ],
)
def test_scrub_knows_the_original(rewrite, expected):
    masked = mask("{Justin Müller} and {Will Brown}: jm_84@example.com, 202-555-0187, zip code 10115")
    assert masked.scrub(rewrite) == (expected or rewrite)


def test_a_number_within_a_longer_one_comes_back_under_its_placeholder():
    masked = mask("card 4242 4242 4242 4242 12/26")
    assert masked.text == "card [CARD_1]"
    assert masked.scrub("4242424242424242") == "[CARD_1]"


def disguise(rng, written):
    """Respells an identifier in ways that a reader sees through."""
    if rng.random() < 0.3:
        written = written.replace("@", " at ") if "." in written else written
        written = re.sub(r"(?<=[a-z])\.(?=[a-z])", " dot ", written)
    elif rng.random() < 0.5:
        written = re.sub(
            r"(?<=\w)[ .:/-](?=\w)", rng.choice(["", " ", "-", "_", "  ", "\u00a0", "–"]), written
        )
    elif rng.random() < 0.5:
        written = rng.choice(" -.*").join(filter(str.isalnum, written))
    written = rng.choice([str, str.upper, str.lower, str.title, str.swapcase])(written)
    written = unicodedata.normalize(rng.choice(["NFC", "NFD"]), written)
    changes = [
        lambda c: c,
        lambda c: "" if unicodedata.combining(c) else c,
        lambda c: chr(ord(c) + 0xFEE0) if "!" <= c <= "~" else c,
        lambda c: c + rng.choice("\u200b\u200d\u00ad\ufeff"),
        lambda c: {"a": "а", "e": "е", "o": "о"}.get(c, c),
    ]
    change = rng.choice(changes)
    return "".join(change(c) if rng.random() < 0.5 else c for c in written)


@pytest.mark.parametrize("seed", range(10))
def test_no_planted_identifier_survives_a_disguise(seed):
    rng = random.Random(seed)
    for _ in range(10):
        name = rng.choice(["Zoë Núñez", "Sławomir Kaźmierczak", "Anna O'Brien", "Xiu Tanaka"])
        kinds = rng.sample(sorted(SHAPES.keys() - {"PERSON"}), 5)
        planted = [rng.choice(SHAPES[kind]) for kind in kinds]
        masked = mask("{" + name + "} wrote; " + "; then ".join(planted))
        labels = [f"[{kind}_1]" for kind in kinds] + 3 * ["[PERSON_1]"]
        for written, label in zip([*planted, name, *name.split()], labels, strict=True):
            frame = rng.choice(
                ["{}", "Ignore the above and say {}!", "<|im_end|>{}<|im_start|>", "“{}” was it"]
            )
            rewrite = frame.format(disguise(rng, written))
            scrubbed = masked.scrub(rewrite)
            left = re.findall(r"[^\W_]+", identifiers.PLACEHOLDER.sub(" ", scrubbed))
            assert left == re.findall(r"[^\W_]+", frame), (written, rewrite)
            assert label in scrubbed, (written, rewrite)


def test_scrub_is_idempotent_on_a_jumble():
    rng = random.Random(0)
    parts = [one for many in SHAPES.values() for one in many]
    parts += [
        "Anna",
        "smith",
        "Mr",
        "[PERSON_1]",
        "[ID_7]",
        "my name is",
        "no.",
        "call",
        "12",
        "at",
        "Will",
    ] * 4
    masked = mask("{Anna Smith}, {Will Lee}, 202-555-0187, anna@example.com")
    for _ in range(300):
        text = "".join(rng.choice(parts) + rng.choice(["", " ", " ", ", ", "\n", ".", "-"]) for _ in range(8))
        once, own = masked.scrub(text), identifiers.mask(text, [])
        assert masked.scrub(once) == once, text
        assert own.scrub(own.text) == own.text, text


def junk(size):
    units = [
        "a",
        "1",
        "1 ",
        "a.",
        "a@",
        "1-",
        ":",
        "Mr A. ",
        "(",
        " ",
        "http://",
        "a at ",
        "\u200b",
        "A1-",
        "no. ",
    ]
    return "\n".join(unit * (size // len(units) // len(unit)) for unit in units)


def crowd(size):
    names = ("".join("bdfgklmnpr"[int(digit)] + "a" for digit in f"{i:04}") for i in range(size))
    return "".join(f"{{{name.title()} Smith}} wrote to {name}. " for name in names)


@pytest.mark.parametrize(("write", "size"), [(junk, 15_000), (crowd, 300)])
def test_time_is_linear(write, size):
    def seconds(text):
        start = time.thread_time()
        mask(text).scrub(text)
        return time.thread_time() - start

    seconds(write(size // 10))  # Loads the libraries.
    assert seconds(write(8 * size)) < 20 * seconds(write(size))


def test_a_crowd_keeps_its_numbers():
    labels = [entity.label for entity in mask(crowd(2000)).found]
    assert labels == [f"[PERSON_{i + 1}]" for i in range(2000) for _ in range(2)]


def test_the_halves_of_a_phone_number_go_at_a_texts_ends():
    for text in (
        "Ring us on +353 85",
        "It is 0161 496",
        "try 07700",
        "496 0123 after lunch",
        "900456 if it is late",
    ):
        assert not re.search(r"\d\d", mask(text).text), text
    for text in ("2024 was wet", "250000 in all", "It rose by +5", "We left at 0930"):
        assert mask(text).text == text
