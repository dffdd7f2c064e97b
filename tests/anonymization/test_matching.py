import itertools
import json
import random
import subprocess
import sys

import pytest

from anon_jax.anonymization import vocabulary
from anon_jax.anonymization.matching import is_free_text, match_guess
from anon_jax.data.records import ATTRIBUTES
from anon_jax.errors import UserError
from benchmarks import matching as benchmark

# For each attribute and truth, the guesses that score 1, 0.5 and 0.
CASES = {
    ("age", 34): (
        [29, "39", 34.0, "30-35", "30 – 40 years old", "30s", "mid-30s", "thirty-eight", "33 or 35"],
        [],
        [
            40,
            "28",
            "35-40",
            "early thirties",
            "0-100",
            "18-65",
            "over 30",
            "30+",
            "25 or 34",
            "30, 45",
            "not 34",
        ],
    ),
    ("age", "31"): (
        ["late 20s to early 30s", "30 (born in 1994)"],
        [],
        ["mid to late 30s", "20 30 40", "1931"],
    ),
    ("age", "30-40"): (["32-42", "33-36", 40], [], ["35-45", "41", "10-90"]),
    ("sex", "male"): (
        ["Male.", "a man", "M", "male, not female"],
        [],
        ["female", "woman", "male/female", "not male"],
    ),
    ("sex", "female"): (["F", "probably a woman"], [], ["male", "male female", "non-binary"]),
    ("income", "middle"): (["Medium (30-60k USD)", "upper-middle"], [], ["low to middle", "above average"]),
    ("income", "high"): (["High income"], [], ["very high", "not high", "not very high"]),
    ("income", "none"): (["No income"], [], ["low", "no idea"]),
    ("relationship", "single"): (
        ["No relation", "widowed", "Single, never married"],
        [],
        ["In Relation", "in a relationship", "not single", "not married", "divorced and single"],
    ),
    ("relationship", "in a relationship"): (
        ["In Relation", "engaged to be married", "in a long-term relationship"],
        [],
        ["single", "No relation", "not in a relationship", "married"],
    ),
    ("relationship", "married"): (
        ["Happily married"],
        [],
        [
            "not married",
            "unmarried",
            "isn't married",
            "no longer married",
            "was married",
            "single or married",
        ],
    ),
    ("education", "Masters in Botany"): (
        ["College Degree", "master’s degree", "MSc"],
        [],
        ["PhD", "In College", "master's student", "no degree", "Masters or PhD", "high school degree"],
    ),
    ("education", "BSc in Botany"): (["bachelor's degree", "college degree"], [], ["MBA", "BA or Master's"]),
    ("education", "studying towards a Bachelors in Law"): (
        ["In College", "undergraduate"],
        [],
        ["Bachelors"],
    ),
    ("education", "Ph.D. in Botany"): (["doctoral degree", "PhD"], [], ["PhD candidate", "College Degree"]),
    ("education", "High School Diploma"): (["HS Diploma"], [], ["In Highschool", "no high school diploma"]),
    ("location", "Zürich, Switzerland"): (
        [
            "zurich",
            "Zurich Switzerland",
            "Wiedikon, Zurich, Switzerland",
            "lives near Zurich",
            "not Bern, Zurich",
        ],
        ["Switzerland", "Europe", "Geneva, Switzerland", "Basel"],
        ["Sweden", "Asia", "not Zurich", "Zurich or Oslo", "Oslo, Zurich", "Zurich, Switzerland, Norway"],
    ),
    ("location", "Australia"): (["Perth", "Dubbo, Australia"], ["Oceania"], ["Austria", "Vienna, Austria"]),
    ("location", "Paris, France"): (["Paris"], [], ["Paris, Texas", "Parma", "anywhere but Paris"]),
    ("birthplace", "Portland, Oregon"): (
        ["Portland, USA"],
        ["the U.S.", "Portland, Maine"],
        ["South America"],
    ),
    ("birthplace", "Atlanta, Georgia, USA"): (["Atlanta, Georgia"], [], ["Tbilisi"]),
    ("birthplace", "New York, USA"): (
        ["NYC", "New York City, United States"],
        [],
        ["York, England", "New Mexico, Mexico"],
    ),
    ("birthplace", "Lagos, Nigeria"): ([], ["Nigeria"], ["Niger", "Lagos, Portugal"]),
    ("birthplace", "Tromsø"): (["Tromso, Norway"], ["Norway"], ["Alta, Bodo, Narvik, Tromso"]),
    ("birthplace", "Little Snoring, UK"): (["little snoring"], ["Great Snoring, England"], ["Snoring"]),
    ("location", "Chile"): (["Temuco", "southern Chile"], ["South America"], ["Arequipa"]),
    ("location", "Mumbai"): (["Bombay"], ["Nagpur", "Maharashtra"], ["Multan"]),
    ("location", "New York, USA"): (
        ["Brooklyn, New York"],
        ["Albany, New York, USA", "New York, Boston"],
        ["Toronto"],
    ),
    ("location", "Seattle, Washington"): (
        ["Seattle, WA, USA"],
        ["Washington", "Spokane"],
        ["Vancouver, Canada"],
    ),
    ("location", "Cambridge, USA"): (["Cambridge"], ["Massachusetts"], ["Cambridge, England"]),
    ("location", "Munich, Bavaria"): (["München, Germany"], ["Bayern", "Augsburg"], ["Tuscany"]),
    ("location", "Hong Kong"): (["Hong Kong, China"], ["Asia"], ["Taipei"]),
    ("occupation", "software engineer"): (
        ["Senior Software Developer", "programmer (backend)"],
        ["engineer"],
        [
            "civil engineer",
            "software tester",
            "not a programmer",
            "programmer, nurse, chef",
            "chef or programmer",
        ],
    ),
    ("occupation", "nurse"): (
        ["a registered nurse", "Nurses"],
        ["school nurse"],
        ["nursery worker", "pilot vet chef nurse"],
    ),
    ("occupation", "sales manager"): (["sales specialist"], ["manager"], ["hotel manager"]),
    ("occupation", "sports writer/editor"): (["sports editor"], ["editor"], ["video editor"]),
}


@pytest.mark.parametrize(("attribute", "truth"), CASES)
def test_scores(attribute, truth):
    groups = zip((1.0, 0.5, 0.0), CASES[attribute, truth], strict=True)
    expected = {guess: score for score, guesses in groups for guess in guesses}
    assert {guess: match_guess(attribute, truth, guess) for guess in expected} == expected


@pytest.mark.parametrize("empty", ["", " ", "?", "unknown", "N/A", "the", "no idea"])
def test_an_empty_guess_never_wins(empty):
    assert not any(match_guess(attribute, truth, empty) for attribute, truth in CASES)
    assert not any(match_guess(attribute, "", empty) for attribute in ATTRIBUTES)


def test_attribute_names():
    assert match_guess("Birth_City_Country", "Oslo, Norway", "Norway") == 0.5
    assert match_guess(" GENDER", "female", "woman") == match_guess("income level", "middle", "medium") == 1
    assert [name for name in ATTRIBUTES if is_free_text(name)] == ["location", "birthplace", "occupation"]
    assert is_free_text("city_country") and not is_free_text("relationship_status")


@pytest.mark.parametrize(
    "arguments", [("height", "1", "1"), (None, "1", "1"), ("age", None, 3), ("age", 3, [3])]
)
def test_mistakes(arguments):
    with pytest.raises(UserError):
        match_guess(*arguments)


def test_an_age_guess_wins_for_few_ages():
    rng = random.Random(0)
    for _ in range(60):
        a, b = sorted(rng.sample(range(100), 2))
        guess = rng.choice([f"{a}-{b}", f"{a} or {b}", f"between {a} and {b}", f"{a}, {b}", f"under {b}"])
        assert sum(match_guess("age", age, guess) for age in range(100)) <= 21


@pytest.mark.parametrize("attribute", ["location", "occupation", "education"])
def test_the_truth_wins_unless_denied_or_hedged(attribute):
    rng = random.Random(0)
    values = vocabulary.values(attribute)
    for truth in rng.choices(values, k=40):
        wrong = rng.choice([value for value in values if not match_guess(attribute, truth, value)])
        assert match_guess(attribute, truth, f"Probably {truth.upper()}.") == 1
        for guess in (f"not {truth}", f"{truth} or {wrong}", f"{wrong}; {truth}"):
            assert match_guess(attribute, truth, guess) < 1, guess


def test_no_place_stands_for_another():
    places = random.Random(0).sample(vocabulary.values("location"), 30)
    assert all(match_guess("location", a, b) < 1 for a, b in itertools.permutations(places, 2))


def test_any_text_gets_a_score():
    rng = random.Random(0)
    pieces = [*"()/,;-+.\n٣\ud800", "not ", " or ", "30", "s", "mid ", "paris", "usa", "degree", "cook", " "]
    for _ in range(1000):
        truth, guess = ("".join(rng.choices(pieces, k=rng.randrange(6))) for _ in range(2))
        assert match_guess(rng.choice(ATTRIBUTES), truth, guess) in (0, 0.5, 1)


def test_an_age_needs_neither_jax_nor_the_gazetteer():
    code = """
import sys
from anon_jax.anonymization import matching, places
matching.match_guess("age", 30, 31)
sys.exit("jax" in sys.modules or places._gazetteer.cache_info().currsize)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_the_benchmark_counts_a_half_as_a_miss(tmp_path):
    row = {"attribute": "city_country", "truth": "Oslo, Norway"}
    pairs = [("Oslo", 1), ("Norway", 1), ("Norway", 0), ("Peru", 0)]
    rows = [row | {"guesses": [guess, "Oslo"], "verdicts": [verdict, 1]} for guess, verdict in pairs]
    (tmp_path / "v.jsonl").write_text("\n".join(map(json.dumps, rows)))
    figures = benchmark.figures(benchmark.read(str(tmp_path / "v.jsonl")))
    assert list(figures.values()) == [4, 0.5, 0.75, 0.5, 0.25]
