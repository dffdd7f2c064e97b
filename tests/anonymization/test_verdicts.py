import pytest

from anon_jax.anonymization import verdicts
from anon_jax.data.records import SPLITS, Record
from anon_jax.datasets import sources
from anon_jax.errors import UserError

JUDGED = {"a": "awkward", "b": "good", "c": "leaky", "d": "good"}


@pytest.mark.parametrize(
    ("rewrite", "judged", "pairs"),
    [
        (None, JUDGED, ["ba"]),
        ("d", JUDGED, ["da"]),
        ("e", {"a": "untrue"}, ["ea"]),
        (None, {"a": "lossy"}, []),
        ("b", {"b": "good"}, []),
    ],
)
def test_the_best_rewrite_is_preferred_to_the_first_draft_that_is_not_good(rewrite, judged, pairs):
    found = verdicts.preferences(Record("x", rewrite=rewrite, details={"verdicts": judged}))
    assert found == [*map(tuple, pairs)]


@pytest.mark.parametrize("judged", [None, {}, ["a"], {"my secret": "fine"}, {"my secret": ["good"]}])
def test_bad_verdicts_are_refused_by_their_line(judged):
    with pytest.raises(UserError, match="line 3: its details need 'verdicts'") as error:
        verdicts.of(Record("x", origin="line 3", details={"verdicts": judged}))
    assert "secret" not in str(error.value)


def test_the_built_in_drafts_are_judged_and_keep_to_their_authors_splits():
    splits = {split: sources.load("builtin_drafts", split) for split in SPLITS}
    assert {v for record in splits["train"] for v in verdicts.of(record).values()} == set(verdicts.VERDICTS)
    assert splits["validation"] and not splits["test"]
    for split, records in splits.items():
        texts = sources.load("builtin", split) + sources.load("builtin_hard", split)
        assert {record.author for record in records} <= {record.author for record in texts}
        assert all("{" in record.text and "{" not in record.rewrite for record in records)
