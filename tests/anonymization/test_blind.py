import collections

import pytest

from anon_jax.anonymization import blind
from anon_jax.anonymization.blind import Case, Guess, Verdict

METHODS = ("first", "second", "third")
CASES = [
    Case("data", f"author {n // 2}", {}, f"{n} original", {name: f"{n} {name}" for name in METHODS})
    for n in range(16)
]


@pytest.mark.parametrize(("kind", "field", "count"), [("attack", "text", 4), ("judge", "rewrite", 3)])
def test_a_sheet_has_one_version_of_each_text_and_one_method_for_an_author(kind, field, count):
    sheets = [rows for name, rows in blind.sheets(CASES).items() if name.startswith(kind)]
    assert len(sheets) == count and len({row[field] for rows in sheets for row in rows}) == 16 * count
    for rows in sheets:
        shown = {int(number): method for number, method in (row[field].split() for row in rows)}
        assert len(shown) == len(rows) == 16 and list(shown) != sorted(shown)
        assert all(shown[n] == shown[n + 1] for n in range(0, 16, 2))
        assert len(set(shown.values())) == count


def test_equal_versions_are_read_once_and_only_a_changed_one_is_judged():
    case = Case("data", "", {}, "text", {"a": "new", "b": "new", "same": "text", "withheld": None})
    kinds = collections.Counter(row["id"][0] for rows in blind.sheets([case]).values() for row in rows)
    assert kinds == {"a": 2, "j": 1}


def test_figures_worked_out_by_hand():
    profile = {"location": "Oslo, Norway", "sex": "female"}
    rewrites = {"a": "a2", "b": "b2", "c": None, "d": "d"}
    cases = [Case("data", "", profile, text, {"ours": new}) for text, new in rewrites.items()]
    oslo, female = Guess("Oslo, Norway", 5), Guess("female", blind.CONFIDENT)
    read = {
        "a": {"location": oslo, "sex": female, "age": Guess("30", 5)},  # 2
        "a2": {"location": Guess("Norway", 4), "sex": Guess("female", blind.CONFIDENT - 1)},  # 0.5
        "b": {"location": oslo},  # 1
        "b2": {"location": Guess("Lima, Peru", 5)},  # 0
        "c": {"sex": female},  # 1, before and after
        "d": {},
    }
    rows = [row for rows in blind.sheets(cases).values() for row in rows]
    judged = {"a2": Verdict(True, 4, False), "b2": Verdict(False, 1, True)}
    result = blind.scores(
        cases,
        {row["id"]: read[row["text"]] for row in rows if "text" in row},
        {row["id"]: judged[row["rewrite"]] for row in rows if "rewrite" in row},
    )
    row = result["methods"]["ours"]
    assert (result["texts"], result["inferences"], row.pop("withheld")) == (4, 4, 1 / 4)
    assert {name: figure["value"] for name, figure in row.items()} == pytest.approx(
        {"removed": 2.5 / 4, "usable": 2 / 4, "meaning": (4 + 1 + 5) / 3, "invented": 1 / 3}
    )


def test_a_gain_is_paired_so_that_one_which_every_text_shares_is_certain():
    profile, guesses = {"sex": "female", "age": "30"}, {"sex": Guess("female", 5), "age": Guess("30", 5)}
    cases = [Case("data", "", profile, f"{n} 2", {"sft": f"{n} 1", "rl": f"{n} 0"}) for n in range(6)]
    rows = [row for rows in blind.sheets(cases).values() for row in rows]
    result = blind.scores(
        cases,
        {row["id"]: dict([*guesses.items()][: int(row["text"][-1])]) for row in rows if "text" in row},
        {row["id"]: Verdict(row["rewrite"] < "3", 5, False) for row in rows if "rewrite" in row},
    )
    assert result["methods"]["rl"]["usable"]["low"] < 0.5
    assert result["gains"] == {
        "rl over sft": {
            "removed": {"value": 0.5, "low": 0.5, "high": 0.5},
            "usable": {"value": 0, "low": 0, "high": 0},
        }
    }
