import pytest

from anon_jax.anonymization.methods.stored import Stored
from anon_jax.data.records import Record
from anon_jax.errors import UserError


def test_texts_match_as_a_spreadsheet_saved_them(tmp_path):
    path = tmp_path / "theirs.csv"
    path.write_bytes("text;rewrite\nIn  Zu\u0308rich;a\n'- Hi;b\nKept back;\n;note\n;other note\n".encode())
    records = [Record(text) for text in ("In Z\u00fcrich", "- Hi", "Kept back", "Other")]
    found = [(t.rounds[-1].text, t.reason) for t in Stored(str(path)).run(records, None)]
    assert found == [("a", None), ("b", None), ("Kept back", "empty"), ("Other", "absent")]


def test_a_file_without_text(tmp_path):
    (tmp_path / "theirs.csv").write_text("text,rewrite\n")
    with pytest.raises(UserError, match="holds no text"):
        Stored(str(tmp_path / "theirs.csv")).run([Record("a")], None)
